"""The examples that write an operator with the kit, on every backend."""

import functools
import sys

import pytest
from support import INF, ROOT, assert_values

from gradops.testing import check_operator
from gradops.testing.files import operators_in

pytestmark = [pytest.mark.slow, pytest.mark.gpu]


@functools.cache
def example(name):
    return sys.modules[operators_in(ROOT / "examples" / f"{name}.py")[0].__module__]


def test_sparsemax_of_known_values(on):
    x = on.tensor([[0.5, 1.0, -3.0, -INF], [2.0, 2.0, 2.0, 2.0], [9.0, 0.0, 1.0, 8.0]])
    expected = [[0.25, 0.75, 0, 0], [0.25] * 4, [1, 0, 0, 0]]
    assert_values(example("sparsemax").sparsemax(x), expected)
    assert_values(example("sparsemax").sparsemax(x.T, 0).T, expected)


def test_center_of_known_values(on):
    x = on.tensor([[1, 2], [3, 6]])
    assert_values(example("center").center(x, 0), [[-1, -2], [1, 2]])
    assert_values(example("center").center(x.T), [[-1, 1], [-2, 2]])


@pytest.mark.parametrize(
    ("name", "operator", "sample"), [("sparsemax", "project", "scores"), ("center", "centered", "middle")]
)
def test_it_passes_the_checker(name, operator, sample):
    report = check_operator(getattr(example(name), operator))
    assert {f"reference/{sample}/float64", f"numba/{sample}/gradgradcheck"} < set(report.passed)
    assert report.notes == []
