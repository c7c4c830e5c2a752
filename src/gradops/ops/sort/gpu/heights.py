"""What the sorted modes fit, and the results that follow from the fit.

They fit running sums of the gaps between neighbours, and not the values themselves. So a gap that no block
can span is capped, and an outlier or an offset costs the rest of its row no digits.
"""

import triton
import triton.language as tl

from gradops.ops.sort.gpu import merge
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, LARGEST, SORT, Mode, reciprocal, target
from gradops.ops.sort.gpu.shuffle import positions

# No block of kl ranks spans a step above the logarithm of the row's length.
LONGEST_KL_STEP = tl.constexpr(21.0)
# All that lies so far below a kl sort's peak joins the last block, and has no weight there.
LOWEST_HEIGHT = tl.constexpr(-1e10 * LARGEST.value)


@triton.jit
def rate_of(strength: tl.tensor, MODE: Mode) -> tl.tensor:
    rate = reciprocal(strength)
    return tl.minimum(rate, tl.full((), LARGEST, tl.float64)) if MODE == KL_SORT else rate


@triton.jit
def fit_sorted(
    s: tl.tensor,
    previous: tl.tensor,
    first: tl.tensor,
    last: tl.tensor,
    top: tl.tensor,
    strength: tl.tensor,
    longest_step: tl.tensor,
    MODE: Mode,
    RUN: tl.constexpr,
) -> tl.tuple:
    """The heights of descending values s, and what `merge.fit` makes of them.

    `top` is a rank's count or k, less the positions before the tile, or a kl sort's greatest value.
    """
    position, rate = positions(s), rate_of(strength, MODE)
    s, previous, follows = s.to(tl.float64), previous.to(tl.float64), (position > first) & (position < last)
    if MODE == KL_SORT:
        heights = tl.maximum(s - top, tl.full((), LOWEST_HEIGHT, tl.float64))
        heights = tl.where((position >= first) & (position < last), heights, 0)
        y, extra = heights, rate
    elif MODE == SORT:
        heights = tl.cumsum(tl.where(follows, (previous / 2 - s / 2) * strength * 2 - 1, 0), 1)
        y, extra = heights, None
    else:
        step, longest = (previous - s) * rate, LONGEST_KL_STEP if MODE == KL_RANK else longest_step
        step = tl.where((step < longest) & (strength > 0), step, longest)
        heights = -tl.cumsum(tl.where(follows & (previous != s), step, 0), 1)
        if MODE == KL_RANK:
            y, extra = heights, top
        else:
            y, extra = heights - target(top, position, MODE), None
    start, end, fit = merge.fit(y, extra, first, last, MODE, RUN)
    return heights, start, end, fit


@triton.jit
def soft_values(
    s: tl.tensor,
    heights: tl.tensor,
    fit: tl.tensor,
    position: tl.tensor,
    peak: tl.tensor,
    rate: tl.tensor,
    MODE: Mode,
) -> tl.tensor:
    """Of a sort's pooled entries. Halves cannot overflow."""
    if MODE == KL_SORT:
        values = peak - (fit + position * rate)
    else:
        values = 2 * (s.to(tl.float64) / 2 + (heights - fit) * (rate / 2))
    return values


@triton.jit
def soft_ranks(above_the_fit: tl.tensor, MODE: Mode) -> tl.tensor:
    return tl.exp(above_the_fit) if MODE == KL_RANK else above_the_fit
