"""Where a value lies among the nodes, and its shares there.

An *axis* is half of each end, the nodes in a unit of those halves, and the number of nodes.
"""

import triton
import triton.language as tl

from gradops._core.gpu import CAN_RUN_PTX
from gradops.ops.histogram import nodes

IN_PTX = tl.constexpr(CAN_RUN_PTX)
ROUNDING = tl.constexpr(nodes.ROUNDING)
# Adding this rounds a float64 to an integer, which then lies in the low bits. Conversions are slower.
ROUNDER = tl.constexpr(1.5 * 2**52)


@triton.jit
def axis_between(first: tl.tensor, last: tl.tensor, bins: tl.tensor) -> tl.tuple:
    return first, last, tl.cast(bins - 1, tl.float64) / (last - first), bins


@triton.jit
def halved(x: tl.tensor) -> tl.tensor:
    return x.to(tl.float64) * 0.5


@triton.jit
def is_inside(x: tl.tensor, axis: tl.tuple) -> tl.tensor:
    return (halved(x) >= axis[0]) & (halved(x) <= axis[1])


@triton.jit
def position_of(x: tl.tensor, axis: tl.tuple) -> tl.tensor:
    """Where x lies, counted in nodes and clamped, with NaN at 0. float32 would lose the fraction."""
    first, _, scale, bins = axis
    position, last = (halved(x) - first) * scale, tl.cast(bins - 1, tl.float64)
    return tl.where(position > 0, tl.where(position < last, position, last), 0)


@triton.jit
def place(x: tl.tensor, axis: tl.tuple, FLOAT: tl.constexpr) -> tl.tuple:
    """Each value's left node, and how far it lies towards that one and towards the next.

    Both follow from its distance to the nearer node, so a tiny share keeps its digits in float32.
    """
    first, _, scale, bins = axis
    position = (halved(x) - first) * scale
    rounder = tl.full((), ROUNDER, tl.float64)
    inside = is_inside(x, axis)
    rounded = position + rounder
    distance, nearer_end = position - (rounded - rounder), tl.where(halved(x) >= first, bins - 1, 0)
    nearest = tl.where(inside, rounded.to(tl.int64, bitcast=True).to(tl.int32), nearer_end)
    offset = tl.where(inside & (tl.abs(distance) >= position * ROUNDING), distance.to(FLOAT), 0)
    is_before = (offset < 0) | (nearest == bins - 1)
    return (
        nearest - is_before.to(tl.int32),
        tl.where(is_before, -offset, 1 - offset),
        tl.where(is_before, 1 + offset, offset),
    )


@triton.jit
def entries_at(table_ptr: tl.tensor, index: tl.tensor) -> tl.tensor:
    """Of a table that no program writes. Triton's own load would move its tile to another layout and back."""
    if not IN_PTX:
        entries = tl.load(table_ptr + index)
    elif table_ptr.dtype.element_ty == tl.float64:
        entries = tl.inline_asm_elementwise(
            "ld.global.nc.f64 $0, [$1];", "=d,l", [table_ptr + index], tl.float64, True, 1
        )
    else:
        entries = tl.inline_asm_elementwise(
            "ld.global.nc.f32 $0, [$1];", "=f,l", [table_ptr + index], tl.float32, True, 1
        )
    return entries


@triton.jit
def shares_of(
    x: tl.tensor,
    axis: tl.tuple,
    turn: tl.tensor,
    FLOAT: tl.constexpr,
    CUBIC: tl.constexpr,
    ORDER: tl.constexpr,
) -> tl.tuple:
    """The nodes that each value reaches, and a derivative of its shares there. `turn` shuffles them."""
    node, left, right = place(x, axis, FLOAT)
    SIGN: tl.constexpr = -1 if ORDER % 2 else 1
    if CUBIC:
        shares: tl.tuple = (
            SIGN * _outer_share(left, ORDER),
            SIGN * _inner_share(left, ORDER),
            _inner_share(right, ORDER),
            _outer_share(right, ORDER),
        )
    elif ORDER == 0:
        shares = left, right
    else:
        shares = tl.zeros_like(left) - 1, tl.zeros_like(left) + 1

    COUNT: tl.constexpr = len(shares)
    if turn is not None:
        for bit in tl.static_range(1, COUNT // 2 + 1):
            swapped: tl.tuple = ()
            for step in tl.static_range(COUNT):
                swapped += (tl.where(turn & bit != 0, shares[step ^ bit], shares[step]),)
            shares = swapped
    reached: tl.tuple = ()
    for step in tl.static_range(COUNT):
        own = node + (step if turn is None else step ^ turn & COUNT - 1)
        reached += (tl.minimum(tl.maximum(own - 1, 0), axis[3] - 1) if CUBIC else own,)
    return reached, shares


@triton.jit
def _outer_share(nearness: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    if ORDER == 0:
        share = nearness * nearness * nearness * (1 / 6)
    elif ORDER == 1:
        share = nearness * nearness * 0.5
    elif ORDER == 2:
        share = nearness
    else:
        share = tl.zeros_like(nearness) + 1
    return share


@triton.jit
def _inner_share(nearness: tl.tensor, ORDER: tl.constexpr) -> tl.tensor:
    if ORDER == 0:
        share = ((0.5 - 0.5 * nearness) * nearness + 0.5) * nearness + 1 / 6
    elif ORDER == 1:
        share = (1 - 1.5 * nearness) * nearness + 0.5
    elif ORDER == 2:
        share = 1 - 3 * nearness
    else:
        share = tl.zeros_like(nearness) - 3
    return share
