"""The filters in Triton: which kernels a call runs, in which order. They all take contiguous rows."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.layout import cdiv, next_power_of_two
from gradops.ops.scan.filters.gpu import plans
from gradops.ops.scan.filters.gpu.plans import Problem


def linear_filter(
    x: Tensor,
    b: Tensor,
    a: Tensor,
    initial: Tensor | None,
    reverse: bool,
    dtype: torch.dtype,
    out: Tensor,
    state: Tensor,
) -> None:
    x = x.contiguous()
    (b, a, initial), strides = zip(*[_for_rows(each, x) for each in (b, a, initial)], strict=True)
    problem = Problem(*_matrix(x), b.shape[-1], a.shape[-1], state.shape[-1], strides, reverse)
    if problem.a_count == 1:
        plans.convolving(problem)(x, b, a, initial, out, state)
    elif problem.order <= plans.HIGHEST_ORDER:
        _walk(problem, x, b, a, initial, out, state)
    else:
        sums = _wide(x, *x.shape)
        plans.convolving(problem)(x, b, None, initial, sums, state)
        state[..., : problem.a_count - 1] += _divide_accurately(problem, sums, a, out)


def lagged_products(
    grad: Tensor, x: Tensor, y: Tensor | None, a: Tensor, lags: int, reverse: bool, out: Tensor
) -> None:
    if not x.shape[-1]:
        out.zero_()
        return
    grad, signals = grad.contiguous(), [each.contiguous() for each in (x, y) if each is not None]
    a, stride = _for_rows(a, x)
    problem = Problem(*_matrix(x), 1, a.shape[-1], a.shape[-1] - 1, (0, stride, 0), not reverse)
    if max(problem.order, lags - 1) <= plans.HIGHEST_ORDER:
        _correlate(problem, grad, signals, a, out)
        return
    u = _wide(x, *x.shape)
    _divide(problem, grad, a, u)
    launch, segments = plans.summing(*_matrix(x), lags, reverse)
    for signal, sums in zip(signals, out.unbind(-2), strict=True):
        parts = _wide(x, *x.shape[:-1], segments, lags)
        launch(u, signal, parts)
        sums.copy_(parts.sum(-2))


def _matrix(x: Tensor) -> tuple[int, int]:
    return math.prod(x.shape[:-1]), x.shape[-1]


def _wide(x: Tensor, *shape: int) -> Tensor:
    return x.new_empty(shape, dtype=torch.float64)


def _for_rows(tensor: Tensor | None, x: Tensor) -> tuple[Any, int]:
    """The coefficients or state with neighbouring entries, and their stride from one row of x to the next."""
    if tensor is None or not tensor.numel():
        return None, 0
    if tensor.numel() > tensor.shape[-1]:
        tensor = tensor.expand(*x.shape[:-1], -1).reshape(-1, tensor.shape[-1])
    if tensor.stride(-1) != 1:
        tensor = tensor.contiguous()
    return tensor, tensor.stride(0) if tensor.numel() > tensor.shape[-1] else 0


def _walk(
    problem: Problem,
    x: Tensor,
    b: Tensor | None,
    a: Tensor,
    initial: Tensor | None,
    out: Tensor,
    state: Tensor,
) -> None:
    starts = _starts(problem, x, b, a, initial)
    plans.walking(problem, max(x.itemsize, out.itemsize))(x, b, a, initial, starts, out, state)


def _correlate(problem: Problem, grad: Tensor, signals: list[Tensor], a: Tensor, out: Tensor) -> None:
    starts = _starts(problem, grad, None, a, None)
    parts = out if problem.chunks == 1 else _wide(out, out.numel(), problem.chunks)
    launch = plans.correlating(problem, out.shape[-1], *[each.itemsize for each in (grad, *signals)])
    launch(grad, *[*signals, None][:2], a, starts, parts)
    if parts is not out:
        torch.sum(parts, -1, out=out.view(-1))


def _starts(
    problem: Problem, x: Tensor, b: Tensor | None, a: Tensor, initial: Tensor | None
) -> Tensor | None:
    """The state in which each chunk starts, but for the first, which is left at rest."""
    if problem.chunks == 1 or not problem.order:
        return None
    ends = _wide(x, problem.rows, problem.chunks, problem.order)
    plans.walking(problem, x.itemsize)(x, b, a, initial, None, None, ends)
    return _joined(problem, ends, _power(problem, None, a, problem.chunk), a)


def _power(problem: Problem, base: Tensor | None, a: Tensor, exponent: int) -> Tensor:
    power = _wide(a, problem.filters, problem.order, 3, next_power_of_two(problem.order))
    plans.raising(problem, exponent)(power, base, a)
    return power


def _joined(problem: Problem, ends: Tensor, power: Tensor, a: Tensor) -> Tensor:
    count, starts = ends.shape[1], torch.empty_like(ends)
    if count <= 2 * plans.GROUP:
        plans.joining(problem, count, count)(ends, power, None, None, starts, None)
        return starts
    launch, group_power = plans.joining(problem, count, plans.GROUP), _power(problem, power, a, plans.GROUP)
    group_ends = _wide(ends, problem.rows, cdiv(count, plans.GROUP), problem.order)
    launch(ends, power, None, None, None, group_ends)
    launch(ends, power, group_power, _joined(problem, group_ends, group_power, a), starts, None)
    return starts


def _divide(problem: Problem, x: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """Fills `out` with x / A, and returns the last state."""
    problem = problem._replace(b_count=1, order=problem.a_count - 1)
    state = _wide(x, *x.shape[:-1], problem.order)
    if problem.order <= plans.HIGHEST_ORDER:
        _walk(problem, x, None, a, None, out, state)
    else:
        plans.feeding_back(problem)(x, a, out, state)
    return state


def _divide_accurately(problem: Problem, sums: Tensor, a: Tensor, out: Tensor) -> Tensor:
    """As `_divide`, for sums B x whose zeros may cancel the poles, as a high-pass's do.

    A chunk of those that starts at rest reaches a state far above the true one, whose rounding then remains.
    So what the first result leaves of the sums is divided too.
    """
    if problem.chunks == 1 or problem.a_count - 1 > plans.HIGHEST_ORDER:
        return _divide(problem, sums, a, out)
    first, second = torch.empty_like(sums), torch.empty_like(sums)
    state = _divide(problem, sums, a, first)
    by_a = problem._replace(
        b_count=problem.a_count, order=problem.a_count - 1, strides=problem.strides[1:2] * 3
    )
    plans.convolving(by_a)(first, a, None, None, second, state)
    state = _divide(problem, sums.sub_(second), a, second) - state
    torch.add(first, second, out=out)
    return state
