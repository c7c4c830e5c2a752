"""Whether a huge cost on a pair's path has swamped the others in float32. `precision.py` has the signs."""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops.ops.dtw import precision
from gradops.ops.dtw.gpu.costs import Frames, entries
from gradops.ops.dtw.gpu.strips import Pair

OUTLYING, SWAMPING = tl.constexpr(precision.OUTLYING), tl.constexpr(precision.SWAMPING)


@triton.jit
def is_swamped(
    value: tl.tensor,
    softness: tl.tensor,
    pair: Pair,
    x: Frames,
    y: Frames,
    GIVEN: tl.constexpr,
    RULES: tl.constexpr,
    SIZE: tl.constexpr,
) -> tl.tensor:
    """If the costs are `GIVEN`, x holds them. All strips of a pair must agree, or one would wait for ever."""
    size, least = tl.abs(value.to(tl.float32)), softness.to(tl.float32)
    for_each_frame = size / (pair.rows + (pair.rows if RULES.subsequence else pair.columns))
    swamped = (for_each_frame > least * OUTLYING) & (size < float("inf"))
    if swamped:
        scales = tl.maximum(_sampled_costs(pair, x, y, GIVEN, RULES, SIZE), least)
        swamped = any_lane((scales > 0) & (scales * SWAMPING < size))
        if not GIVEN:
            swamped |= 2 * tl.sum((scales * OUTLYING < for_each_frame).to(tl.int32)) >= SIZE
    return swamped


@triton.jit
def _sampled_costs(
    pair: Pair, x: Frames, y: Frames, GIVEN: tl.constexpr, RULES: tl.constexpr, SIZE: tl.constexpr
) -> tl.tensor:
    """The sizes of evenly spaced costs along the diagonal."""
    lanes = tl.arange(0, SIZE).to(tl.int64)
    rows, columns = lanes * pair.rows // SIZE, lanes * pair.columns // SIZE
    if GIVEN:
        costs = tl.abs(entries(x, rows, columns).to(tl.float32))
    else:
        costs = tl.full((SIZE,), 0, tl.float32)
        for start in range(0, x.width, 8):
            depth = start + tl.arange(0, 8)[None, :]
            gaps = entries(x, rows[:, None], depth) - entries(y, columns[:, None], depth)
            costs += tl.sum(tl.abs(gaps) if RULES.manhattan else gaps * gaps, 1)
    return costs
