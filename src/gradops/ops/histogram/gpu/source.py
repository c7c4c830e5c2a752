"""How a kernel reads `Values`, a tile at a time, and finds the cells that they reach."""

import dataclasses
import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import tile_offsets, widened
from gradops._core.layout import Layout, layout_of
from gradops._core.rows import Rows, rows_along
from gradops.ops.histogram.gpu.nodes import axis_between, halved, is_inside, shares_of
from gradops.ops.histogram.nodes import LEAST_WIDTH, TIES
from gradops.ops.histogram.values import Values

LEAST_HALF_WIDTH = tl.constexpr(LEAST_WIDTH / 2)


@dataclasses.dataclass(frozen=True)
class Window:
    """What a kernel is compiled for."""

    CUBIC: bool
    JOINT: bool
    ORDER: int
    Y_ORDER: int
    TIES: bool = False


class Problem(NamedTuple):
    """All that a plan depends on."""

    bins: tuple[int, int]
    """x's and y's, or 1 with no y."""
    window: str
    orders: tuple[int, int]
    dtype: torch.dtype
    x: Layout
    y: Layout | None
    weight: Layout | None
    mask: Layout | None

    @property
    def cells(self) -> int:
        return math.prod(self.bins)

    @property
    def terms(self) -> int:
        """How many cells a value reaches."""
        return (4 if self.window == "cubic" else 2) ** (1 if self.y is None else 2)

    @property
    def is_weighted(self) -> bool:
        return self.weight is not None

    @property
    def is_precise(self) -> bool:
        return self.is_weighted or self.dtype == torch.float64

    @property
    def rows(self) -> Rows:
        return rows_along(self.x[0], -1, self.x, self.y, self.weight, self.mask)

    def fixed(self, rows: Rows) -> dict[str, Any]:
        """The arguments that every kernel has."""
        window = Window(self.window == "cubic", self.y is not None, *self.orders, self.window == TIES)
        return {"bins": self.bins, "sizes": rows.sizes, "strides": rows.strides, "WINDOW": window}


def problem_of(values: Values, bins: tuple[int, int]) -> Problem:
    x, _, _, weight, mask, window, _, order, y, _, y_order = values
    return Problem(bins, window, (order, y_order), x.dtype, *map(layout_of, (x, y, weight, mask)))


def operands_of(values: Values) -> tuple[Any, ...]:
    """Every kernel takes these, in this order."""
    x, low, high, weight, mask, _, ends, _, y, y_ends, _ = values
    return x, y, weight, mask, for_each_row(ends, x), for_each_row(y_ends, x), low, high


def for_each_row(ends: Tensor | None, x: Tensor) -> Tensor | None:
    return None if ends is None else ends.expand(*x.shape[:-1], 2).contiguous()


@triton.jit
def axes_of(ranges: tl.tuple, rows: tl.tensor, row_count: tl.tensor, bins: tl.tuple) -> tl.tuple:
    """x's axis, y's (or x's again), and which rows have an invalid range."""
    ends_ptr, y_ends_ptr, low, high = ranges
    own = 2 * tl.minimum(rows, row_count - 1)[:, None]
    if ends_ptr is None:
        x_axis, is_invalid = axis_between(low * 0.5, high * 0.5, bins[0]), False
    else:
        x_axis, is_invalid = _load_axis(ends_ptr + own, bins[0])
    y_axis = x_axis
    if y_ends_ptr is not None:
        y_axis, y_is_invalid = _load_axis(y_ends_ptr + own, bins[1])
        is_invalid |= y_is_invalid
    return x_axis, y_axis, is_invalid


@triton.jit
def _load_axis(ends_ptr: tl.tensor, bins: tl.tensor) -> tl.tuple:
    first, last = tl.load(ends_ptr), tl.load(ends_ptr + 1)
    is_range = (last - first > tl.full((), LEAST_HALF_WIDTH, tl.float64)) & (last - first < math.inf)
    has_none = (first == math.inf) & (last == -math.inf)
    return axis_between(first, last, bins), ~(is_range | has_none)


@triton.jit
def _load(source: tl.tuple, OPERAND: tl.constexpr, start: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """A source is the pointers to x, y, the weights and the mask; a first tile; and the sizes and strides."""
    pointers, rows, columns, sizes, strides = source
    first_ptr = pointers[OPERAND] + tile_offsets(rows, columns, sizes, strides[OPERAND])
    return tl.load(first_ptr + tl.cast(start, tl.int64) * strides[OPERAND][len(sizes)], inside, 0)


@triton.jit
def _load_kept(source: tl.tuple, start: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if source[0][3] is not None:
        inside = inside & (_load(source, 3, start, inside) != 0)
    return inside


@triton.jit
def load_weights(source: tl.tuple, start: tl.tensor, inside: tl.tensor) -> tl.tensor:
    """With 0 for those that are dropped."""
    return tl.where(_load_kept(source, start, inside), widened(_load(source, 2, start, inside)), 0)


@triton.jit
def load_tile(source: tl.tuple, start: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """x, y (or x again), the weights, and which values are kept."""
    x = widened(_load(source, 0, start, inside))
    y = x if source[0][1] is None else widened(_load(source, 1, start, inside))
    weight = (
        tl.full(x.shape, 1, x.dtype) if source[0][2] is None else widened(_load(source, 2, start, inside))
    )
    return x, y, weight, _load_kept(source, start, inside)


@triton.jit
def has_nan(tile: tl.tuple, axes: tl.tuple) -> tl.tensor:
    """Which kept values are NaN, or have an invalid range."""
    x, y, _, kept = tile
    return kept & ((x != x) | (y != y) | axes[2])


@triton.jit
def taking_part(tile: tl.tuple, axes: tl.tuple, WINDOW: tl.constexpr) -> tl.tensor:
    """The kept values. For a slope only those that are not clamped, and for ties those on an end."""
    x, y, _, kept = tile
    if WINDOW.TIES:
        kept = kept & ((halved(x) == axes[0][0]) | (halved(x) == axes[0][1]))
    if WINDOW.ORDER > 0:
        kept = kept & is_inside(x, axes[0])
    if WINDOW.Y_ORDER > 0:
        kept = kept & is_inside(y, axes[1])
    return kept


@triton.jit
def spoiling(tile: tl.tuple, axes: tl.tuple, WINDOW: tl.constexpr) -> tl.tensor:
    """Which values make their histogram NaN."""
    return has_nan(tile, axes) | taking_part(tile, axes, WINDOW) & ~(tl.abs(tile[2]) < math.inf)


@triton.jit
def terms_of(
    tile: tl.tuple, mass: tl.tensor, axes: tl.tuple, turn: tl.tensor, WINDOW: tl.constexpr
) -> tl.tuple:
    """For each cell that a value reaches: its number, and the part of the mass that goes there."""
    FLOAT: tl.constexpr = mass.dtype
    terms: tl.tuple = ()
    if WINDOW.JOINT:
        rows, shares = shares_of(tile[0], axes[0], None, FLOAT, WINDOW.CUBIC, WINDOW.ORDER)
        columns, parts = shares_of(tile[1], axes[1], turn, FLOAT, WINDOW.CUBIC, WINDOW.Y_ORDER)
        for row in tl.static_range(len(rows)):
            for column in tl.static_range(len(columns)):
                terms += ((rows[row] * axes[1][3] + columns[column], mass * shares[row] * parts[column]),)
    else:
        nodes, shares = shares_of(tile[0], axes[0], turn, FLOAT, WINDOW.CUBIC, WINDOW.ORDER)
        for node in tl.static_range(len(nodes)):
            terms += ((nodes[node], mass * shares[node]),)
    return terms
