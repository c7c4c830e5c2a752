"""Counting weighted values. Fixed point has one scale, and would lose a light weight beside a heavy one.

Shared counters are drained often, so each drain takes one band of sizes, in units of its heaviest weight.
Global counters never are, so there each cell counts in units of its own heaviest share.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane, round_down, widened
from gradops.ops.histogram.gpu import counters
from gradops.ops.histogram.gpu.counters import (
    Counting,
    add_terms,
    as_share,
    clear,
    drain,
    open_counters,
    spoil,
    store_totals,
)
from gradops.ops.histogram.gpu.nodes import entries_at
from gradops.ops.histogram.gpu.source import (
    Problem,
    axes_of,
    load_tile,
    load_weights,
    spoiling,
    taking_part,
    terms_of,
)
from gradops.ops.histogram.gpu.spans import groups_and_lanes, own_span, plan_spans, turn_of

# How many of the counters' bits a band spans. The rest are the precision of its lightest weight.
BAND_BITS, NARROW_BAND_BITS = 32, 20
# The least unit whose inverse is finite.
LEAST_UNIT = tl.constexpr(2.0**-1022)


def plan_count(problem: Problem) -> Callable[..., None]:
    # The weights of a derivative are a direction, of which float32's own digits are enough.
    is_direction = any(problem.orders) and problem.dtype != torch.float64
    programs, chosen, totals, fixed = plan_spans(problem, counters.FINE if is_direction else counters.PRECISE)
    if chosen.SHARED:
        band = NARROW_BAND_BITS if is_direction or problem.dtype == torch.float64 else BAND_BITS
        # Second and third derivatives of a share are up to 3 in size.
        room = math.prod(4 if order > 1 else 1 for order in problem.orders)
        return Counting(_count_in_bands, programs, chosen, **totals, **fixed, BAND=2.0**-band, ROOM=room)
    find_peaks = Launch(_find_peaks, programs, row_count=totals["histograms"], ROWS=chosen.GROUPS, **fixed)
    return partial(_count_twice, find_peaks, Counting(_count_by_peaks, programs, chosen, **totals, **fixed))


def _count_twice(find_peaks: Launch, counting: Counting, out: Tensor, *operands: Any) -> None:
    peaks = torch.full_like(out, LEAST_UNIT.value, dtype=torch.float64)
    find_peaks(peaks.view(torch.int64), *operands)
    counting(out, peaks, *operands)
    out *= peaks


@triton.jit
def _count_in_bands(
    planes_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    sheet: tl.tuple,
    length: tl.int64,
    span: tl.int64,
    bins: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    BAND: tl.constexpr,
    ROOM: tl.constexpr,
    COLUMNS: tl.constexpr,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """What the counters hold is counted once for each band that has a weight. Ordinary weights make one."""
    ROWS: tl.constexpr = COUNTERS.GROUPS
    part, first, rows, real, own_length = own_span(sheet[1], length, span, ROWS)
    source = (x_ptr, y_ptr, weight_ptr, mask_ptr), rows, part * span + tl.arange(0, COLUMNS), sizes, strides
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, sheet[1], bins)

    words, totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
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
                extremes = _weigh(load_weights(source, done + step, real), ceiling, extremes)
            if whole < remaining:
                extremes = _weigh(load_weights(source, done + whole, in_tail), ceiling, extremes)
            peak = tl.max(extremes[0], 1, keep_dims=True)
            floor, unit = peak * BAND, tl.maximum(peak.to(tl.float64), tl.full((), LEAST_UNIT, tl.float64))
            pending = any_lane(tl.min(extremes[1], 1, keep_dims=True) < floor)

            band = floor, ceiling, 1 / unit / ROOM
            clear(words, COUNTERS)
            for step in range(0, whole, COLUMNS):
                _count_band(words, load_tile(source, done + step, real), band, axes, WINDOW, COUNTERS)
            if whole < remaining:
                _count_band(words, load_tile(source, done + whole, in_tail), band, axes, WINDOW, COUNTERS)
            totals += drain(words, tl.zeros_like(totals), COUNTERS) * ROOM * unit
            ceiling = floor
    store_totals(planes_ptr, sheet, part, first, words, totals, COUNTERS)


@triton.jit
def _weigh(weights: tl.tensor, ceiling: tl.tensor, extremes: tl.tuple) -> tl.tuple:
    """For each cell so far: the heaviest weight below the ceiling, and the lightest that is not 0."""
    heaviest, lightest = extremes
    size = tl.abs(weights)
    return (
        tl.where((size < ceiling) & (size > heaviest), size, heaviest),
        tl.where((size > 0) & (size < lightest), size, lightest),
    )


@triton.jit
def _count_band(
    words: tl.tuple,
    tile: tl.tuple,
    band: tl.tuple,
    axes: tl.tuple,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    floor, ceiling, inverse_unit = band
    weights = tile[2]
    group, lane = groups_and_lanes(weights)
    spoil(words, group, spoiling(tile, axes, WINDOW), COUNTERS)
    in_band = taking_part(tile, axes, WINDOW) & (tl.abs(weights) >= floor) & (tl.abs(weights) < ceiling)
    mass = as_share(weights.to(tl.float64) * inverse_unit, COUNTERS)
    add_terms(
        words, (group, lane, in_band), terms_of(tile, mass, axes, turn_of(lane, COUNTERS), WINDOW), COUNTERS
    )


@triton.jit
def _find_peaks(
    peak_bits_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    span: tl.int64,
    bins: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WINDOW: tl.constexpr,
) -> None:
    """The size of each cell's heaviest share. Positive floats have the order of their bits."""
    part, _, rows, real, own_length = own_span(row_count, length, span, ROWS)
    source = (x_ptr, y_ptr, weight_ptr, mask_ptr), rows, part * span + tl.arange(0, COLUMNS), sizes, strides
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, row_count, bins)
    peak_bits_ptr += rows[:, None] * bins[0] * bins[1]
    for start in range(0, own_length, COLUMNS):
        tile = load_tile(source, start, real & (tl.arange(0, COLUMNS) < own_length - start)[None, :])
        terms = terms_of(tile, tile[2].to(tl.float64), axes, None, WINDOW)
        counts = taking_part(tile, axes, WINDOW)
        for term in tl.static_range(len(terms)):
            cell, share = terms[term]
            bits = tl.abs(share).to(tl.int64, bitcast=True)
            # Peaks only grow, so a stale one costs an atomic and no more. Most shares need none.
            seen = tl.load(peak_bits_ptr + cell, counts, 0, cache_modifier=".cg")
            tl.atomic_max(peak_bits_ptr + cell, bits, counts & (bits > seen), sem="relaxed")


@triton.jit
def _count_by_peaks(
    planes_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    sheet: tl.tuple,
    length: tl.int64,
    span: tl.int64,
    bins: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    COLUMNS: tl.constexpr,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    part, first, rows, real, own_length = own_span(sheet[1], length, span, COUNTERS.GROUPS)
    source = (x_ptr, y_ptr, weight_ptr, mask_ptr), rows, part * span + tl.arange(0, COLUMNS), sizes, strides
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, sheet[1], bins)
    peaks_ptr += tl.minimum(rows, sheet[1] - 1)[:, None] * sheet[2]
    words, _totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
    for start in range(0, own_length, COLUMNS):
        tile = load_tile(source, start, real & (tl.arange(0, COLUMNS) < own_length - start)[None, :])
        group, lane = groups_and_lanes(tile[0])
        spoils = spoiling(tile, axes, WINDOW)
        spoil(words, group, spoils, COUNTERS)
        terms = terms_of(tile, tile[2].to(tl.float64), axes, None, WINDOW)
        counts = taking_part(tile, axes, WINDOW)
        for term in tl.static_range(len(terms)):
            cell, share = terms[term]
            scaled = share / entries_at(peaks_ptr, cell)
            add_terms(words, (group, lane, counts & ~spoils), ((cell, scaled),), COUNTERS)
