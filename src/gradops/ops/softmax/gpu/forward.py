"""The forward kernel. A score is x times the scale's sign, or -inf where it is dropped."""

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
    row_values,
    store,
    store_summary,
    tile_count,
    within,
)

LOG2_E = tl.constexpr(math.log2(math.e))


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
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
    POSITIVE: tl.constexpr,
    LEAST: tl.constexpr,
) -> None:
    """`strides` holds those of the first five operands. A POSITIVE scale needs no care for infinities.

    LEAST is the least finite number of the output's type.
    """
    part = own_part(extent, sizes, TILING)
    limits = row_limits(part, TILING)
    if lengths_ptr is not None:
        limits = tl.minimum(limits, row_values(lengths_ptr, strides[3], part))
    scale = row_scales(constant_scale, scales_ptr, strides[4], part, TILING)
    source = x_ptr, mask_ptr, strides, part, limits, scale
    target = out_ptr, strides[0], part, fill, minus_stand_in, tl.full((), LEAST, TILING.FLOAT)

    if TILING.ONE_TILE:
        scores = _load_scores(source, 0, TILING, POSITIVE)
        peak = tl.max(scores, 1, keep_dims=True)
        total = tl.sum(_weights(scores, peak, scale, POSITIVE), 1, keep_dims=True)
        _store_result(target, 0, scores, peak, total, scale, TILING, LOG, POSITIVE)
    else:
        tiles = tile_count(part, TILING)
        if summaries_ptr is None or TILING.SUMMARISE:
            peak, total = _peak_and_total(source, tiles, TILING, POSITIVE)
        else:
            peaks = load_summaries(summaries_ptr, 0, -math.inf, part, TILING)
            peak = tl.max(peaks, 1, keep_dims=True)
            totals = load_summaries(summaries_ptr, 1, 0, part, TILING)
            total = tl.sum(totals * _weights(peaks, peak, scale, POSITIVE), 1, keep_dims=True)
        if TILING.SUMMARISE:
            store_summary(summaries_ptr, 0, peak, part)
            store_summary(summaries_ptr, 1, total, part)
        else:
            for done in range(tiles):  # backwards, to meet what is still in the cache
                first = first_column(tiles - 1 - done, part, TILING)
                scores = _load_scores(source, first, TILING, POSITIVE)
                _store_result(target, first, scores, peak, total, scale, TILING, LOG, POSITIVE)


@triton.jit
def _peak_and_total(
    source: tl.tuple, tiles: tl.tensor, TILING: tl.constexpr, POSITIVE: tl.constexpr
) -> tl.tuple:
    """In one pass, rescaling the total whenever the peak rises (Milakov and Gimelshein, 2018)."""
    _, _, _, part, _, scale = source
    peak = tl.full((TILING.ROWS, 1), -math.inf, TILING.FLOAT)
    total = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    for tile in range(tiles):
        scores = _load_scores(source, first_column(tile, part, TILING), TILING, POSITIVE)
        new_peak = tl.maximum(peak, tl.max(scores, 1, keep_dims=True))
        total *= _weights(peak, new_peak, scale, POSITIVE)
        total += tl.sum(_weights(scores, new_peak, scale, POSITIVE), 1, keep_dims=True)
        peak = new_peak
    return peak, total


@triton.jit
def _load_scores(
    source: tl.tuple, first: tl.tensor, TILING: tl.constexpr, POSITIVE: tl.constexpr
) -> tl.tensor:
    x_ptr, mask_ptr, strides, part, limits, scale = source
    scores = load(x_ptr, strides[1], part, first, limits, TILING).to(TILING.FLOAT)
    kept = within(limits, first, TILING)
    if mask_ptr is not None:
        kept &= load(mask_ptr, strides[2], part, first, limits, TILING) != 0
    if not POSITIVE:
        kept &= scores != -math.inf
        scores = tl.where(scores == math.inf, math.nan, tl.where(scale < 0, -scores, scores))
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
    target: tl.tuple,
    first: tl.tensor,
    scores: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
    scale: tl.tensor,
    TILING: tl.constexpr,
    LOG: tl.constexpr,
    POSITIVE: tl.constexpr,
) -> None:
    out_ptr, strides, part, fill, minus_stand_in, least = target
    if LOG:
        fill, stand_in = tl.full((), fill, TILING.FLOAT), tl.full((), minus_stand_in, TILING.FLOAT) * -1.0
        result = _exponents(scores, peak, scale, 1, POSITIVE) - tl.log(total)
        result = tl.maximum(result, least + 0 * total)  # it gives NaN only if both sides are
        is_fill = result.to(out_ptr.dtype.element_ty).to(TILING.FLOAT) == fill
        result = tl.where(scores == -math.inf, fill, tl.where(is_fill, stand_in, result))
    else:
        result = tl.where(scores == -math.inf, 0, _weights(scores, peak, scale, POSITIVE) * (1 / total))
    store(out_ptr, strides, result, part, first, TILING)
