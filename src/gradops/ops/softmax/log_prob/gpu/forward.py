"""The forward kernel. In one sweep it keeps each row's peak, and three sums of the weights exp(score - peak).

They are how many weights are 1, the sum of the rest, and that of the weights times their exponents. Apart
from the peak's own 1, the rest keep the digits of a probability near 1.
"""

import dataclasses
import math
from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradops.ops.softmax.gpu import sweeps, tiles
from gradops.ops.softmax.gpu.scores import (
    LOG2_E,
    Scores,
    binary_exponents,
    exponents,
    load_scores,
    scored_part,
    sign_of,
)
from gradops.ops.softmax.log_prob import reference

LOG_PROB, ENTROPY = tl.constexpr(reference.LOG_PROB), tl.constexpr(reference.ENTROPY)
LOG_TOTAL, PEAK = tl.constexpr(reference.LOG_TOTAL), tl.constexpr(reference.PEAK)
# Below this a weight is 0 in any type, so an exponent can stop there and stay finite in a product.
LOWEST_EXPONENT = tl.constexpr(-2000.0)


@dataclasses.dataclass(frozen=True)
class Form:
    POSITIVE: bool
    LEAST: float
    """The results' least finite number."""


class Choice(NamedTuple):
    part: tiles.Part
    """It keeps nothing of an ignored row."""
    is_counted: tl.tensor
    column: tl.tensor
    """That of the index, or one before the row if it has none or it is out of range."""


@triton.jit
def choice_of(
    lengths_ptr: tl.tensor,
    index_ptr: tl.tensor,
    ignore_index: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
) -> Choice:
    part = scored_part(lengths_ptr, extent, strides, TILING)
    index = tiles.for_rows(index_ptr, strides.index, -1, part, tl.int64)
    is_counted = part.real & (index != ignore_index) & (index_ptr is not None)
    is_valid = (index >= 0) & (index < extent.length)
    tl.device_assert(is_valid | ~is_counted, "gradops.masked_log_prob: index out of range")
    if index_ptr is not None:
        part = tiles.shortened(part, tl.where(is_counted, extent.length, 0))
    return Choice(part, is_counted, tl.where(is_counted & is_valid, index, -1).to(TILING.INDEX) - part.head)


@triton.jit
def summary_pointers(summary_ptr: tl.tensor, strides: tl.tuple, part: tiles.Part) -> tl.tensor:
    return summary_ptr + 4 * tiles.row_offsets(strides.numbers, part)


@triton.jit
def summarise_rows(
    log_prob_ptr: tl.tensor,
    entropy_ptr: tl.tensor,
    log_total_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    index_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    scale: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    ignore_index: tl.int64,
    TILING: tl.constexpr,
) -> None:
    part, is_counted, column = choice_of(lengths_ptr, index_ptr, ignore_index, extent, strides, TILING)
    scales = tiles.for_rows(scales_ptr, strides.scales, scale, part, TILING.FLOAT)
    source = Scores(x_ptr, mask_ptr, None, strides, scales)
    score = load_scores(source, tiles.cell_tile(part, column, part.real), TILING)[0]
    held = sweeps.held_cells(load_scores, source, part, TILING)
    peak, sums = sweeps.add_up(load_scores, _terms, _moved, source, held, summaries_ptr, part, TILING)
    if TILING.IS_LAST:
        ties, rest, moment = sums
        is_empty, log_total = ties + rest == 0, libdevice.log1p(rest + (ties - 1))
        entropy = tl.where(is_empty, 0, log_total - moment / ((ties + rest) * LOG2_E))
        log_prob = exponents(source, score, peak, 1, TILING) - log_total
        log_prob = tl.maximum(log_prob, tl.full((), TILING.FORM.LEAST, TILING.FLOAT), tl.PropagateNan.ALL)
        log_prob = tl.where(is_counted, tl.where(score == -math.inf, score, log_prob), 0)

        tiles.store_for_rows(log_prob_ptr, strides.numbers, log_prob, part)
        tiles.store_for_rows(entropy_ptr, strides.numbers, entropy, part)
        tiles.store_for_rows(log_total_ptr, strides.numbers, log_total, part)
        summary = summary_pointers(summary_ptr, strides, part)
        tl.store(summary + LOG_PROB, log_prob, part.real)
        tl.store(summary + ENTROPY, entropy, part.real)
        tl.store(summary + LOG_TOTAL, log_total, part.real)
        tl.store(summary + PEAK, tl.where(is_empty, 0, peak * sign_of(source)), part.real)


@triton.jit
def _terms(source: Scores, cells: tl.tuple, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    highest = sweeps.highest(cells[0], TILING)
    if TILING.ONE_TILE or TILING.OUTER * TILING.INNER > 1:
        sums = _with_ties(source, cells[0], peak, True, TILING)
    elif (highest < peak).reshape(()):  # as most tiles are
        sums = sweeps.row_sums(_with_ties(source, cells[0], peak, False, TILING), TILING)
    else:
        sums = sweeps.row_sums(_with_ties(source, cells[0], highest, True, TILING), TILING)
    return sums


@triton.jit
def _with_ties(
    source: Scores, scores: tl.tensor, peak: tl.tensor, MAY_TIE: tl.constexpr, TILING: tl.constexpr
) -> tl.tuple:
    powers = binary_exponents(source, scores, peak, TILING)
    weights = tl.exp2(powers)
    ties = tl.where(powers == 0, 1, 0).to(TILING.FLOAT) if MAY_TIE else tl.zeros_like(peak)
    return ties, weights - ties, weights * tl.maximum(powers, LOWEST_EXPONENT)


@triton.jit
def _moved(source: Scores, sums: tl.tuple, old: tl.tensor, new: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    ties, rest, moment = sums
    stays, falls, lowered = _with_ties(source, old, new, True, TILING)
    return (
        ties * stays,
        rest * stays + (ties + rest) * falls,
        moment * (stays + falls) + (ties + rest) * lowered,
    )
