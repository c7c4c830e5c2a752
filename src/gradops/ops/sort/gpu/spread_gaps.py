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

from gradops._core.gpu import arithmetic_type, offset_of
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.gpu.problem import reciprocal
from gradops.ops.sort.gpu.shuffle import gather, scatter
from gradops.ops.sort.gpu.spread import open_tile, operand, pooled_terms, spread, spread_tiling
from gradops.ops.sort.gpu.tiles import tile_launch


def spread_in_gaps(
    grad: Tensor,
    weight: Tensor | None,
    x: Tensor,
    blocks: Tensor,
    row_gaps: Tensor,
    strength: float,
    descending: bool,
    by_x: Tensor,
    by_logarithm: Tensor,
) -> None:
    launch, tiles = _plan(grad.dtype, descending, layout_of(grad), layout_of(weight), layout_of(x))
    shared = weight, x, blocks.contiguous(), row_gaps.contiguous()
    if tiles == 1:
        launch(by_x, grad, *shared, by_logarithm, None, strength)
        return
    spread(grad, weight, blocks, 1.0, True, by_x)
    terms = by_logarithm.new_empty((*x.shape[:-1], tiles))
    launch(by_x, None, *shared, terms, None, strength)
    torch.sum(terms, -1, keepdim=True, out=by_logarithm)
    launch(by_x, None, *shared, None, by_logarithm, strength)


@plan
def _plan(
    dtype: torch.dtype, descending: bool, grad: Layout, weight: Layout | None, x: Layout
) -> tuple[Callable[..., None], int]:
    tiling, operands = spread_tiling(grad[0]), {"grad": grad, "weight": weight, "x": x}
    constants = {"SIGN": -1 if descending else 1, "FLOAT": arithmetic_type(dtype)}
    return tile_launch(_through_gaps, tiling, operands, **constants), tiling.tiles


@triton.jit
def _through_gaps(
    by_x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    x_ptr: tl.tensor,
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
        x, follows = operand(x_ptr, x_strides, tile, True, WHOLE_ROWS).to(FLOAT), start < tile.position
        if WHOLE_ROWS:
            leader = gather(x, start)
        else:
            source = tl.load(blocks_ptr + (3 * rows[:, None] + 2) * length + start, follows, 0).to(tl.int64)
            x_ptr += offset_of(rows, sizes, x_strides)[:, None]
            leader = tl.load(x_ptr + source * x_strides[len(sizes)], follows, 0).to(FLOAT)
        offset = tl.where(follows, leader.to(tl.float64) - x, 0) * (SIGN * rate)
        by_logarithm = tl.sum(pooled * offset, 1, keep_dims=True)
        tiles = tl.cdiv(length, COLUMNS)
        tl.store(terms_ptr + rows[:, None] * tiles + tl.program_id(0) % tiles, by_logarithm, real)
    else:
        by_logarithm = tl.load(totals_ptr + rows[:, None], real, 0)

    if WHOLE_ROWS or totals_ptr is not None:
        rise = gaps.weights(tile.position + 1, window) - gaps.weights(tile.position, window)
        slope = rise * (1 / gaps.total_weight(window))
        by_x = (SIGN * (pooled * rate + by_logarithm / tl.where(gap > 0, gap, 1) * slope)).to(FLOAT)
        if WHOLE_ROWS:
            scatter(by_x_ptr, starts, by_x, tile.place, tile.inside)
        else:
            tl.store(by_x_ptr + starts + tile.place, by_x, tile.inside)
