"""What is being fitted: the modes, and each row's parameters."""

import math
from typing import TypeAlias

import triton
import triton.language as tl

from gradops._core.gpu import offset_of
from gradops.ops.sort import ranges

Mode: TypeAlias = tl.constexpr

RANK = tl.constexpr(0)
TOP_K = tl.constexpr(1)
SORT = tl.constexpr(2)
FIT = tl.constexpr(3)
WEIGHTED_FIT = tl.constexpr(4)
KL_RANK = tl.constexpr(5)
KL_SORT = tl.constexpr(6)
HARD_SORT = tl.constexpr(7)

LARGEST = tl.constexpr(ranges.LARGEST)
SHRINK = tl.constexpr(ranges.SHRINK)


@triton.jit
def row_parameter(
    ptr: tl.tensor,
    otherwise: tl.float64,
    rows: tl.tensor,
    real: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
) -> tl.tensor:
    """One float64 for each row, from a tensor if there is one."""
    if ptr is None:
        value = tl.full(rows.shape, otherwise, tl.float64)
    else:
        value = tl.load(ptr + offset_of(rows, sizes, strides), real, 1).to(tl.float64)
    return value


@triton.jit
def are_valid(strength: tl.tensor, k: tl.tensor, strengths_ptr: tl.tensor) -> tl.tensor:
    valid = k >= 0
    if strengths_ptr is not None:
        valid &= (strength > 0) & (strength < math.inf)
    return valid


@triton.jit
def reciprocal(strength: tl.tensor) -> tl.tensor:
    """1 / strength, kept finite so that it turns a gap of 0 into 0."""
    return 1 / tl.maximum(strength, tl.full((), 1e-300, tl.float64))


@triton.jit
def target(top: tl.tensor, position: tl.tensor, MODE: Mode) -> tl.tensor:
    """The hard result at a sorted position, where `top` is the row's count, or for top-k its k."""
    value = top - position
    if MODE == TOP_K:
        value = tl.minimum(tl.maximum(value, 0), 1)
    return value


@triton.jit
def is_saturated(k: tl.tensor, start: tl.tensor, end: tl.tensor) -> tl.tensor:
    """Whether a block's top-k weights are all 0 or all 1. They must be exactly so, to get no gradient."""
    return (end <= k) | (start >= k)


@triton.jit
def mean_target(top: tl.tensor, start: tl.tensor, end: tl.tensor, MODE: Mode) -> tl.tensor:
    if MODE == TOP_K:
        value = tl.minimum(tl.maximum(top - start, 0), end - start) / (end - start)
    else:
        value = top - 0.5 * (start + end - 1).to(tl.float64)
    return value
