"""The fit of rows that lie in registers.

The non-increasing fit is the slope of the concave hull of the prefix sums. The point of a block that lies
highest above its chord is on that hull, so all blocks are split there at once, until none has such a point.
"""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane, run_sums
from gradops.ops.sort.gpu.shuffle import (
    POSITION_BITS,
    POSITION_MASK,
    before,
    cummax,
    gather,
    positions,
    suffix_max,
)


@triton.jit
def certain_blocks(low: tl.tensor, high: tl.tensor, start: tl.tensor) -> tl.tuple:
    """Cuts the given blocks wherever all before lies above all after. The values lie from `low` to `high`."""
    position, COLUMNS = positions(start), start.shape[1]
    falls = -before(cummax(-low.to(tl.float32))) > suffix_max(high.to(tl.float32), position)
    opens = falls | (position == start)
    end = -suffix_max(-tl.where(opens, position, COLUMNS), tl.minimum(position + 1, COLUMNS - 1))
    return cummax(tl.where(opens, position, 0)), tl.where(position + 1 < COLUMNS, end, COLUMNS)


@triton.jit
def _width(start: tl.tensor, end: tl.tensor, count: tl.tensor) -> tl.tensor:
    """The weight of the positions from start to end: 1 each, or with a `count` their hard ranks."""
    width = end - start
    if count is not None:
        width = width * (2 * count - start - end + 1) >> 1
    return width.to(tl.float64)


@triton.jit
def split(totals: tl.tensor, start: tl.tensor, end: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Refines the given blocks to those of the fit, and returns them with their totals and weights."""
    cut = positions(start) + 1
    total, splitting = totals, True
    while splitting:
        # Sums restart in each block, so an outlier stops blurring its neighbours once it is split off.
        prefix = run_sums(totals, start, 1)
        total = gather(prefix, end - 1)
        line, point = total * _width(start, cut, count), prefix * _width(start, end, count)
        above = (point > line) & (cut < end)
        splitting = any_lane(above)
        if splitting:
            # With the block's start in the top bits, a running maximum finds each block's highest point.
            height = (point - line).to(tl.int64, bitcast=True) >> 2 * POSITION_BITS
            score = tl.where(above, height << POSITION_BITS | cut, 0)
            best = cummax(start.to(tl.int64) << 63 - POSITION_BITS | score)
            chosen = gather(best.to(tl.int32) & POSITION_MASK, end - 1)
            start = tl.where(cut > chosen, tl.maximum(start, chosen), start)
            end = tl.where(cut > chosen, end, chosen)
    return start, end, total, _width(start, end, count)


@triton.jit
def least_squares(
    y: tl.tensor, falls: tl.tensor, start: tl.tensor, end: tl.tensor, RANKS: tl.constexpr = False
) -> tl.tuple:
    """The l2 fit within the given blocks, and its own. `falls` marks each y below its left neighbour."""
    # A row that mostly falls has many blocks, and would take a round for every halving.
    # Ranks have many far sooner, since their falls gather in the sparse ends.
    if 16 * tl.sum(falls.to(tl.int32)) > (5 if RANKS else 9) * y.numel:
        start, end = certain_blocks(y, y, start)
    start, end, total, weight = split(y, start, end, None)
    return start, end, total / weight
