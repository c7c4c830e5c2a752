"""Masked softmax in Triton.

A row that fits one tile is read once and written once, and what lies past its length is not read at all.
A longer row is read twice: first for its peak and sum, which are updated tile by tile, then for the result.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops.kit.gpu import (
    Launch,
    arithmetic_type,
    block_range,
    blocks_of,
    offset_of,
    plan,
    power_of_two,
    tile_offsets,
    tile_shape,
)
from gradops.kit.layout import Layout, contiguous, layout_of, split_rows

SMALLEST_TILE = 1024
LARGEST_TILE = 8192
ELEMENTS_A_WARP = 512


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    out: Tensor,
) -> None:
    launch = _plan(x.dtype, causal, dim, layout_of(x), layout_of(mask), layout_of(lengths), layout_of(scales))
    launch(x, mask, lengths, scales, out, scale)


def softmax_backward(grad: Tensor, probabilities: Tensor, scale: float, dim: int, out: Tensor) -> None:
    _plan_backward(grad.dtype, dim, layout_of(grad), layout_of(probabilities))(
        grad, probabilities, out, scale
    )


@plan
def _plan(dtype: torch.dtype, causal: bool, dim: int, *layouts: Layout) -> Launch:
    queries = layouts[0][0][-2] if causal else 0
    operands = dict(zip(("x", "mask", "length", "scale"), layouts, strict=True))
    return _row_launch(_softmax, dtype, dim, operands, queries=queries, CAUSAL=causal)


@plan
def _plan_backward(dtype: torch.dtype, dim: int, grad: Layout, probabilities: Layout) -> Launch:
    return _row_launch(_softmax_backward, dtype, dim, {"grad": grad, "p": probabilities})


def _row_launch(
    kernel: Any, dtype: torch.dtype, dim: int, operands: dict[str, Layout], **fixed: Any
) -> Launch:
    shape = next(iter(operands.values()))[0]
    operands = {**operands, "out": contiguous(shape)}
    sizes, *strides = split_rows(shape, dim, *operands.values())
    row_count, length = math.prod(sizes), shape[dim]
    whole_rows = power_of_two(length) * (32 if strides[-1][-1] > 1 else 1)
    tile = min(max(whole_rows, SMALLEST_TILE), LARGEST_TILE)
    rows, columns = tile_shape(tile, row_count, length, strides[-1])
    return Launch(
        kernel,
        blocks_of(rows, row_count),
        row_count=row_count,
        length=length,
        sizes=sizes,
        **{f"{name}_strides": each for name, each in zip(operands, strides, strict=True)},
        ROWS=rows,
        COLUMNS=columns,
        ONE_TILE=length <= columns,
        FLOAT=arithmetic_type(dtype),
        num_warps=max(tile // ELEMENTS_A_WARP, 1),
        **fixed,
    )


@triton.jit
def _load_scores(
    x: tl.tuple, mask_ptr: tl.tensor, mask_strides: tl.tuple, columns: tl.tensor, FLOAT: tl.constexpr
) -> tl.tuple:
    """A tile of x times the scale's sign, with -inf for what is dropped, and which entries are kept."""
    x_ptr, rows, sizes, x_strides, limit, readable, sign = x
    inside = columns[None, :] < readable
    scores = tl.load(x_ptr + tile_offsets(rows, columns, sizes, x_strides), inside, 0).to(FLOAT)
    kept = (columns.to(limit.dtype)[None, :] < limit) & (scores != -math.inf)
    if mask_ptr is not None:
        kept &= tl.load(mask_ptr + tile_offsets(rows, columns, sizes, mask_strides), inside, 0) != 0
    return tl.where(kept, tl.where(scores == math.inf, math.nan, sign * scores), -math.inf), kept


@triton.jit
def _weights(scores: tl.tensor, kept: tl.tensor, peak: tl.tensor, scale: tl.tensor) -> tl.tensor:
    return tl.where(kept, tl.exp((scores - peak) * tl.abs(scale)), 0)


@triton.jit
def _softmax(
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    out_ptr: tl.tensor,
    constant_scale: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    queries: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    length_strides: tl.tuple,
    scale_strides: tl.tuple,
    out_strides: tl.tuple,
    CAUSAL: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ONE_TILE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), ROWS)
    real = rows < row_count
    limit = tl.where(real, length, 0).to(tl.int64)
    if lengths_ptr is not None:
        limit = tl.minimum(limit, tl.load(lengths_ptr + offset_of(rows, sizes, length_strides), real, 0))
    if CAUSAL:
        limit = tl.minimum(limit, rows % queries + 1 + length - queries)
    limit = tl.maximum(limit, 0)[:, None]
    # Loads stay vectorised only if they stop at a multiple of the vector's width.
    readable = tl.minimum((limit + 15) // 16 * 16, length)
    if scales_ptr is None:
        scale = tl.full((ROWS, 1), constant_scale, FLOAT)
    else:
        scale = tl.load(scales_ptr + offset_of(rows, sizes, scale_strides), real, 1).to(FLOAT)[:, None]
    x = (
        x_ptr,
        rows,
        sizes,
        x_strides,
        limit.to(tl.int32) if ONE_TILE else limit,
        readable,
        tl.where(scale < 0, -1.0, 1.0),
    )

    if ONE_TILE:
        columns = block_range(0, COLUMNS)
        scores, kept = _load_scores(x, mask_ptr, mask_strides, columns, FLOAT)
        weights = _weights(scores, kept, tl.max(scores, 1, keep_dims=True), scale)
        result = tl.where(kept, weights * (1 / tl.sum(weights, 1, keep_dims=True)), 0)
        inside = real[:, None] & (columns < length)[None, :]
        tl.store(out_ptr + tile_offsets(rows, columns, sizes, out_strides), result, inside)
    else:
        peak = tl.full((ROWS, 1), -math.inf, FLOAT)
        total = tl.zeros((ROWS, 1), FLOAT)
        for tile in range(tl.cdiv(tl.max(limit), COLUMNS)):
            scores, kept = _load_scores(x, mask_ptr, mask_strides, block_range(tile, COLUMNS), FLOAT)
            new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
            total *= _weights(peak, total != 0, new_peak, scale)
            total += tl.sum(_weights(scores, kept, new_peak, scale), 1, keep_dims=True)
            peak = new_peak
        for tile in range((length - 1) // COLUMNS + 1):
            columns = block_range(tile, COLUMNS)
            scores, kept = _load_scores(x, mask_ptr, mask_strides, columns, FLOAT)
            result = tl.where(kept, _weights(scores, kept, peak, scale) * (1 / total), 0)
            inside = real[:, None] & (columns < length)[None, :]
            tl.store(out_ptr + tile_offsets(rows, columns, sizes, out_strides), result, inside)


@triton.jit
def _load_backward(operands: tl.tuple, columns: tl.tensor, FLOAT: tl.constexpr) -> tl.tuple:
    """A tile of the gradient, zeroed where the probability is; the probabilities; and the tile's extent."""
    grad_ptr, p_ptr, rows, row_count, length, sizes, grad_strides, p_strides = operands
    inside = (rows < row_count)[:, None] & (columns < length)[None, :]
    p = tl.load(p_ptr + tile_offsets(rows, columns, sizes, p_strides), inside, 0).to(FLOAT)
    grad = tl.load(grad_ptr + tile_offsets(rows, columns, sizes, grad_strides), inside, 0).to(FLOAT)
    return tl.where(p != 0, grad, 0), p, inside


@triton.jit
def _softmax_backward(
    grad_ptr: tl.tensor,
    p_ptr: tl.tensor,
    out_ptr: tl.tensor,
    scale: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    sizes: tl.tuple,
    grad_strides: tl.tuple,
    p_strides: tl.tuple,
    out_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    ONE_TILE: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), ROWS)
    operands = grad_ptr, p_ptr, rows, row_count, length, sizes, grad_strides, p_strides
    tiles = 1 if ONE_TILE else (length - 1) // COLUMNS + 1
    mean = tl.zeros((ROWS, 1), FLOAT)
    if not ONE_TILE:
        for tile in range(tiles):
            grad, p, inside = _load_backward(operands, block_range(tile, COLUMNS), FLOAT)
            mean += tl.sum(grad * p, 1, keep_dims=True)
    for tile in range(tiles):
        columns = block_range(tile, COLUMNS)
        grad, p, inside = _load_backward(operands, columns, FLOAT)
        if ONE_TILE:
            mean = tl.sum(grad * p, 1, keep_dims=True)
        result = tl.where(p != 0, tl.full((), scale, FLOAT) * p * (grad - mean), 0)
        tl.store(out_ptr + tile_offsets(rows, columns, sizes, out_strides), result, inside)
