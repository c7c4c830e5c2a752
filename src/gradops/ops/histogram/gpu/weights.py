"""Counting weighted values. Fixed point has one scale, and would lose a light weight beside a heavy one.

Shared counters are drained often, so each drain takes one band of sizes, in units of its heaviest weight.
Global counters never are, so there each bin counts in units of its own heaviest share.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane, round_down, widened
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.histogram.gpu.counters import Counting, add_shares, clear, drain, open_counters, store_totals
from gradops.ops.histogram.gpu.nodes import shares_of
from gradops.ops.histogram.gpu.spans import groups_and_lanes, load_tile, own_span, plan_spans, span_pointers

# How many of the counters' 63 bits a band spans. The rest are the precision of its lightest weight.
BAND_BITS, FLOAT64_BAND_BITS = 32, 20
# The least unit whose inverse is finite.
LEAST_UNIT = tl.constexpr(2.0**-1022)


def count(x: Tensor, weight: Tensor, bins: int, low: float, scale: float, out: Tensor) -> None:
    find_peaks, counting = _plan(bins, x.dtype, layout_of(x), layout_of(weight))
    if find_peaks is None:
        counting(out, x, weight, low, scale)
        return
    peaks = out.new_full((*out.shape[:-1], bins + 1), LEAST_UNIT.value, dtype=torch.float64)
    find_peaks(peaks.view(torch.int64), x, weight, low, scale)
    counting(out, x, weight, peaks, low, scale)
    out *= peaks[..., :-1]


@plan
def _plan(bins: int, dtype: torch.dtype, x: Layout, weight: Layout) -> tuple[Launch | None, Counting]:
    programs, counters, totals, fixed = plan_spans(bins, True, x, weight)
    if counters.SHARED:
        band = FLOAT64_BAND_BITS if dtype == torch.float64 else BAND_BITS
        return None, Counting(_count_in_bands, programs, counters, **totals, **fixed, BAND=2.0**-band)
    return (
        Launch(
            _find_peaks, programs, row_count=totals["histograms"], bins=bins, ROWS=counters.GROUPS, **fixed
        ),
        Counting(_count_by_peaks, programs, counters, **totals, **fixed),
    )


@triton.jit
def _count_in_bands(
    planes_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    sheet: tl.tuple,
    length: tl.int64,
    span: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    BAND: tl.constexpr,
    COLUMNS: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """What the counters hold is counted once for each band that has a weight. Ordinary weights make one."""
    ROWS: tl.constexpr = COUNTERS.GROUPS
    _, row_count, bins = sheet
    part, first, rows, real, own_length = own_span(row_count, length, span, ROWS)
    x = span_pointers(x_ptr, rows, part * span, sizes, x_strides, COLUMNS)
    weight = span_pointers(weight_ptr, rows, part * span, sizes, weight_strides, COLUMNS)
    nodes = bins, low, scale

    counters, totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
    for drained in range(tl.cdiv(own_length, COUNTERS.CAPACITY).to(tl.int32)):
        done = tl.cast(drained, tl.int64) * COUNTERS.CAPACITY
        remaining = tl.minimum(own_length - done, COUNTERS.CAPACITY).to(tl.int32)
        whole = round_down(remaining, COLUMNS)
        in_tail = real & (tl.arange(0, COLUMNS) < remaining - whole)[None, :]
        ceiling = widened(tl.zeros((ROWS, 1), weight_ptr.dtype.element_ty)) + math.inf
        pending = remaining > 0
        while pending:
            heaviest = tl.zeros((ROWS, COLUMNS), ceiling.dtype)
            extremes = heaviest, heaviest + math.inf
            for step in tl.range(0, whole, COLUMNS, loop_unroll_factor=4):
                extremes = _weigh(load_tile(weight, done + step, real), ceiling, extremes)
            if whole < remaining:
                extremes = _weigh(load_tile(weight, done + whole, in_tail), ceiling, extremes)
            peak = tl.max(extremes[0], 1, keep_dims=True)
            floor, unit = peak * BAND, tl.maximum(peak.to(tl.float64), tl.full((), LEAST_UNIT, tl.float64))
            pending = any_lane(tl.min(extremes[1], 1, keep_dims=True) < floor)

            band = floor, ceiling, 1 / unit
            clear(counters, COUNTERS)
            for step in range(0, whole, COLUMNS):
                _count_band(counters, x, weight, done + step, real, band, nodes, COUNTERS)
            if whole < remaining:
                _count_band(counters, x, weight, done + whole, in_tail, band, nodes, COUNTERS)
            totals += drain(counters, tl.zeros_like(totals), COUNTERS) * unit
            ceiling = floor
    store_totals(planes_ptr, sheet, part, first, totals, COUNTERS)


@triton.jit
def _weigh(weights: tl.tensor, ceiling: tl.tensor, extremes: tl.tuple) -> tl.tuple:
    """For each cell so far: the heaviest weight below the ceiling, and the lightest that is not 0."""
    heaviest, lightest = extremes
    size = tl.abs(widened(weights))
    return (
        tl.where((size < ceiling) & (size > heaviest), size, heaviest),
        tl.where((size > 0) & (size < lightest), size, lightest),
    )


@triton.jit
def _count_band(
    counters: tl.tensor,
    x: tl.tuple,
    weight: tl.tuple,
    start: tl.tensor,
    inside: tl.tensor,
    band: tl.tuple,
    nodes: tl.tuple,
    COUNTERS: tl.constexpr,
) -> None:
    floor, ceiling, inverse_unit = band
    values, weights = _load_pairs(x, weight, start, inside)
    mass = tl.where((tl.abs(weights) >= floor) & (tl.abs(weights) < ceiling), weights, 0)
    node, shares = shares_of(values, mass.to(tl.float64) * inverse_unit, nodes)
    group, lane = groups_and_lanes(values)
    add_shares(counters, group, lane, node, shares, inside, nodes[0], COUNTERS)


@triton.jit
def _load_pairs(x: tl.tuple, weight: tl.tuple, start: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """A tile's values and weights. A weight that is not finite makes its value NaN."""
    values, weights = widened(load_tile(x, start, inside)), widened(load_tile(weight, start, inside))
    return tl.where(tl.abs(weights) < math.inf, values, math.nan), weights


@triton.jit
def _find_peaks(
    peak_bits_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    row_count: tl.int32,
    bins: tl.int32,
    length: tl.int64,
    span: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """The size of each counter's heaviest share. Positive floats have the order of their bits."""
    part, _, rows, real, own_length = own_span(row_count, length, span, ROWS)
    x = span_pointers(x_ptr, rows, part * span, sizes, x_strides, COLUMNS)
    weight = span_pointers(weight_ptr, rows, part * span, sizes, weight_strides, COLUMNS)
    for start in range(0, own_length, COLUMNS):
        inside = real & (tl.arange(0, COLUMNS) < own_length - start)[None, :]
        values, weights = _load_pairs(x, weight, start, inside)
        node, shares = shares_of(values, weights.to(tl.float64), (bins, low, scale))
        for side in tl.static_range(2):
            own_ptr = peak_bits_ptr + rows[:, None] * (bins + 1) + node + side
            bits = tl.abs(shares[side]).to(tl.int64, bitcast=True)
            # Peaks only grow, so a stale one costs an atomic and no more. Most shares need none.
            seen = tl.load(own_ptr, inside, 0, cache_modifier=".cg")
            tl.atomic_max(own_ptr, bits, inside & (bits > seen), sem="relaxed")


@triton.jit
def _count_by_peaks(
    planes_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    sheet: tl.tuple,
    length: tl.int64,
    span: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    COLUMNS: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    _, row_count, bins = sheet
    part, first, rows, real, own_length = own_span(row_count, length, span, COUNTERS.GROUPS)
    x = span_pointers(x_ptr, rows, part * span, sizes, x_strides, COLUMNS)
    weight = span_pointers(weight_ptr, rows, part * span, sizes, weight_strides, COLUMNS)
    counters, _totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
    for start in range(0, own_length, COLUMNS):
        inside = real & (tl.arange(0, COLUMNS) < own_length - start)[None, :]
        values, weights = _load_pairs(x, weight, start, inside)
        node, shares = shares_of(values, weights.to(tl.float64), (bins, low, scale))
        left_ptr = peaks_ptr + rows[:, None] * (bins + 1) + node
        scaled = shares[0] / tl.load(left_ptr, inside, 1), shares[1] / tl.load(left_ptr + 1, inside, 1)
        group, lane = groups_and_lanes(values)
        add_shares(counters, group, lane, node, scaled, inside, bins, COUNTERS)
