"""The backward kernel. A score's gradient is its term minus its probability times the sum of the row's terms.

A term is the output's gradient, times the probability unless the output is a logarithm.
"""

import math

import triton
import triton.language as tl

from gradops.ops.softmax.gpu.tiles import (
    first_column,
    load,
    load_summaries,
    own_part,
    row_limits,
    row_scales,
    store,
    store_summary,
    tile_count,
    within,
)


@triton.jit
def softmax_backward(
    by_x_ptr: tl.tensor,
    by_scales_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    result_ptr: tl.tensor,
    x_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    constant_scale: tl.float64,
    fill: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
) -> None:
    """Given x, it also writes the scale's gradient by row and segment. `strides` has no entry for that."""
    part = own_part(extent, sizes, TILING)
    scale = row_scales(constant_scale, scales_ptr, strides[4], part, TILING)
    half = tl.where(scale < 0, -0.5, 0.5).to(TILING.FLOAT)
    source = grad_ptr, result_ptr, x_ptr, strides, part, row_limits(part, TILING), fill, half
    target = by_x_ptr, strides[0], part, scale
    zeros = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    sums, by_scale = (zeros, zeros, zeros - math.inf), zeros

    if TILING.ONE_TILE:
        cells = _load_cells(source, 0, TILING, LOG)
        by_scale = _store_gradient(target, 0, cells, _add_cells(sums, cells), TILING)
    else:
        tiles = tile_count(part, TILING)
        if summaries_ptr is None or TILING.SUMMARISE:
            for tile in range(tiles):
                sums = _add_cells(sums, _load_cells(source, first_column(tile, part, TILING), TILING, LOG))
        else:
            sums = (
                tl.sum(load_summaries(summaries_ptr, 0, 0, part, TILING), 1, keep_dims=True),
                tl.sum(load_summaries(summaries_ptr, 1, 0, part, TILING), 1, keep_dims=True),
                tl.max(load_summaries(summaries_ptr, 2, -math.inf, part, TILING), 1, keep_dims=True),
            )
        if TILING.SUMMARISE:
            for which in tl.static_range(3):
                store_summary(summaries_ptr, which, sums[which], part)
        else:
            for done in range(tiles):  # backwards, to meet what is still in the cache
                first = first_column(tiles - 1 - done, part, TILING)
                by_scale += _store_gradient(
                    target, first, _load_cells(source, first, TILING, LOG), sums, TILING
                )
    if x_ptr is not None and not TILING.SUMMARISE:
        store_summary(by_scales_ptr, 0, by_scale / half, part)


@triton.jit
def _load_cells(source: tl.tuple, first: tl.tensor, TILING: tl.constexpr, LOG: tl.constexpr) -> tl.tuple:
    """Which cells are kept, their terms and probabilities (else 0), and their scores (else -inf).

    A score is x times `half`, which has the scale's sign. The difference of two cannot overflow.
    """
    grad_ptr, result_ptr, x_ptr, strides, part, limits, fill, half = source
    grad = load(grad_ptr, strides[1], part, first, limits, TILING).to(TILING.FLOAT)
    result = load(result_ptr, strides[2], part, first, limits, TILING).to(TILING.FLOAT)
    kept = within(limits, first, TILING, TILING.VECTOR)
    if LOG:
        kept &= _bits(result) != _bits(tl.full((), fill, TILING.FLOAT))
        p = tl.where(kept, tl.exp(result), 0)
    else:
        p = tl.where(kept, result, 0)
        kept = p != 0
    scores = tl.zeros_like(p)
    if x_ptr is not None:
        x = load(x_ptr, strides[3], part, first, limits, TILING).to(TILING.FLOAT)
        scores = tl.where(kept, x * half, -math.inf)
    return kept, tl.where(kept, grad if LOG else grad * p, 0), p, scores


@triton.jit
def _bits(values: tl.tensor) -> tl.tensor:
    return values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def _add_cells(sums: tl.tuple, cells: tl.tuple) -> tl.tuple:
    """The sums of the terms and of the probabilities, and the highest score."""
    _, terms, p, scores = cells
    return (
        sums[0] + tl.sum(terms, 1, keep_dims=True),
        sums[1] + tl.sum(p, 1, keep_dims=True),
        tl.maximum(sums[2], tl.max(scores, 1, keep_dims=True)),
    )


@triton.jit
def _store_gradient(
    target: tl.tuple, first: tl.tensor, cells: tl.tuple, sums: tl.tuple, TILING: tl.constexpr
) -> tl.tensor:
    """Returns the tile's share of the scale's gradient, times `half`."""
    by_x_ptr, strides, part, scale = target
    kept, terms, p, scores = cells
    total, mass, peak = sums
    store(by_x_ptr, strides, tl.where(kept, (terms - p * total) * scale, 0), part, first, TILING)
    # Rounded probabilities miss a sum of 1. Mended, a row sums to 0, so scores may be shifted.
    return tl.sum(tl.where(kept, (terms - p * (total / mass)) * (scores - peak), 0), 1, keep_dims=True)
