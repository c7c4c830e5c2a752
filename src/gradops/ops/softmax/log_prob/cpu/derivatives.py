"""The kernels of the derivatives, which work out each probability from x and its row's summary."""

import math
from typing import Any

from gradops.kit.cpu import Array, TaskKernel, inlined, summing
from gradops.ops.softmax.cpu.scores import (
    exponent_of,
    score_at,
    sign_and_factor,
)
from gradops.ops.softmax.log_prob.cpu.forward import NO_INDEX
from gradops.ops.softmax.log_prob.reference import ENTROPY, LOG_PROB, LOG_TOTAL, PEAK
from gradops.ops.vector_math import exp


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
    return index != NO_INDEX and summary[LOG_PROB] != -math.inf


@TaskKernel
def spread_rows(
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
def move_rows(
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
def bend_rows(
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
