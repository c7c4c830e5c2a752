"""The log-probability and the entropy in Numba. A row is read from memory once, and again from the cache."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows, filling_rows, for_each_row, inlined, summing
from gradops.ops.softmax.cpu.scores import (
    RUN,
    as_scores,
    exponent_of,
    from_ordered,
    ordered,
    score_at,
    sign_and_factor,
)
from gradops.ops.softmax.log_prob.operator import Call
from gradops.ops.softmax.log_prob.reference import ENTROPY, LOG_PROB, LOG_TOTAL, PEAK
from gradops.ops.vector_math import exp

# Strided or half-precision x is converted in blocks of about so many entries, and never whole.
BLOCK = 1 << 21
_NO_INDEX = -1


def log_prob(*arguments: Any) -> None:
    *inputs, chosen, entropy, log_total, summary = arguments
    _run(_summarise_rows, Call._make([*inputs, summary]), [], [])
    for place, out in (LOG_PROB, chosen), (ENTROPY, entropy), (LOG_TOTAL, log_total):
        out.copy_(summary[..., place])


def log_prob_tangent(*arguments: Any) -> None:
    *inputs, direction, first, second, third = arguments
    call, moved = Call(*inputs), first.new_empty((*first.shape, 3))
    _run(_tangent_rows, call, [direction], [], moved.movedim(-1, call.dim))
    for out, values in zip((first, second, third), moved.unbind(-1), strict=True):
        out.copy_(values)


def log_prob_backward(*arguments: Any) -> None:
    *inputs, first, second, third, out = arguments
    _run(_backward_rows, Call(*inputs), [], [first, second, third], out)


def log_prob_hessian(*arguments: Any) -> None:
    *inputs, first, second, third, direction, moved_entropy, moved_log_total, out = arguments
    _run(
        _hessian_rows, Call(*inputs), [direction], [first, second, third, moved_entropy, moved_log_total], out
    )


def _run(
    kernel: TaskKernel,
    call: Call,
    cells: Sequence[Tensor | None],
    numbers: Sequence[Tensor | None],
    out: Tensor | None = None,
) -> None:
    """The kernel takes the scores, index, summary and `scale`, then these. `out` defaults to the summary."""
    dim = call.dim
    summary = call.summary.movedim(-1, dim)
    per_row = [None if each is None else each.unsqueeze(dim) for each in (call.index, *numbers)]
    given = (
        call.x,
        call.mask,
        call.lengths,
        call.scales,
        summary,
        summary if out is None else out,
        *cells,
        *per_row,
    )
    for block in _blocks([None if each is None else each.movedim(dim, -1) for each in given]):
        x, mask, lengths, scales, known, target, *others = block
        index, *factors = others[len(cells) :]
        scores = as_scores(x, mask, lengths, scales, call.scale, -1)
        chosen = for_each_row(_NO_INDEX if index is None else index, x, -1, torch.int64)
        if index is not None:
            is_ignored = chosen == call.ignore_index
            chosen[is_ignored], scores.ends[is_ignored] = _NO_INDEX, 0
        arrays = [None if each is None else as_rows(each) for each in others[: len(cells)]]
        arrays += [for_each_row(0 if each is None else each, x) for each in factors]
        with filling_rows(target) as result:
            leading = *scores, chosen, as_rows(known), call.scale
            kernel(*leading, *arrays, result, tasks=len(result), work=x.numel())


def _blocks(tensors: list[Any], dim: int = 0) -> Iterator[list[Any]]:
    """Cuts x, which is the first, and those that broadcast against it, along all but the last dimension."""
    x = tensors[0]
    if x.numel() <= BLOCK or dim == x.ndim - 1 or (x.is_contiguous() and x.itemsize > 2):
        yield tensors
        return
    step = max(BLOCK * x.shape[dim] // x.numel(), 1)
    for start in range(0, x.shape[dim], step):
        cut = (*[slice(None)] * dim, slice(start, start + step))
        parts = [each if each is None or each.shape[dim] == 1 else each[cut] for each in tensors]
        yield from _blocks(parts, dim + 1)


@TaskKernel
def _summarise_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    index: Array,
    unknown: Array,
    scale: float,
    summary: Array,
) -> None:
    real, cells, mask_row, end = x.dtype.type, x[row], mask_rows[row], ends[row]
    sign, factor = sign_and_factor(scales[row], x)
    highest = ordered(real(-math.inf))
    for column in range(end):
        highest = max(highest, ordered(score_at(cells, mask, mask_row, column, sign)))
    peak, rest, moment, ties = from_ordered(highest, sign), 0.0, 0.0, 0.0
    has_any, positive = peak != -math.inf, max(factor, real(np.finfo(x.dtype).tiny * np.finfo(x.dtype).eps))
    for first in range(0, end if has_any else 0, RUN):
        sums = _sums(cells, mask, mask_row, first, min(RUN, end - first), sign, peak, positive)
        ties, rest, moment = ties + sums[0], rest + sums[1], moment + sums[2]
    log_total = math.log1p(rest + (ties - 1))
    score = score_at(cells, mask, mask_row, index[row], sign) if 0 <= index[row] < end else real(-math.inf)
    chosen = score if score == -math.inf else _at_least(exponent_of(score, peak, factor) - real(log_total))
    summary[row, LOG_PROB] = 0 if index[row] == _NO_INDEX else chosen + real(0)
    summary[row, ENTROPY] = log_total - moment / (ties + rest) if has_any else 0
    summary[row, LOG_TOTAL], summary[row, PEAK] = log_total, peak / sign if has_any else 0


@summing
def _sums(
    x: Array, mask: Array | None, mask_row: int, first: int, count: int, sign: Any, peak: Any, factor: Any
) -> tuple[Any, Any, Any]:
    """How many weights are 1, the sum of the others, and that of the weights times their exponents."""
    real = x.dtype.type
    ties = rest = moment = real(0)
    for column in range(count):
        place = np.uint64(first + column)
        kept = True if mask is None else mask[mask_row, place]
        tie, other, product = _terms(x[place] if kept else real(-math.inf), sign, peak, factor)
        ties, rest, moment = ties + tie, rest + other, moment + product
    return ties, rest, moment


@inlined
def _terms(x: Any, sign: Any, peak: Any, factor: Any) -> tuple[Any, Any, Any]:
    """Apart from the sums, so that they are not regrouped with them."""
    exponent = _at_least(abs(sign * x - peak) * -factor)  # so -inf is dropped under either sign
    weight, tie = exp(exponent), type(x)(exponent == 0)
    return tie, weight - tie, weight * exponent


@inlined
def _at_least(value: Any) -> Any:
    """It stops at the least finite number, and keeps NaN."""
    least = type(value)(np.finfo(value).min)
    return least if value < least else value


@inlined
def _known(summary: Array, scale: float, x: Array) -> tuple[Any, Any, Any, Any, Any]:
    """What `_entry` needs of a row."""
    sign, factor = sign_and_factor(scale, x)
    return sign, factor, summary[PEAK] * sign, summary[LOG_TOTAL], summary[ENTROPY]


@inlined
def _entry(x: Array, mask: Array | None, mask_row: int, column: int, known: Any) -> tuple[bool, Any, Any]:
    """Whether it is kept, and its probability and surprise, which are both 0 if either is."""
    sign, factor, peak, log_total, entropy = known
    zero, score = x.dtype.type(0), score_at(x, mask, mask_row, column, sign)
    log = exponent_of(score, peak, factor) - log_total
    p = zero if score == -math.inf else exp(log)
    return score != -math.inf, p, zero if p == 0 else -log - entropy


@inlined
def _is_chosen(summary: Array, index: int) -> bool:
    return index != _NO_INDEX and summary[LOG_PROB] != -math.inf


@TaskKernel
def _backward_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    index: Array,
    summary: Array,
    scale: float,
    by_log_prob: Array,
    by_entropy: Array,
    by_log_total: Array,
    out: Array,
) -> None:
    real, cells, mask_row, by_x = x.dtype.type, x[row], mask_rows[row], out[row]
    known, is_chosen = _known(summary[row], scales[row], x), _is_chosen(summary[row], index[row])
    first, gain = real(by_log_prob[row] if is_chosen else 0), real(scale)
    second, third = real(by_entropy[row]), real(by_log_total[row])
    for column in range(ends[row]):
        kept, p, surprise = _entry(cells, mask, mask_row, column, known)
        by_x[column] = p * (second * surprise + (third - first)) * gain if kept else real(0)
    by_x[ends[row] :] = 0
    if is_chosen:
        _, p, surprise = _entry(cells, mask, mask_row, index[row], known)
        miss = -math.expm1(summary[row, LOG_PROB])
        by_x[index[row]] = (p * (second * surprise + third) + first * miss) * gain


@inlined
def _move(x: Array, direction: Array | None, row: int, column: int, summary: Array) -> Any:
    return x[row, column] - summary[row, PEAK] if direction is None else direction[row, column]


@TaskKernel
def _tangent_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    index: Array,
    summary: Array,
    scale: float,
    direction: Array | None,
    moved: Array,
) -> None:
    known = _known(summary[row], scales[row], x)
    mean, entropy = _means(x, mask, mask_rows[row], direction, row, ends[row], summary, known)
    is_chosen = _is_chosen(summary[row], index[row])
    moved[row, LOG_PROB] = (_move(x, direction, row, index[row], summary) - mean) * scale if is_chosen else 0
    moved[row, ENTROPY], moved[row, LOG_TOTAL] = entropy * scale, mean * scale


@summing
def _means(
    x: Array,
    mask: Array | None,
    mask_row: int,
    direction: Any,
    row: int,
    end: int,
    summary: Array,
    known: Any,
) -> tuple[float, float]:
    """Of the moves, and of the moves times the surprises."""
    cells, mean, entropy = x[row], 0.0, 0.0
    for column in range(end):
        _, p, surprise = _entry(cells, mask, mask_row, column, known)
        term = p if p == 0 else p * _move(x, direction, row, column, summary)
        mean, entropy = mean + term, entropy + term * surprise
    return mean, entropy


@TaskKernel
def _hessian_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    index: Array,
    summary: Array,
    scale: float,
    direction: Array,
    by_log_prob: Array,
    by_entropy: Array,
    by_log_total: Array,
    moved_entropy: Array,
    moved_log_total: Array,
    out: Array,
) -> None:
    real, cells, mask_row, known = x.dtype.type, x[row], mask_rows[row], _known(summary[row], scales[row], x)
    first, second = by_log_prob[row] if _is_chosen(summary[row], index[row]) else 0.0, by_entropy[row]
    level, slope = real(by_log_total[row] - first - second), real(second)
    mean, shift = real(moved_log_total[row]), real(second * moved_entropy[row])
    for column in range(ends[row]):
        _, p, surprise = _entry(cells, mask, mask_row, column, known)
        centred = direction[row, column] * real(scale) - mean
        out[row, column] = p if p == 0 else p * (centred * (level + slope * surprise) - shift) * real(scale)
    out[row, ends[row] :] = 0
