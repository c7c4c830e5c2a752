"""Sums of sigmoids over pairs.

A lane holds a few entries of one list in registers, and walks along their partners. Lanes are numbered
through all the lists, so that short ones waste none, and a long one spreads over the GPU. The
special-function unit sets the pace, with an exponential and a reciprocal for each pair.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import THREADS_A_WARP
from gradops.kit.gpu import Launch, cdiv, index_type, plan, unhinted
from gradops.ops.retrieval.gpu.lists import (
    LOG2_E,
    dense,
    flat_rows,
    inverse_temperature,
    reciprocal,
    tail_and_bulk,
)

ENTRIES_A_LANE = 2
PARTNERS_A_STEP = 8
LANES = THREADS_A_WARP
WARPS = 1


def sigmoid_ranks(
    scores: Tensor,
    relevant_count: Tensor,
    kept_count: Tensor,
    temperature: Tensor,
    first: Tensor | None,
    second: Tensor | None,
    out: Tensor,
) -> None:
    temperatures, stride = flat_rows(temperature, scores)
    launch = _plan(kept_count.numel(), scores.shape[-1], stride)
    launch(out, temperatures, *dense(scores, first, second, relevant_count, kept_count))


@plan
def _plan(row_count: int, length: int, temperature_stride: int) -> Launch:
    lanes_a_row = (length + 2 * (ENTRIES_A_LANE - 1)) // ENTRIES_A_LANE  # two of them may be partly filled
    return Launch(
        sum_over_pairs,
        cdiv(row_count * lanes_a_row, LANES),
        row_count=unhinted(row_count),
        length=unhinted(length),
        lanes_a_row=unhinted(lanes_a_row),
        temperature_stride=temperature_stride,
        INDEX=index_type(row_count * lanes_a_row + LANES),
        LANES=LANES,
        ENTRIES=ENTRIES_A_LANE,
        PARTNERS=PARTNERS_A_STEP,
        num_warps=WARPS,
    )


@triton.jit
def sum_over_pairs(
    out: tl.tensor,
    temperatures: tl.tensor,
    scores: tl.tensor,
    first: tl.tensor | None,
    second: tl.tensor | None,
    relevant_counts: tl.tensor,
    kept_counts: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    lanes_a_row: tl.int32,
    temperature_stride: tl.int32,
    INDEX: tl.constexpr,
    LANES: tl.constexpr,
    ENTRIES: tl.constexpr,
    PARTNERS: tl.constexpr,
) -> None:
    lanes = tl.program_id(0).to(INDEX) * LANES + tl.arange(0, LANES)[None, :]
    rows, in_row = (lanes // lanes_a_row).to(tl.int64), (lanes % lanes_a_row).to(tl.int32)
    exists, starts = rows < row_count, rows * length
    relevant_count = tl.load(relevant_counts + rows, exists, 0)
    kept_count = tl.load(kept_counts + rows, exists, 0)
    scale = inverse_temperature(temperatures + rows * temperature_stride, exists)

    # The relevant entries meet all others, and the rest only the relevant, so no lane holds both kinds.
    relevant_lanes = tl.cdiv(relevant_count, ENTRIES)
    is_relevant = in_row < relevant_lanes
    leading = tl.where(is_relevant, in_row * ENTRIES, relevant_count + (in_row - relevant_lanes) * ENTRIES)
    partner_count = tl.where(is_relevant, kept_count, tl.where(leading < kept_count, relevant_count, 0))
    columns = leading + tl.arange(0, ENTRIES)[:, None]
    inside = exists & (columns < tl.where(is_relevant, relevant_count, length))
    kept, cells = inside & (columns < kept_count), starts + columns
    score = tl.load(scores + cells, kept, 0)
    own_first = score if first is None else tl.load(first + cells, kept, 0)
    own_second = score if second is None else tl.load(second + cells, kept, 0)

    rate = scale * tl.full([], LOG2_E, scale.dtype)
    total, lost = tl.zeros_like(score), tl.zeros_like(score)
    for done in range(0, tl.max(partner_count), PARTNERS):
        recent, left, partners = lost, partner_count - done, starts + done
        for step in tl.static_range(PARTNERS):
            is_partner = step < left
            bits = (score - tl.load(scores + partners + step, is_partner, -math.inf)) * rate
            if first is None:
                recent += reciprocal(1 + tl.exp2(bits))
            else:
                tail, bulk = tail_and_bulk(bits)
                move = tl.load(first + partners + step, is_partner, 0) - own_first
                if second is not None:
                    move *= tl.load(second + partners + step, is_partner, 0) - own_second
                    move *= tl.where(bits < 0, tail - bulk, bulk - tail)
                recent += tail * bulk * move
        # Kahan's compensation, so that long lists keep their digits.
        lost = recent - ((total + recent) - total)
        total += recent

    if first is None:  # a relevant entry has met itself, for a half
        result = tl.where(kept, total + tl.where(is_relevant, 0.5, 1.0), 1)
        result = tl.where(scale == scale, result, math.nan)
    else:
        result = tl.where(kept, total * scale if second is None else total * scale * scale, 0)
    tl.store(out + cells, result, inside)
