"""The examples in the public docstrings, and in any other of the package."""

import ast
import doctest
from pathlib import Path

import pytest
import torch

import gradops
import gradops.testing

PACKAGE = Path(gradops.__file__).parent
PUBLIC = [
    *(getattr(module, name) for module in (gradops, gradops.nn) for name in module.__all__),
    gradops.kit.Operator,
    gradops.testing.check_operator,
]


def docstrings():
    """From the source, since some modules cannot be imported without Triton."""
    for path in sorted(PACKAGE.rglob("*.py")):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, (ast.Module, ast.ClassDef, ast.FunctionDef)):
                yield (
                    f"{path.relative_to(PACKAGE)}:{getattr(node, 'name', '')}",
                    ast.get_docstring(node) or "",
                )


def assert_examples_pass(text, name):
    examples = doctest.DocTestParser().get_doctest(text, {"torch": torch, "gradops": gradops}, name, name, 0)
    report = []
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS)
    failed, attempted = runner.run(examples, out=report.append)
    assert attempted, f"{name} has no example"
    assert not failed, "".join(report)


def test_every_public_function_has_an_example():
    assert [each.__name__ for each in PUBLIC if callable(each) and ">>>" not in (each.__doc__ or "")] == []


@pytest.mark.parametrize(
    ("name", "text"), [pytest.param(name, text, id=name) for name, text in docstrings() if ">>>" in text]
)
def test_example(name, text):
    assert_examples_pass(text, name)
