"""Where a value lies among the nodes."""

import triton
import triton.language as tl


@triton.jit
def position_of(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tensor:
    """Where x lies, counted in nodes and clamped, with NaN at 0. float32 would lose the fraction."""
    position = (x.to(tl.float64) - tl.full((), low, tl.float64)) * tl.full((), scale, tl.float64)
    last = tl.cast(bins - 1, tl.float64)
    return tl.where(position > 0, tl.where(position < last, position, last), 0)


@triton.jit
def place(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tuple:
    """Each value's left node, and how far it lies towards the right one."""
    position = position_of(x, bins, low, scale)
    node = tl.minimum(position.to(tl.int32), bins - 2)
    return node, position - node
