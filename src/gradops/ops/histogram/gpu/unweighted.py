"""Counting values that have no weights."""

import triton
import triton.language as tl

from gradops._core.gpu import round_down
from gradops._core.variants import are_few
from gradops.ops.histogram.gpu import counters
from gradops.ops.histogram.gpu.counters import (
    Counting,
    add_terms,
    add_values,
    as_share,
    clear,
    drain,
    open_counters,
    spoil,
    store_totals,
)
from gradops.ops.histogram.gpu.source import Problem, axes_of, has_nan, load_tile, taking_part, terms_of
from gradops.ops.histogram.gpu.spans import groups_and_lanes, own_span, plan_spans, turn_of


def plan_count(problem: Problem) -> Counting:
    # Few pairs leave many cells nearly empty, and mutual information takes their logarithms.
    is_sparse = problem.y is not None and are_few(problem.x[0][-1])
    bits = counters.PRECISE if problem.is_precise else counters.FINE if is_sparse else counters.ROUGH
    programs, chosen, totals, fixed = plan_spans(problem, bits)
    return Counting(_count, programs, chosen, **totals, **fixed)


@triton.jit
def _count(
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
    COLUMNS: tl.constexpr,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    part, first, rows, real, own_length = own_span(sheet[1], length, span, COUNTERS.GROUPS)
    source = (x_ptr, y_ptr, weight_ptr, mask_ptr), rows, part * span + tl.arange(0, COLUMNS), sizes, strides
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, sheet[1], bins)
    words, totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
    totals = count_span(words, totals, source, real, own_length, axes, WINDOW, COUNTERS)
    store_totals(planes_ptr, sheet, part, first, words, totals, COUNTERS)


@triton.jit
def count_span(
    words: tl.tuple,
    totals: tl.tensor,
    source: tl.tuple,
    real: tl.tensor,
    length: tl.tensor,
    axes: tl.tuple,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> tl.tensor:
    """The totals, with so many values of each real row."""
    COLUMNS: tl.constexpr = source[2].shape[0]
    for drained in range(tl.cdiv(length, COUNTERS.CAPACITY).to(tl.int32)):
        done = tl.cast(drained, tl.int64) * COUNTERS.CAPACITY
        remaining = tl.minimum(length - done, COUNTERS.CAPACITY).to(tl.int32)
        clear(words, COUNTERS)
        # Whole tiles load in vectors, whatever the length.
        whole = round_down(remaining, COLUMNS)
        for step in range(0, whole, COLUMNS):
            _count_tile(words, load_tile(source, done + step, real), axes, WINDOW, COUNTERS)
        if whole < remaining:
            inside = real & (tl.arange(0, COLUMNS) < remaining - whole)[None, :]
            _count_tile(words, load_tile(source, done + whole, inside), axes, WINDOW, COUNTERS)
        totals = drain(words, totals, COUNTERS)
    return totals


@triton.jit
def _count_tile(
    words: tl.tuple, tile: tl.tuple, axes: tl.tuple, WINDOW: tl.constexpr, COUNTERS: tl.constexpr
) -> None:
    x, ones, kept = tile[0], tile[2], taking_part(tile, axes, WINDOW)
    group, lane = groups_and_lanes(x)
    spoil(words, group, has_nan(tile, axes), COUNTERS)
    if WINDOW.CUBIC or WINDOW.JOINT or COUNTERS.LIMBS > 1:
        terms = terms_of(tile, as_share(ones, COUNTERS), axes, turn_of(lane, COUNTERS), WINDOW)
        add_terms(words, (group, lane, kept), terms, COUNTERS)
    else:
        add_values(words, (group, lane, kept), x, axes[0], COUNTERS)
