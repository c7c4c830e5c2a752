"""The families look alike, and imports point one way."""

import ast
from pathlib import Path

import pytest

import gradops

PACKAGE = Path(gradops.__file__).parent
FAMILIES = sorted(path.parent.name for path in PACKAGE.glob("ops/*/api.py"))
MAY_IMPORT = {
    "kit": {"kit"},
    "ops": {"kit", "ops"},
    "testing": {"kit", "testing"},
    "bench": {"kit", "testing", "bench"},
}


def imports_under(folder):
    """Each file there, with the parts of each name in gradops that it imports."""
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("gradops"):
                yield from ((path, f"{node.module}.{each.name}".split(".")[1:]) for each in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    assert {parts[0] for _, parts in imports_under(layer)} == MAY_IMPORT[layer]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_the_usual_parts_and_uses_others_through_their_api(family):
    parts = {path.stem for path in (PACKAGE / "ops" / family).iterdir()}
    assert parts >= {"api", "operator", "reference", "cpu", "gpu", "cases", "benchmarks"}
    for path, (layer, other, *rest) in imports_under(f"ops/{family}"):
        if layer == "ops" and other in FAMILIES and other != family:
            assert rest[0] == "api", path
