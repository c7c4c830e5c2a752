"""The sparsemax example: an operator of a user's, on every backend."""

import sys

import pytest
from support import INF, ROOT, assert_values

from gradops.testing import check_operator
from gradops.testing.files import operators_in


@pytest.fixture(scope="module")
def example():
    project, _ = operators_in(ROOT / "examples" / "sparsemax.py")
    return sys.modules[project.__module__]


def test_known_values(on, example):
    x = on.tensor([[0.5, 1.0, -3.0, -INF], [2.0, 2.0, 2.0, 2.0], [9.0, 0.0, 1.0, 8.0]])
    expected = [[0.25, 0.75, 0, 0], [0.25] * 4, [1, 0, 0, 0]]
    assert_values(example.sparsemax(x), expected)
    assert_values(example.sparsemax(x.T, 0).T, expected)


def test_it_passes_the_checker(example):
    report = check_operator(example.project)
    assert {"reference/scores/float64", "numba/scores/gradgradcheck"} < set(report.passed)
    assert report.notes == []
