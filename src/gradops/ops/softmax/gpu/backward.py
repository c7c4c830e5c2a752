"""The backward kernel. A score's gradient is its term minus its probability times the sum of the row's terms.

A term is the output's gradient, times the probability unless the output is a logarithm.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.softmax.gpu import tiles


class _Strides(NamedTuple):
    by_x: tl.tuple
    grad: tl.tuple
    result: tl.tuple
    x: tl.tuple
    scales: tl.tuple


class _Source(NamedTuple):
    grad_ptr: tl.tensor
    result_ptr: tl.tensor
    x_ptr: tl.tensor
    strides: _Strides
    part: tiles.Part
    limits: tl.tensor
    fill: tl.tensor
    half: tl.tensor


class _Cells(NamedTuple):
    kept: tl.tensor
    terms: tl.tensor
    p: tl.tensor
    scores: tl.tensor


class _Sums(NamedTuple):
    terms: tl.tensor
    p: tl.tensor
    peak: tl.tensor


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
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
) -> None:
    """Given x, it also writes the scale's gradient by row and segment."""
    strides, part = _Strides(*strides), tiles.own_part(extent, TILING)
    scale = tiles.row_scales(constant_scale, scales_ptr, strides.scales, part, TILING)
    half = tl.where(scale < 0, -0.5, 0.5).to(TILING.FLOAT)
    source = _Source(grad_ptr, result_ptr, x_ptr, strides, part, tiles.row_limits(part, TILING), fill, half)
    zeros = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    sums, by_scale = _Sums(zeros, zeros, zeros - math.inf), zeros

    if TILING.ONE_TILE:
        cells = _load_cells(source, 0, TILING, LOG)
        sums = _add_cells(sums, cells)
        tiles.store(by_x_ptr, strides.by_x, _by_x(cells, sums, scale), part, 0, TILING)
        by_scale = _by_scale(cells, sums)
    else:
        count = tiles.tile_count(part, TILING)
        if summaries_ptr is None or TILING.SUMMARISE:
            for tile in range(count):
                cells = _load_cells(source, tiles.first_column(tile, part, TILING), TILING, LOG)
                sums = _add_cells(sums, cells)
        else:
            sums = _Sums(
                tl.sum(tiles.load_summaries(summaries_ptr, 0, 0, part, TILING), 1, keep_dims=True),
                tl.sum(tiles.load_summaries(summaries_ptr, 1, 0, part, TILING), 1, keep_dims=True),
                tl.max(tiles.load_summaries(summaries_ptr, 2, -math.inf, part, TILING), 1, keep_dims=True),
            )
        if TILING.SUMMARISE:
            for which in tl.static_range(3):
                tiles.store_summary(summaries_ptr, which, sums[which], part)
        else:
            for done in range(count):  # backwards, to meet what is still in the cache
                first = tiles.first_column(count - 1 - done, part, TILING)
                cells = _load_cells(source, first, TILING, LOG)
                tiles.store(by_x_ptr, strides.by_x, _by_x(cells, sums, scale), part, first, TILING)
                by_scale += _by_scale(cells, sums)
    if x_ptr is not None and not TILING.SUMMARISE:
        tiles.store_summary(by_scales_ptr, 0, by_scale / half, part)


@triton.jit
def _load_cells(source: _Source, first: tl.tensor, TILING: tl.constexpr, LOG: tl.constexpr) -> _Cells:
    """Which cells are kept, their terms and probabilities (else 0), and their scores (else -inf).

    A score is x times `half`, which has the scale's sign. The difference of two cannot overflow.
    """
    strides, part, limits = source.strides, source.part, source.limits
    grad = tiles.load(source.grad_ptr, strides.grad, part, first, limits, TILING).to(TILING.FLOAT)
    result = tiles.load(source.result_ptr, strides.result, part, first, limits, TILING).to(TILING.FLOAT)
    kept = tiles.within(limits, part, first, TILING, TILING.VECTOR)
    if LOG:
        kept &= _bits(result) != _bits(tl.full((), source.fill, TILING.FLOAT))
        p = tl.where(kept, tl.exp(result), 0)
    else:
        p = tl.where(kept, result, 0)
        kept = p != 0
    scores = tl.zeros_like(p)
    if source.x_ptr is not None:
        x = tiles.load(source.x_ptr, strides.x, part, first, limits, TILING).to(TILING.FLOAT)
        scores = tl.where(kept, x * source.half, -math.inf)
    return _Cells(kept, tl.where(kept, grad if LOG else grad * p, 0), p, scores)


@triton.jit
def _bits(values: tl.tensor) -> tl.tensor:
    return values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def _add_cells(sums: _Sums, cells: _Cells) -> _Sums:
    return _Sums(
        sums.terms + tl.sum(cells.terms, 1, keep_dims=True),
        sums.p + tl.sum(cells.p, 1, keep_dims=True),
        tl.maximum(sums.peak, tl.max(cells.scores, 1, keep_dims=True)),
    )


@triton.jit
def _by_x(cells: _Cells, sums: _Sums, scale: tl.tensor) -> tl.tensor:
    return tl.where(cells.kept, (cells.terms - cells.p * sums.terms) * scale, 0)


@triton.jit
def _by_scale(cells: _Cells, sums: _Sums) -> tl.tensor:
    """The tile's share of the scale's gradient, times `half`."""
    # Rounded probabilities miss a sum of 1. Mended, a row sums to 0, so scores may be shifted.
    by_scores = cells.terms - cells.p * (sums.terms / sums.p)
    return tl.sum(tl.where(cells.kept, by_scores * (cells.scores - sums.peak), 0), 1, keep_dims=True)
