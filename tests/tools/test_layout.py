"""The families look alike, imports point one way, and private names stay in one folder."""

import ast
import graphlib
import importlib
import re
from pathlib import Path

import pytest
from support import ROOT

import gradops

PACKAGE = Path(gradops.__file__).parent
PATHS = {path.relative_to(PACKAGE.parent).with_suffix(""): path for path in PACKAGE.rglob("*.py")}
SOURCES = {".".join(name.parts).removesuffix(".__init__"): path.read_text() for name, path in PATHS.items()}
FAMILIES = sorted(path.parent.name for path in PACKAGE.glob("ops/*/api.py"))
KIT = ("gradops.kit", "gradops.kit.cpu", "gradops.kit.gpu")
MAY_IMPORT = {
    "_core": {"_core"},
    "kit": {"_core", "kit"},
    "ops": {"_core", "kit", "ops"},
    "recurrence": {"_core", "kit", "recurrence"},
    "testing": {"_core", "kit", "ops", "recurrence", "testing"},
    "bench": {"_core", "kit", "ops", "recurrence", "testing", "bench"},
}
PRIVATE = re.compile(
    r"(torch|triton|numba)(\.\w+)*\._[a-zA-Z]|numba\.(core|np)\b|triton\.(runtime|backends)\b"
)


def imports_of(source):
    """Each dotted name that it imports, in either form and at any depth."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (each.name for each in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "a relative import would escape these tests"
            yield from (f"{node.module}.{each.name}" for each in node.names)


def own_imports(source):
    """The modules of gradops among them. Reading the package's version does not count."""
    names = {name for name in imports_of(source) if name.partition(".")[0] == "gradops"}
    return {name if name in SOURCES else name.rpartition(".")[0] for name in names - {"gradops.__version__"}}


def private_names(source):
    attributes = (
        ast.unparse(node) for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute)
    )
    return {name for name in (*imports_of(source), *attributes) if PRIVATE.match(name)}


def described_in(source):
    """The functions, classes and variables that have a docstring. A variable's comes after it."""
    body = ast.parse(source).body
    for node, following in zip(body, [*body[1:], None], strict=True):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)) and ast.get_docstring(node):
            yield node.name
        elif isinstance(node, ast.Assign) and isinstance(following, ast.Expr):
            yield ast.unparse(node.targets[0])


IMPORTS = {module: own_imports(source) for module, source in SOURCES.items()}


def under(package):
    return [module for module in SOURCES if f"{module}.".startswith(f"{package}.")]


@pytest.mark.parametrize(
    "source",
    [
        "import gradops.ops.sort.api",
        "from gradops.ops.sort import api",
        "def late():\n    from gradops.ops.sort.api import soft_rank",
    ],
)
def test_every_form_of_import_is_seen(source):
    assert own_imports(source) == {"gradops.ops.sort.api"}


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_a_layer_imports_only_those_below_it(layer):
    for module in under(f"gradops.{layer}"):
        # `from gradops import kit` names a module. A bare `gradops` would bring in every layer.
        assert {(*name.split("."), "all")[1] for name in IMPORTS[module]} <= MAY_IMPORT[layer], module


def test_no_import_goes_in_a_circle():
    assert set(graphlib.TopologicalSorter(IMPORTS).static_order()) == set(SOURCES)


def test_every_family_is_listed():
    assert list(gradops.ops.FAMILIES) == FAMILIES


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_has_the_usual_parts_and_uses_others_through_their_api(family):
    parts = {path.stem for path in (PACKAGE / "ops" / family).iterdir()}
    assert parts >= {"api", "operator", "reference", "cpu", "gpu", "info", "benchmarks"}
    others = {module for other in set(FAMILIES) - {family} for module in under(f"gradops.ops.{other}")}
    for module in under(f"gradops.ops.{family}"):
        assert all(name.endswith(".api") for name in IMPORTS[module] & others), module


def test_the_softmaxes_are_written_with_the_public_kit_alone():
    waiting, seen = (
        {"gradops.ops.softmax.api", "gradops.ops.softmax.cpu", "gradops.ops.softmax.gpu"},
        set(KIT),
    )
    while waiting:
        seen.add(module := waiting.pop())
        assert module.startswith("gradops.ops."), module
        waiting |= IMPORTS[module] - seen


@pytest.mark.parametrize("module", KIT)
def test_each_name_of_the_kit_has_a_docstring(module):
    """That is its only reference, since the guide copies no signatures."""
    imported = {tuple(name.rsplit(".", 1)) for name in imports_of(SOURCES[module])}
    described = {name for home, name in imported if name in described_in(SOURCES[home])}
    assert described == set(importlib.import_module(module).__all__)


def test_the_guide_to_the_kit_quotes_its_example_exactly():
    page = (ROOT / "docs/guide/kit.md").read_text(encoding="utf-8")
    section = page.partition("## Like a built-in function")[2].partition("### Sharding")[0]
    excerpts = re.findall(r"(?ms)^```python\n(.*?)^```", section)
    assert excerpts
    assert [each for each in excerpts if each not in (ROOT / "examples/center.py").read_text()] == []


@pytest.mark.parametrize("source", ["torch._C.f()", "from numba.core import x", "import torch.utils._pytree"])
def test_a_private_name_is_seen(source):
    assert private_names(source)


def test_private_names_stay_in_their_folder():
    users = {module for module, source in SOURCES.items() if private_names(source)}
    assert users <= set(under("gradops._core.private"))
