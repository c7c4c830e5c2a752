"""The derivatives of softmax and entmax in Numba.

A row of the output first holds the weights, with -1 for the dropped entries.
"""

import math
from typing import Any

from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows, filling_rows, for_each_row, inlined, summing
from gradops.ops.softmax.cpu.scores import RUN, from_ordered, ordered, spans_of
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.jacobians.alpha_slope import SERIES, SERIES_BELOW
from gradops.ops.softmax.jacobians.operator import Jacobian
from gradops.ops.vector_math import exp, log

_DROPPED = -1


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    window: int | None,
    alphas: Tensor | None,
    alpha: float,
    by_alphas: bool,
    by_x: Tensor,
    by_rows: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    found = by_rows.view(-1).numpy()
    for_scales = (None, None) if x is None else (as_rows(x, dim), found)
    factor = scale if scales is None else scales
    _run(_pull_rows, jacobian, grad, factor, by_x, *for_scales, found if by_alphas else None)


def softmax_jacobian(
    values: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
    out: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    if transposed or fill is None:
        _run(_pull_rows, jacobian, values, scale, out, None, None, None)
    else:
        _run(_centre_rows, jacobian, values, scale, out)


def softmax_hessian(
    values: Tensor,
    others: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
    out: Tensor,
) -> None:
    jacobian = Jacobian(result, alphas, alpha, causal, window, dim, fill)
    _run(_hessian_rows, jacobian, values, scale, out, as_rows(others, dim), transposed)


def _run(
    kernel: TaskKernel, jacobian: Jacobian, values: Tensor, scales: Tensor | float, out: Tensor, *others: Any
) -> None:
    result, alphas, alpha, causal, window, dim, fill = jacobian
    rows = as_rows(result, dim), *spans_of(result, None, dim, causal, window)
    powers = 2 - for_each_row(alpha if alphas is None else alphas, result, dim)
    source = *rows, powers, fill is not None, fill_arguments(fill, result.dtype)[0]
    with filling_rows(out, dim) as buffer:
        inputs = as_rows(values, dim), for_each_row(scales, result, dim)
        kernel(source, *inputs, buffer, *others, tasks=len(buffer), work=out.numel())


@inlined
def _weigh(source: Any, row: int, out: Array) -> tuple[slice, Array, float, bool]:
    """Fills the row of the output. Returns its span, the result there, the power, and whether it is a log."""
    results, begins, ends, powers, is_log, fill = source
    real, span, power = out.dtype.type, slice(begins[row], ends[row]), powers[row]
    result, weights, dropped = results[row, span], out[row, span], real(_DROPPED)
    out[row, : begins[row]], out[row, ends[row] :] = 0, 0
    if is_log:
        for column in range(len(result)):
            kept = ordered(result[column]) != ordered(real(fill))
            weights[column] = exp(result[column]) if kept else dropped
    elif power == 1:
        for column in range(len(result)):
            weights[column] = result[column] if result[column] != 0 else dropped
    else:
        for column in range(len(result)):
            weights[column] = exp(log(result[column]) * real(power)) if result[column] != 0 else dropped
    return span, result, power, is_log


@inlined
def _share(weights: Array, values: Array, is_weighed: bool) -> Any:
    """The sum of the kept values, times their weights if asked, for each unit of weight."""
    total = mass = 0.0
    for first in range(0, len(weights), RUN):
        sums = _sums(weights[first : first + RUN], values[first : first + RUN], is_weighed)
        total, mass = total + sums[0], mass + sums[1]
    return weights.dtype.type(total / mass)


@summing
def _sums(weights: Array, values: Array, is_weighed: bool) -> tuple[Any, Any]:
    real = weights.dtype.type
    total = mass = real(0)
    for column in range(len(weights)):
        kept, term = (
            weights[column] != _DROPPED,
            values[column] * (weights[column] if is_weighed else real(1)),
        )
        total += term if kept else real(0)
        mass += weights[column] if kept else real(0)
    return total, mass


@inlined
def _pulled(weight: Any, grad: Any, share: Any, is_log: bool) -> Any:
    return grad - weight * share if is_log else weight * (grad - share)


@TaskKernel
def _pull_rows(
    row: int,
    source: Any,
    grads: Array,
    scales: Array,
    out: Array,
    x: Array | None,
    by_scales: Any,
    by_alphas: Array | None,
) -> None:
    span, result, power, is_log = _weigh(source, row, out)
    real, weights, grad = out.dtype.type, out[row, span], grads[row, span]
    share = _share(weights, grad, not is_log)
    if x is not None:
        half = real(-0.5 if scales[row] < 0 else 0.5)
        by_scales[row] = _by_half_scale(weights, grad, share, is_log, x[row, span], half) / half
    if by_alphas is not None:
        by_alphas[row] = _by_alpha(weights, grad, share, result, real(1 - power))
    scale = real(scales[row])
    for column in range(len(weights)):
        pulled = _pulled(weights[column], grad[column], share, is_log)
        weights[column] = pulled * scale if weights[column] != _DROPPED else real(0)


@summing
def _by_half_scale(weights: Array, grad: Array, share: Any, is_log: bool, x: Array, half: Any) -> float:
    """A row's gradients sum to 0, so x may be measured from its peak."""
    real, total = weights.dtype.type, 0.0
    highest = ordered(real(-math.inf))
    for column in range(len(weights)):
        highest = max(highest, ordered(half * x[column] if weights[column] != _DROPPED else real(-math.inf)))
    peak = from_ordered(highest, half)
    for column in range(len(weights)):
        term = _times_gap(_pulled(weights[column], grad[column], share, is_log), half * x[column], peak)
        total += term if weights[column] != _DROPPED else real(0)
    return total


@inlined
def _times_gap(value: Any, score: Any, peak: Any) -> Any:
    """Apart from the sum, so that it is not regrouped with it."""
    return value * (score - peak)


@summing
def _by_alpha(weights: Array, grad: Array, share: Any, p: Array, beta: Any) -> float:
    total = 0.0
    for column in range(len(weights)):
        term = _pulled(weights[column], grad[column], share, False) * _alpha_slope(log(p[column]), beta)
        total -= term if weights[column] != _DROPPED else 0
    return total


@inlined
def _alpha_slope(logarithm: Any, beta: Any) -> Any:
    real = type(beta)
    y, series = logarithm * beta, real(0)
    for power in range(len(SERIES) - 1, -1, -1):
        series = series * y + real(SERIES[power])
    far = (real(1) + (y - real(1)) * exp(y)) / (beta * beta)
    return logarithm * logarithm * series if y > -SERIES_BELOW else far


@TaskKernel
def _centre_rows(row: int, source: Any, tangents: Array, scales: Array, out: Array) -> None:
    span = _weigh(source, row, out)[0]
    real, weights, values = out.dtype.type, out[row, span], tangents[row, span]
    mean, scale = _share(weights, values, True), real(scales[row])
    for column in range(len(weights)):
        weights[column] = (values[column] - mean) * scale if weights[column] != _DROPPED else real(0)


@TaskKernel
def _hessian_rows(
    row: int, source: Any, firsts: Array, scales: Array, out: Array, seconds: Array, transposed: bool
) -> None:
    span, p, power, is_log = _weigh(source, row, out)
    real, weights, values, others = out.dtype.type, out[row, span], firsts[row, span], seconds[row, span]
    mean, share = _share(weights, values, True), _share(weights, others, not is_log)
    scale = real(scales[row] * (1 if is_log else power))
    bend = real(0 if is_log or transposed else _bend(weights, p, values, others, share))
    for column in range(len(weights)):
        weight, value = weights[column], values[column]
        slope = weight / p[column] * (others[column] - share)
        plain = slope * (value - mean) if transposed else slope * value - weight * bend
        product = weight * (mean - value) * share if is_log else plain
        weights[column] = product * scale if weight != _DROPPED else real(0)


@summing
def _bend(weights: Array, p: Array, values: Array, others: Array, mean: Any) -> float:
    total, mass = 0.0, 0.0
    for column in range(len(weights)):
        kept = weights[column] != _DROPPED
        total += _times_gap(weights[column] / p[column] * values[column], others[column], mean) if kept else 0
        mass += weights[column] if kept else 0
    return total / mass
