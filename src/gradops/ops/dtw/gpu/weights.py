"""The weights of a cell's three steps, packed into two numbers.

The largest is left out, since it is safe to find by subtraction. The first number is for the step from above,
and the second for that from the left. Where one of those is the largest, the diagonal step takes its place,
and a minus sign says so.
"""

import triton
import triton.language as tl


@triton.jit
def best_of(packed: tl.tuple) -> tl.tuple:
    """Whether the step from above is the best, and whether that from the left is."""
    bits: tl.constexpr = tl.int64 if packed[0].dtype.is_fp64() else tl.int32
    return packed[0].to(bits, bitcast=True) < 0, packed[1].to(bits, bitcast=True) < 0


@triton.jit
def placed(first: tl.tensor, second: tl.tensor, largest: tl.tensor, best: tl.tuple) -> tl.tuple:
    """From above, from the left and from between."""
    between = tl.where(best[0], first, tl.where(best[1], second, largest))
    return tl.where(best[0], largest, first), tl.where(best[1], largest, second), between


@triton.jit
def unpacked(packed: tl.tuple) -> tl.tuple:
    first, second = tl.abs(packed[0]), tl.abs(packed[1])
    return placed(first, second, 1 - first - second, best_of(packed))


@triton.jit
def log_weight(weight: tl.tensor) -> tl.tensor:
    """0 for a step that is never taken."""
    return tl.log(tl.where(weight > 0, weight, 1))
