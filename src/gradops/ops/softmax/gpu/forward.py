"""The forward kernel. A score is x times the scale's sign, or -inf where it is dropped."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.softmax.gpu import tiles

LOG2_E = tl.constexpr(math.log2(math.e))


class _Source(NamedTuple):
    x_ptr: tl.tensor
    x_strides: tl.tuple
    mask_ptr: tl.tensor
    mask_strides: tl.tuple
    part: tiles.Part
    limits: tl.tensor
    scale: tl.tensor


class _Target(NamedTuple):
    ptr: tl.tensor
    strides: tl.tuple
    part: tiles.Part
    fill: tl.tensor
    minus_stand_in: tl.tensor
    least: tl.tensor


@triton.jit
def softmax(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    constant_scale: tl.float64,
    fill: tl.float64,
    minus_stand_in: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
    POSITIVE: tl.constexpr,
    LEAST: tl.constexpr,
) -> None:
    """A POSITIVE scale needs no care for infinities. LEAST is the output type's least finite number."""
    out_strides, x_strides, mask_strides, length_strides, scale_strides = strides
    part = tiles.own_part(extent, TILING)
    limits = tiles.row_limits(part, TILING)
    if lengths_ptr is not None:
        limits = tl.minimum(limits, tiles.row_values(lengths_ptr, length_strides, part))
    scale = tiles.row_scales(constant_scale, scales_ptr, scale_strides, part, TILING)
    source = _Source(x_ptr, x_strides, mask_ptr, mask_strides, part, limits, scale)
    target = _Target(out_ptr, out_strides, part, fill, minus_stand_in, tl.full((), LEAST, TILING.FLOAT))

    if TILING.ONE_TILE:
        scores = _load_scores(source, 0, TILING, POSITIVE)
        peak = tl.max(scores, 1, keep_dims=True)
        total = tl.sum(_weights(scores, peak, scale, POSITIVE), 1, keep_dims=True)
        _store_result(target, 0, scores, peak, total, scale, TILING, LOG, POSITIVE)
    else:
        count = tiles.tile_count(part, TILING)
        if summaries_ptr is None or TILING.SUMMARISE:
            peak, total = _online_softmax(source, count, TILING, POSITIVE)
        else:
            peaks = tiles.load_summaries(summaries_ptr, 0, -math.inf, part, TILING)
            peak = tl.max(peaks, 1, keep_dims=True)
            totals = tiles.load_summaries(summaries_ptr, 1, 0, part, TILING)
            total = tl.sum(totals * _weights(peaks, peak, scale, POSITIVE), 1, keep_dims=True)
        if TILING.SUMMARISE:
            tiles.store_summary(summaries_ptr, 0, peak, part)
            tiles.store_summary(summaries_ptr, 1, total, part)
        else:
            for done in range(count):  # backwards, to meet what is still in the cache
                first = tiles.first_column(count - 1 - done, part, TILING)
                scores = _load_scores(source, first, TILING, POSITIVE)
                _store_result(target, first, scores, peak, total, scale, TILING, LOG, POSITIVE)


@triton.jit
def _online_softmax(
    source: _Source, count: tl.tensor, TILING: tl.constexpr, POSITIVE: tl.constexpr
) -> tl.tuple:
    """The peak and total in one pass, rescaling as the peak rises (Milakov and Gimelshein, 2018)."""
    peak = tl.full((TILING.ROWS, 1), -math.inf, TILING.FLOAT)
    total = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    for tile in range(count):
        scores = _load_scores(source, tiles.first_column(tile, source.part, TILING), TILING, POSITIVE)
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        total *= _weights(peak, new_peak, source.scale, POSITIVE)
        total += tl.sum(_weights(scores, new_peak, source.scale, POSITIVE), 1, keep_dims=True)
        peak = new_peak
    return peak, total


@triton.jit
def _load_scores(
    source: _Source, first: tl.tensor, TILING: tl.constexpr, POSITIVE: tl.constexpr
) -> tl.tensor:
    part, limits = source.part, source.limits
    scores = tiles.load(source.x_ptr, source.x_strides, part, first, limits, TILING).to(TILING.FLOAT)
    kept = tiles.within(limits, part, first, TILING)
    if source.mask_ptr is not None:
        kept &= tiles.load(source.mask_ptr, source.mask_strides, part, first, limits, TILING) != 0
    if not POSITIVE:
        kept &= scores != -math.inf
        scores = tl.where(scores == math.inf, math.nan, tl.where(source.scale < 0, -scores, scores))
    return tl.where(kept, scores, -math.inf)


@triton.jit
def _exponents(
    scores: tl.tensor, peak: tl.tensor, scale: tl.tensor, UNIT: tl.constexpr, POSITIVE: tl.constexpr
) -> tl.tensor:
    # Shift before scaling, or large scores lose their differences to rounding. Halves cannot overflow.
    half_gaps = scores * 0.5 - peak * 0.5
    return half_gaps * (scale * (2 * UNIT)) if POSITIVE else half_gaps * tl.abs(scale) * (2 * UNIT)


@triton.jit
def _weights(scores: tl.tensor, peak: tl.tensor, scale: tl.tensor, POSITIVE: tl.constexpr) -> tl.tensor:
    weights = tl.exp2(_exponents(scores, tl.where(peak == -math.inf, 0, peak), scale, LOG2_E, POSITIVE))
    return weights if POSITIVE else tl.where(scores == -math.inf, 0, weights)


@triton.jit
def _store_result(
    target: _Target,
    first: tl.tensor,
    scores: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    scale: tl.tensor,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
    POSITIVE: tl.constexpr,
) -> None:
    if LOG:
        fill = tl.full((), target.fill, TILING.FLOAT)
        stand_in = tl.full((), target.minus_stand_in, TILING.FLOAT) * -1.0
        result = _exponents(scores, peak, scale, 1, POSITIVE) - tl.log(total)
        result = tl.maximum(result, target.least + 0 * total)  # it gives NaN only if both sides are
        is_fill = result.to(target.ptr.dtype.element_ty).to(TILING.FLOAT) == fill
        result = tl.where(scores == -math.inf, fill, tl.where(is_fill, stand_in, result))
    else:
        result = tl.where(scores == -math.inf, 0, _weights(scores, peak, scale, POSITIVE) * (1 / total))
    tiles.store(target.ptr, target.strides, result, target.part, first, TILING)
