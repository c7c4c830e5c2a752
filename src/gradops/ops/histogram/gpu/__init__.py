"""The soft histograms in Triton, with no float atomics, so that the bits never vary."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from gradops._core.layout import plan
from gradops.ops.histogram.gpu import floats, tables, unweighted, weights
from gradops.ops.histogram.gpu.source import Problem, operands_of, problem_of
from gradops.ops.histogram.values import Values, to_count, to_read


def histogram(*arguments: Any) -> None:
    *given, out = arguments
    count(*to_count(*given), out)


def interpolate(*arguments: Any) -> None:
    *given, out = arguments
    tables.look_up(*to_read(*given), out)


def count(values: Values, bins: tuple[int, int], out: Tensor) -> None:
    _plan(problem_of(values, bins))(out if values.y is None else out.flatten(-2), *operands_of(values))
    if values.order or values.y_order:
        out *= values.steepness(bins)


@plan
def _plan(problem: Problem) -> Callable[..., None]:
    if problem.is_precise and floats.fit(problem):
        return floats.plan_sums(problem)
    return weights.plan_count(problem) if problem.is_weighted else unweighted.plan_count(problem)
