"""The backward pass of ranks whose strength counts in typical gaps.

To the block sums of `spread` it adds what passes through the gap, which takes one sum over the row: the
stretch, or how the loss changes as the offsets within all blocks grow alike. A row that fits one tile takes
one kernel. A longer one is spread first, then measured tile by tile, and then corrected in place.
"""

import math
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import arithmetic_type, offset_of, widened
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.gpu.problem import reciprocal
from gradops.ops.sort.gpu.shuffle import gather, scatter
from gradops.ops.sort.gpu.spread import Tile, open_tile, operand, pooled_terms, spread, spread_tiling
from gradops.ops.sort.gpu.tiles import tile_launch


def spread_in_gaps(
    grad: Tensor,
    weight: Tensor | None,
    x: Tensor,
    mask: Tensor | None,
    blocks: Tensor,
    row_gaps: Tensor,
    strength: float,
    descending: bool,
    by_x: Tensor,
    by_logarithm: Tensor,
) -> None:
    launch, tiles = _plan(grad.dtype, descending, *map(layout_of, (grad, weight, x, mask)))
    shared = weight, x, mask, blocks.contiguous(), row_gaps.contiguous()
    if tiles == 1:
        launch(by_x, grad, *shared, by_logarithm, None, strength)
        return
    spread(grad, weight, blocks, 1.0, True, by_x)
    terms = by_logarithm.new_empty((*x.shape[:-1], tiles))
    launch(by_x, None, *shared, terms, None, strength)
    torch.sum(terms, -1, keepdim=True, out=by_logarithm)
    launch(by_x, None, *shared, None, by_logarithm, strength)


def block_offsets(x: Tensor, blocks: Tensor, out: Tensor) -> None:
    _plan_terms(layout_of(x))(x, blocks.contiguous(), None, out)


def gap_slopes(x: Tensor, blocks: Tensor, row_gaps: Tensor, out: Tensor) -> None:
    _plan_terms(layout_of(x))(x, blocks.contiguous(), row_gaps.contiguous(), out)


@plan
def _plan_terms(x: Layout) -> Callable[..., None]:
    tiling = spread_tiling(x[0])
    return tile_launch(_gap_terms, tiling, {"x": x}, WHOLE_ROWS=tiling.tiles == 1)


@plan
def _plan(dtype: torch.dtype, descending: bool, *layouts: Layout) -> tuple[Callable[..., None], int]:
    tiling, operands = (
        spread_tiling(layouts[0][0]),
        dict(zip(("grad", "weight", "x", "mask"), layouts, strict=True)),
    )
    constants = {"SIGN": -1 if descending else 1, "FLOAT": arithmetic_type(dtype)}
    return tile_launch(_through_gaps, tiling, operands, **constants), tiling.tiles


@triton.jit
def _offsets(
    x_ptr: tl.tensor, strides: tl.tuple, blocks_ptr: tl.tensor, tile: Tile, WHOLE_ROWS: tl.constexpr
) -> tl.tensor:
    """Each x less the first of its block, in sorted order and in float64."""
    x, follows = widened(operand(x_ptr, strides, tile, True, WHOLE_ROWS)), tile.start < tile.position
    if WHOLE_ROWS:
        leader = gather(x, tile.start)
    else:
        source = tl.load(blocks_ptr + (3 * tile.rows[:, None] + 2) * tile.length + tile.start, follows, 0)
        x_ptr += offset_of(tile.rows, tile.sizes, strides)[:, None]
        leader = widened(tl.load(x_ptr + source.to(tl.int64) * strides[len(tile.sizes)], follows, 0))
    return tl.where(follows, x.to(tl.float64) - leader, 0)


@triton.jit
def _slopes(tile: Tile, window: gaps.Window, gap: tl.tensor) -> tl.tensor:
    """Of the gap's logarithm, by the sorted values."""
    rise = gaps.weights(tile.position + 1, window) - gaps.weights(tile.position, window)
    return rise * (1 / gaps.total_weight(window)) * tl.where(gap > 0, reciprocal(gap), 0)


@triton.jit
def _gap_terms(
    x_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    WHOLE_ROWS: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The slopes, or without `gaps` the offsets."""
    tile = open_tile(blocks_ptr, row_count, length, sizes, 3, ROWS, COLUMNS, WHOLE_ROWS)
    rows = tile.rows[:, None]
    if gaps_ptr is None:
        terms = _offsets(x_ptr, x_strides, blocks_ptr, tile, WHOLE_ROWS)
    else:
        gap = tl.load(gaps_ptr + rows * gaps.FIELDS + gaps.GAP, rows < row_count, 0)
        terms = _slopes(tile, gaps.load_window(gaps_ptr, rows, rows < row_count), gap)
    if WHOLE_ROWS:
        scatter(out_ptr, rows * length, terms.to(out_ptr.dtype.element_ty), tile.place, tile.inside)
    else:
        tl.store(out_ptr + rows * length + tile.place, terms, tile.inside)


@triton.jit
def _through_gaps(
    by_x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    terms_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    strength: tl.float64,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    grad_strides: tl.tuple,
    weight_strides: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    SIGN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """Given `grad`, it does everything. Otherwise `by_x` holds the block sums, and it either stores each
    tile's `terms` of the gradient by the strength's logarithm, or finishes `by_x` from their `totals`.
    """
    WHOLE_ROWS: tl.constexpr = grad_ptr is not None
    tile = open_tile(blocks_ptr, row_count, length, sizes, 3, ROWS, COLUMNS, WHOLE_ROWS)
    rows, start, end = tile.rows, tile.start, tile.end
    real, starts = (rows < row_count)[:, None], rows[:, None] * length
    window = gaps.load_window(gaps_ptr, rows[:, None], real)
    gap = tl.load(gaps_ptr + rows[:, None] * gaps.FIELDS + gaps.GAP, real, 0)
    rate = reciprocal(strength * gaps.unit(gap, window.length, weight_ptr is not None))
    if WHOLE_ROWS:
        grad, weight = operand(grad_ptr, grad_strides, tile, True, True).to(FLOAT), None
        if weight_ptr is not None:
            weight = operand(weight_ptr, weight_strides, tile, True, True).to(FLOAT)
        pooled = pooled_terms(grad, weight, tile, None, True)
        pooled = tl.where(end - start > 1, pooled, tl.where(end > start, 0, math.nan))
    else:
        pooled = tl.load(by_x_ptr + starts + tile.place, tile.inside, 0)
    pooled = tl.where(tile.inside, pooled, 0).to(tl.float64)

    if totals_ptr is None:
        offset = _offsets(x_ptr, x_strides, blocks_ptr, tile, WHOLE_ROWS) * (-SIGN * rate)
        by_logarithm = tl.sum(pooled * offset, 1, keep_dims=True)
        tiles = tl.cdiv(length, COLUMNS)
        tl.store(terms_ptr + rows[:, None] * tiles + tl.program_id(0) % tiles, by_logarithm, real)
    else:
        by_logarithm = tl.load(totals_ptr + rows[:, None], real, 0)

    if WHOLE_ROWS or totals_ptr is not None:
        by_x = (SIGN * (pooled * rate + by_logarithm * _slopes(tile, window, gap))).to(FLOAT)
        if mask_ptr is not None:  # a NaN reaches all the rest of its row
            by_x = tl.where(operand(mask_ptr, mask_strides, tile, True, WHOLE_ROWS) != 0, by_x, 0)
        if WHOLE_ROWS:
            scatter(by_x_ptr, starts, by_x, tile.place, tile.inside)
        else:
            tl.store(by_x_ptr + starts + tile.place, by_x, tile.inside)
