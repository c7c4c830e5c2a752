"""What a pool of neighbours is worth, and which entries a trial value pools.

An l2 pool is worth its weighted mean. A kl pool is worth the logarithm of one sum of exponentials over
another. One of those is of the heights, and is held relative to a lead, so that it cannot overflow. The other
has a formula.
"""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradops.ops.sort.gpu.problem import KL_RANK, RANK, TOP_K, Mode

# What stands beside the fitted range lies this far above or below it, and so never pools.
BEYOND = tl.constexpr(2.0**990)
# Values that differ by less than this share of their size are equal, and only rounding has parted them.
ROUNDING = tl.constexpr(2.0**-48)
LEAST = tl.constexpr(2.0**-1074)


@triton.jit
def beyond() -> tl.tensor:
    return tl.full((), BEYOND, tl.float64)


@triton.constexpr_function
def sums_fits(mode: int) -> bool:
    """Whether an l2 pool may add up its entries' fits, which saves keeping the entries.

    Only where all have one sign. Otherwise their rounding errors would outlast a cancellation, and part ties.
    """
    return mode in (RANK.value, TOP_K.value)


@triton.jit
def other_sum(start: tl.tensor, size: tl.tensor, parameter: tl.tensor, MODE: Mode) -> tl.tensor:
    """A rank's hard ranks, from its count, or a sort's falling exponentials, from its rate."""
    if MODE == KL_RANK:
        total = size * (parameter - start - (size - 1) * tl.full((), 0.5, tl.float64))
    else:
        total = libdevice.expm1(-size * parameter) * (1 / libdevice.expm1(-parameter))
    return total


@triton.jit
def kl_value(
    lead: tl.tensor, total: tl.tensor, other: tl.tensor, start: tl.tensor, parameter: tl.tensor, MODE: Mode
) -> tl.tensor:
    """Of a pool whose heights' exponentials sum to exp(lead) * total."""
    if MODE == KL_RANK:
        value = lead + tl.log(total / other)
    else:
        value = tl.log(other / total) - (start * parameter + lead)
    return value


@triton.jit
def bound_of(t: tl.tensor, is_right: tl.tensor) -> tl.tensor:
    """What to hold values against, so that those equal to t pool on either side, even at 0."""
    margin = tl.abs(t) * ROUNDING + tl.full((), LEAST, tl.float64)
    return tl.where(is_right, t - margin, t + margin)


@triton.jit
def is_pooled(value: tl.tensor, bound: tl.tensor, is_right: tl.tensor) -> tl.tensor:
    return (value <= bound) ^ is_right


@triton.jit
def newton_step(t: tl.tensor, pooled: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tuple:
    """From t to the value of its pool: the next t, its bracket, and whether it moved.

    The steps could circle, so each one narrows the bracket, and one that would leave it halves it instead.
    """
    rises, falls = pooled > t, pooled < t
    low, high = tl.where(rises, t, low), tl.where(falls, t, high)
    step = tl.where((pooled > low) & (pooled < high), pooled, (low + high) / 2)
    moves = (rises | falls) & (step > low) & (step < high) & (tl.abs(t) < beyond())
    return tl.where(moves, step, t), low, high, moves
