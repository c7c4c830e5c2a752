"""The backward pass of every fit: sums within blocks, handed back to the blocks' elements.

A scan that restarts at each block leaves the block's sum at its last element. A row that fits one tile
takes one kernel. In a longer row each tile stores its scan, the tiles' last sums are scanned in turn,
and a block that began in an earlier tile adds what that tile carries.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch, arithmetic_type, block_range, offset_of, own_tile, run_sums
from gradops._core.layout import Ints, Layout, layout_of, plan
from gradops._core.variants import unhinted
from gradops.ops.sort.gpu.shuffle import gather, scatter
from gradops.ops.sort.gpu.tiles import Tiling, choose_tiling, in_fours, tile_launch

SMALLEST_TILE = 256
LARGEST_TILE = 1024


def spread(
    values: Tensor, weight: Tensor | None, blocks: Tensor, scale: float, centre: bool, out: Tensor
) -> None:
    launch, carry = _plan(values.dtype, centre, blocks.shape[-2], layout_of(values), layout_of(weight))
    blocks, sums = blocks.contiguous(), None
    if carry:
        # The running sums of values, and under them those of weights.
        sums = out.new_empty((*out.shape[:-1], 2, out.shape[-1]), dtype=at_least_float32(out.dtype))
        launch(values, weight, blocks, sums, None, scale)
        carry(blocks, sums)
    launch(values, weight, blocks, sums, out, scale)


def spread_tiling(shape: Ints) -> Tiling:
    return choose_tiling(shape, SMALLEST_TILE, LARGEST_TILE)


@plan
def _plan(
    dtype: torch.dtype, centre: bool, planes: int, values: Layout, weight: Layout | None
) -> tuple[Callable[..., None], Launch | None]:
    shape, operands = values[0], {"value": values, "weight": weight}
    tiling = spread_tiling(shape)
    launch = tile_launch(
        _spread, tiling, operands, CENTRE=centre, PLANES=planes, FLOAT=arithmetic_type(dtype)
    )
    if tiling.tiles == 1:
        return launch, None
    sums = 1 if weight is None else 2
    constants = {"SUMS": sums, "PLANES": planes, "COLUMNS": tiling.columns, "num_warps": tiling.warps}
    return launch, Launch(_carry, math.prod(shape[:-1]) * sums, length=unhinted(shape[-1]), **constants)


class Tile(NamedTuple):
    """Each sorted `position` has its `place` in the input, and its block's `start` and `end`."""

    rows: tl.tensor
    sizes: tl.tuple
    length: tl.tensor
    position: tl.tensor
    place: tl.tensor
    inside: tl.tensor
    start: tl.tensor
    end: tl.tensor


@triton.jit
def _offsets(starts: tl.tensor, steps: tl.tensor, WHOLE_ROWS: tl.constexpr) -> tl.tensor:
    return in_fours(starts, steps) if WHOLE_ROWS else starts + steps


@triton.jit
def open_tile(
    blocks_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    PLANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WHOLE_ROWS: tl.constexpr,
) -> Tile:
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    position = tl.broadcast_to(columns[None, :], (ROWS, COLUMNS))
    planes: tl.tuple = ()
    for plane in tl.static_range(PLANES):
        offsets = _offsets((rows[:, None] * PLANES + plane) * length, position, WHOLE_ROWS)
        planes += (tl.load(blocks_ptr + offsets, inside, 0),)
    own = position.to(tl.int32)
    place = tl.where(inside, planes[2], own) if PLANES == 3 else own
    return Tile(rows, sizes, length, position, place, inside, tl.where(inside, planes[0], own), planes[1])


@triton.jit
def operand(
    ptr: tl.tensor, strides: tl.tuple, tile: Tile, SORTS: tl.constexpr, WHOLE_ROWS: tl.constexpr
) -> tl.tensor:
    """A tile in sorted order. If it has to be sorted, whole rows are read straight and moved afterwards."""
    source = tile.place.to(tl.int64) if SORTS and not WHOLE_ROWS else tile.position
    starts = offset_of(tile.rows, tile.sizes, strides)[:, None]
    values = tl.load(ptr + _offsets(starts, source * strides[len(tile.sizes)], WHOLE_ROWS), tile.inside, 1)
    return gather(values, tile.place) if SORTS and WHOLE_ROWS else values


@triton.jit
def _block_sums(terms: tl.tensor, tile: Tile, sums_ptr: tl.tensor) -> tl.tensor:
    COLUMNS: tl.constexpr = terms.shape[1]
    last = tl.maximum(tile.end - 1, tile.start)
    if sums_ptr is None:
        total = gather(run_sums(terms, tile.start, 1), last)
    else:
        # `_carry` has already completed the sums at the ends of tiles.
        tile_start = last // COLUMNS * COLUMNS
        carried = tile.inside & (tile.start < tile_start) & (last - tile_start < COLUMNS - 1)
        total = tl.load(sums_ptr + last, tile.inside, 1) + tl.load(sums_ptr + tile_start - 1, carried, 0)
    return total


@triton.jit
def _terms(value: tl.tensor, weight: tl.tensor, CENTRE: tl.constexpr) -> tl.tensor:
    return weight * value if CENTRE and weight is not None else value


@triton.jit
def pooled_terms(
    value: tl.tensor, weight: tl.tensor, tile: Tile, sums_ptr: tl.tensor, CENTRE: tl.constexpr
) -> tl.tensor:
    """What the elements of a block of several get, in sorted order. The weight may be None."""
    total = _block_sums(_terms(value, weight, CENTRE), tile, sums_ptr)
    if weight is None:
        size = (tile.end - tile.start).to(value.dtype)
    else:
        size = _block_sums(weight, tile, None if sums_ptr is None else sums_ptr + tile.length)
    share = value - total / size if CENTRE else total / size
    return share if weight is None else weight * share


@triton.jit
def _spread(
    values_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale: tl.float64,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    value_strides: tl.tuple,
    weight_strides: tl.tuple,
    CENTRE: tl.constexpr,
    PLANES: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """Without `out`, only stores each tile's running sums. With both `sums` and `out`, reads them back."""
    tile = open_tile(blocks_ptr, row_count, length, sizes, PLANES, ROWS, COLUMNS, sums_ptr is None)
    SORTS: tl.constexpr = CENTRE and PLANES == 3
    value, weight = operand(values_ptr, value_strides, tile, SORTS, sums_ptr is None).to(FLOAT), None
    if weight_ptr is not None:
        weight = operand(weight_ptr, weight_strides, tile, SORTS, sums_ptr is None).to(FLOAT)
    if sums_ptr is not None:
        sums_ptr += tile.rows[:, None] * 2 * length

    if out_ptr is None:
        own_ptr = sums_ptr + tile.position
        tl.store(own_ptr, run_sums(_terms(value, weight, CENTRE), tile.start, 1), tile.inside)
        if weight_ptr is not None:
            tl.store(sums_ptr + length + tile.position, run_sums(weight, tile.start, 1), tile.inside)
    else:
        pooled = pooled_terms(value, weight, tile, sums_ptr, CENTRE)
        factor = tl.full((), scale, FLOAT)  # infinite for a tiny strength, so it must not meet the zeros
        result = tl.where(tile.end - tile.start > 1, factor * pooled, 0 if CENTRE else factor * value)
        result = tl.where(tile.end > tile.start, result, math.nan)
        starts = tile.rows[:, None] * length
        if PLANES == 3 and sums_ptr is None:
            scatter(out_ptr, starts, result, tile.place, tile.inside)
        else:
            tl.store(out_ptr + _offsets(starts, tile.place, sums_ptr is None), result, tile.inside)


@triton.jit
def _carry(
    blocks_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    length: tl.int32,
    SUMS: tl.constexpr,
    PLANES: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Completes the running sum at the end of each whole tile of one row."""
    row = tl.program_id(0).to(tl.int64) // SUMS
    blocks_ptr += row * PLANES * length
    sums_ptr += (2 * row + tl.program_id(0) % SUMS) * length
    carry = tl.zeros((), sums_ptr.dtype.element_ty)
    for batch in range(tl.cdiv(length // COLUMNS, COLUMNS)):
        last = block_range(batch, COLUMNS) * COLUMNS + COLUMNS - 1
        inside = last < length
        start = tl.where(inside, tl.load(blocks_ptr + last, inside), length)
        sums = run_sums(tl.load(sums_ptr + last, inside, 0), start, 0)
        sums += tl.where(start < batch * COLUMNS * COLUMNS, carry, 0)
        tl.store(sums_ptr + last, sums, inside)
        carry = tl.sum(tl.where(tl.arange(0, COLUMNS) == COLUMNS - 1, sums, 0))
