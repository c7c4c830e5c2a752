"""Which steps a path may take and what they cost, and the two settings: gamma and the penalty."""

import dataclasses

import triton
import triton.language as tl

INF = tl.constexpr(float("inf"))
LN_2 = tl.constexpr(0.6931471805599453)


@dataclasses.dataclass(frozen=True)
class Rules:
    """What a kernel is compiled for. `Problem.form` explains the words."""

    manhattan: bool = False
    cosine: bool = False
    monotonic: bool = False
    subsequence: bool = False
    stays: bool = False
    penalised: bool = False


@triton.jit
def settings_of(settings_ptr: tl.tensor, number: tl.tensor, gamma: tl.tensor, penalty: tl.tensor) -> tl.tuple:
    """A pair's gamma and penalty, in float64."""
    if settings_ptr is None:
        return tl.full((), gamma, tl.float64), tl.full((), penalty, tl.float64)
    else:
        own_ptr = settings_ptr + 2 * number.to(tl.int64)
        return tl.load(own_ptr), tl.load(own_ptr + 1)


@triton.jit
def temperature_of(gamma: tl.tensor, REAL: tl.constexpr) -> tl.tuple:
    """gamma for base 2, and its inverse. That stays finite, so hard DTW needs no code of its own."""
    softness = gamma * tl.full((), LN_2, tl.float64)
    least = tl.full((), 2.0**-1022 if REAL.is_fp64() else 2.0**-127, tl.float64)
    return softness.to(REAL), (1 / tl.maximum(softness, least)).to(REAL)


@triton.jit
def tolls_of(rows: tl.tensor, frames: tl.tensor, penalty: tl.tensor, RULES: tl.constexpr) -> tl.tuple:
    """What the steps into each row cost: from above, from the left and from between.

    A subsequence starts with a diagonal step from any place above the first row. It ends in one more row,
    past its frames, along which it moves to the corner for nothing.
    """
    zero = tl.zeros(rows.shape, penalty.dtype)
    up = zero + penalty if RULES.penalised else zero
    left = zero + INF if RULES.monotonic else up
    if RULES.subsequence:
        is_spare = rows == frames
        up, left = tl.where(rows == 0, INF, tl.where(is_spare, 0, up)), tl.where(is_spare, 0, left)
        return up, left, tl.where(is_spare, INF, zero)
    else:
        return up, left, zero
