"""Centres values over the active entries, which it finds again from x and the threshold."""

import math

import triton
import triton.language as tl

from gradops.ops.sort.topk.gpu import search, tiles
from gradops.ops.sort.topk.gpu.search import ones_at, quotient, row_sums


@triton.jit
def _are_active(scores: tl.tensor, pivot: tl.tensor, weight: tl.tensor, unit: search.Unit) -> tl.tensor:
    """Beside an infinite pivot, every level is infinite or NaN."""
    levels = search.in_units(scores, pivot, unit) + weight
    return (levels > 0) & (levels < 1)


@triton.jit
def centre_active(
    out_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    values_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    threshold_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    strength: tl.float64,
    sign: tl.float32,
    extent: tiles.Extent,
    out_strides: tl.tuple,
    values_strides: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    threshold_strides: tl.tuple,
    strengths_strides: tl.tuple,
    TILING: tl.constexpr,
    SEGMENTS: tl.constexpr = 0,
    SUMMARISE: tl.constexpr = False,
) -> None:
    """Long rows take two launches. The first stores each segment's count and total in `sums`."""
    part = tiles.whole_rows(extent, TILING) if sums_ptr is None else tiles.own_segment(extent)
    source = tiles.Source(x_ptr, x_strides, mask_ptr, mask_strides, sign)
    strengths = tiles.for_rows(strengths_ptr, strength, strengths_strides, part, TILING)
    unit, weight_ptr = search.unit_of(strengths, TILING.FLOAT), threshold_ptr + threshold_strides[-1]
    pivot = tiles.for_rows(threshold_ptr, 0, threshold_strides, part, TILING).to(TILING.FLOAT) * sign
    weight = tiles.for_rows(weight_ptr, 0, threshold_strides, part, TILING).to(TILING.FLOAT)
    inactive = tl.where(weight == weight, 0.0, math.nan)
    weight = tl.where(strengths > 0, weight, math.nan)  # at strength 0 nothing is active

    if sums_ptr is None:
        scores, kept = tiles.load_scores(source, part, 0, TILING)
        values = tiles.load(values_ptr, values_strides, part, 0, TILING) * sign
        active = _are_active(scores, pivot, weight, unit)
        mean = quotient(row_sums(tl.where(active, values, 0.0)), row_sums(ones_at(active)).to(TILING.FLOAT))
        result = tl.where(active, search.in_units(values, mean, unit), tl.where(kept, inactive, 0.0))
        tiles.store(out_ptr, out_strides, result, part, 0, TILING)
    elif SUMMARISE:
        counts, totals = tiles.lane_zeros(tl.float32, TILING), tiles.lane_zeros(tl.float64, TILING)
        for first in range(part.start, part.end, TILING.COLUMNS):
            values = tiles.load(values_ptr, values_strides, part, first, TILING) * sign
            active = _are_active(tiles.load_scores(source, part, first, TILING)[0], pivot, weight, unit)
            counts += tiles.lane_sums(ones_at(active), TILING)
            totals += tiles.lane_sums(tl.where(active, values, 0.0), TILING).to(tl.float64)
        own = sums_ptr + 2 * tl.program_id(0).to(tl.int64)
        tl.store(own, tl.sum(counts.to(tl.float64)))
        tl.store(own + 1, tl.sum(totals))
    else:
        segments = tl.arange(0, SEGMENTS)
        sums, exist = sums_ptr + 2 * (part.first_row * extent.segments + segments), segments < extent.segments
        mean = (tl.sum(tl.load(sums + 1, exist, 0)) / tl.sum(tl.load(sums, exist, 0))).to(TILING.FLOAT)
        for first in range(part.start, part.end, TILING.COLUMNS):
            scores, kept = tiles.load_scores(source, part, first, TILING)
            values = tiles.load(values_ptr, values_strides, part, first, TILING) * sign
            active = _are_active(scores, pivot, weight, unit)
            result = tl.where(active, search.in_units(values, mean, unit), tl.where(kept, inactive, 0.0))
            tiles.store(out_ptr, out_strides, result, part, first, TILING)
