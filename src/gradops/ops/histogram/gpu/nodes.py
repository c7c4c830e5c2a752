"""Where a value lies among the nodes."""

import triton
import triton.language as tl

from gradops.ops.histogram import spacing

ROUNDING = tl.constexpr(spacing.ROUNDING)


@triton.jit
def position_of(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tensor:
    """Where x lies, counted in nodes and clamped, with NaN at 0. float32 would lose the fraction."""
    position = (x.to(tl.float64) - low) * scale
    last = tl.cast(bins - 1, tl.float64)
    return tl.where(position > 0, tl.where(position < last, position, last), 0)


@triton.jit
def place(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tuple:
    """Each value's left node, and how far it lies towards the right one."""
    position = position_of(x, bins, low, scale)
    node = tl.minimum(position.to(tl.int32), bins - 2)
    return node, position - node


@triton.jit
def shares_of(x: tl.tensor, mass: tl.tensor, nodes: tl.tuple) -> tl.tuple:
    """Each value's left node, and the parts of its mass that go to that node and to the next.

    `nodes` is (bins, low, scale). The next may be node `bins`, which gets nothing unless the value is NaN.
    """
    position = tl.where(x == x, position_of(x, *nodes), tl.cast(nodes[0], tl.float64) - 0.5)
    node, mass, slack = position.to(tl.int32), tl.where(x == x, mass, 1), position * ROUNDING
    right = position - node
    left = 1 - right
    return node, (tl.where(left < slack, 0, mass * left), tl.where(right < slack, 0, mass * right))


@triton.jit
def halved(x: tl.tensor) -> tl.tensor:
    """A fitted range holds half of each end, so it takes half of each value."""
    return x.to(tl.float64) * 0.5


@triton.jit
def fitted_nodes(fit_ptr: tl.tensor, bins: tl.int32) -> tl.tuple:
    """(bins, low, scale), for halved values."""
    first = tl.load(fit_ptr)
    return bins, first, (bins - 1) / (tl.load(fit_ptr + 1) - first)
