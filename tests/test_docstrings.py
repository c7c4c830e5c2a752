"""The examples in the public docstrings."""

import doctest

import pytest
import torch

import gradops
import gradops.testing

PUBLIC = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (gradops, gradops.nn)
    for name in module.__all__
    if callable(getattr(module, name))
} | {
    "gradops.kit.Operator": gradops.kit.Operator,
    "gradops.testing.check_operator": gradops.testing.check_operator,
}


@pytest.mark.parametrize("name", PUBLIC)
def test_example(name):
    names = {"torch": torch, "gradops": gradops}
    examples = doctest.DocTestParser().get_doctest(PUBLIC[name].__doc__ or "", names, name, None, 0)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS).run(
        examples, out=report.append
    )
    assert attempted, f"{name} has no example"
    assert not failed, "".join(report)
