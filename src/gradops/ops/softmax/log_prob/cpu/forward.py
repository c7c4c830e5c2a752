"""The forward kernel: a pass over a row for its peak, and one for its sums."""

import math
from typing import Any

import numpy as np

from gradops.kit.cpu import Array, TaskKernel, inlined, summing
from gradops.ops.softmax.cpu.scores import (
    RUN,
    exponent_of,
    from_ordered,
    ordered,
    score_at,
    sign_and_factor,
)
from gradops.ops.softmax.log_prob.reference import ENTROPY, LOG_PROB, LOG_TOTAL, PEAK
from gradops.ops.vector_math import exp

NO_INDEX = -1


@TaskKernel
def summarise_rows(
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
    """Its arguments begin as the derivatives' do. `unknown` stands where they get the finished summary."""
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
    summary[row, LOG_PROB] = 0 if index[row] == NO_INDEX else chosen + real(0)  # never -0.0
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
