"""The public docstrings are complete, and the examples in any of the package run as shown."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import pytest
import torch

import gradops
import gradops.testing

PACKAGE = Path(gradops.__file__).parent
EXPORTED = [getattr(module, name) for module in (gradops, gradops.nn) for name in module.__all__]
PUBLIC = [
    *filter(callable, EXPORTED),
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
    """Outside such a section, the manual would show it as a quotation."""
    assert [each.__name__ for each in PUBLIC if "\nExamples:\n" not in inspect.getdoc(each)] == []


@pytest.mark.parametrize("function", PUBLIC, ids=lambda each: each.__name__)
def test_every_argument_is_described(function):
    """One entry may describe several, as "x, y" does."""
    section = re.search(r"(?m)^Args:\n((?: {4}.*\n|\n)*)", inspect.getdoc(function))
    entries = re.findall(r"(?m)^ {4}(\w[\w, ]*):", section[1] if section else "")
    described = [name for entry in entries for name in entry.split(", ")]
    assert sorted(described) == sorted(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    ("name", "text"), [pytest.param(name, text, id=name) for name, text in docstrings() if ">>>" in text]
)
def test_example(name, text):
    assert_examples_pass(text, name)
