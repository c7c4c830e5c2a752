"""A weighted fit leaves out the entries of weight 0: the others are packed together, fitted, and put back."""

from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import own_tile, tile_offsets, widened
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.gpu import long
from gradops.ops.sort.gpu.spread import spread_tiling
from gradops.ops.sort.gpu.tiles import tile_launch


def fit(sign: int, y: Tensor, weight: Tensor, out: Tensor, blocks: Tensor | None) -> None:
    pack, unpack = _plan(layout_of(y), layout_of(weight))
    counts = (weight != 0).expand_as(y).cumsum(-1, dtype=torch.int32).contiguous()
    values, weights, places = torch.empty_like(out), weight.new_empty(y.shape), torch.empty_like(counts)
    pack(y, weight, counts, values, weights, places)
    fitted, bounds = torch.empty_like(out), None if blocks is None else torch.empty_like(blocks)
    long.fit(sign, values, weights, counts[..., -1].contiguous(), fitted, bounds)
    unpack(fitted, bounds, counts, places, out, blocks)


@plan
def _plan(y: Layout, weight: Layout) -> tuple[Callable[..., None], Callable[..., None]]:
    tiling, operands = spread_tiling(y[0]), {"y": y, "weight": weight}
    return tile_launch(_pack, tiling, operands), tile_launch(_unpack, tiling, {"y": y})


@triton.jit
def _pack(
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    places_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    y_strides: tl.tuple,
    weight_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`counts` is how many entries up to each one are present."""
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    y = tl.load(y_ptr + tile_offsets(rows, columns, sizes, y_strides), inside, 0)
    weight = tl.load(weight_ptr + tile_offsets(rows, columns, sizes, weight_strides), inside, 0)
    starts, present = rows[:, None] * length, inside & (widened(weight) != 0)
    packed = starts + tl.load(counts_ptr + starts + columns[None, :], inside, 0) - 1
    tl.store(values_ptr + packed, y, present)
    tl.store(weights_ptr + packed, weight, present)
    tl.store(places_ptr + packed, columns[None, :], present)


@triton.jit
def _unpack(
    fitted_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    places_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    y_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Each entry joins the block of the last present one up to it, or else of the first."""
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    starts, position = rows[:, None] * length, columns[None, :]
    source = tl.maximum(tl.load(counts_ptr + starts + position, inside, 0) - 1, 0)
    tl.store(out_ptr + starts + position, tl.load(fitted_ptr + starts + source, inside), inside)
    if blocks_ptr is not None:
        count = tl.load(counts_ptr + starts + length - 1, starts < row_count * length, 0)
        start = tl.load(bounds_ptr + 2 * starts + source, inside, 0)
        end = tl.load(bounds_ptr + 2 * starts + length + source, inside, 0)
        is_fitted, size = inside & (start < end) & (count > 0), end - start
        start = tl.load(places_ptr + starts + start, is_fitted & (start > 0), 0)
        end = tl.load(places_ptr + starts + end, is_fitted & (end < count), length)
        tl.store(blocks_ptr + 2 * starts + position, tl.where(is_fitted, start, position), inside)
        tl.store(
            blocks_ptr + 2 * starts + length + position, tl.where(is_fitted, end, position + size), inside
        )
