"""Counting rows of values, and its adjoint."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, own_tile, round_down, tile_offsets
from gradops._core.layout import Layout, cdiv, contiguous, layout_of, plan
from gradops._core.rows import rows_along, tile_shape
from gradops.ops.histogram.gpu.counters import Counting, add_values, clear, drain, open_counters, store_totals
from gradops.ops.histogram.gpu.nodes import fitted_nodes, halved, place
from gradops.ops.histogram.gpu.spans import groups_and_lanes, load_tile, own_span, plan_spans, span_pointers
from gradops.ops.histogram.spacing import nodes_a_unit

INTERPOLATION_TILE = 2048


def count(x: Tensor, bins: int, low: float, scale: float, out: Tensor) -> None:
    _plan_count(bins, x.dtype == torch.float64, layout_of(x))(out, x, None, low, scale)


def count_fitted(x: Tensor, fit: Tensor, out: Tensor) -> None:
    _plan_count(out.shape[-1], x.dtype == torch.float64, layout_of(x))(out, x, fit, 0.0, 0.0)


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool, out: Tensor) -> None:
    bins = table.shape[-1]
    _plan_interpolate(bins, slope, layout_of(x))(
        x, table.contiguous(), out, low, high, nodes_a_unit(bins, low, high, slope)
    )


@plan
def _plan_count(bins: int, precise: bool, x: Layout) -> Counting:
    programs, counters, totals, fixed = plan_spans(bins, precise, x, None)
    return Counting(_count, programs, counters, **totals, **fixed)


@plan
def _plan_interpolate(bins: int, slope: bool, x: Layout) -> Launch:
    problem = rows_along(x[0], -1, x, contiguous(x[0]))
    row_count, length, sizes, (x_strides, out_strides) = problem
    rows, columns = tile_shape(INTERPOLATION_TILE, problem)
    return Launch(
        _interpolate,
        cdiv(row_count, rows) * cdiv(length, columns),
        row_count=row_count,
        length=length,
        bins=bins,
        sizes=sizes,
        x_strides=x_strides,
        out_strides=out_strides,
        SLOPE=slope,
        ROWS=rows,
        COLUMNS=columns,
    )


@triton.jit
def _count(
    planes_ptr: tl.tensor,
    x_ptr: tl.tensor,
    fit_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    sheet: tl.tuple,
    length: tl.int64,
    span: tl.int64,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    COLUMNS: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """A fit for each row, if there is one, takes the place of `low` and `scale`."""
    FITTED: tl.constexpr = fit_ptr is not None
    _, row_count, bins = sheet
    part, first, rows, real, own_length = own_span(row_count, length, span, COUNTERS.GROUPS)
    x = span_pointers(x_ptr, rows, part * span, sizes, x_strides, COLUMNS)
    if FITTED:
        nodes = fitted_nodes(fit_ptr + 4 * tl.minimum(rows, row_count - 1)[:, None], bins)
    else:
        nodes = bins, low, scale

    counters, totals = open_counters(planes_ptr, sheet, part, first, COUNTERS)
    for drained in range(tl.cdiv(own_length, COUNTERS.CAPACITY).to(tl.int32)):
        done = tl.cast(drained, tl.int64) * COUNTERS.CAPACITY
        remaining = tl.minimum(own_length - done, COUNTERS.CAPACITY).to(tl.int32)
        clear(counters, COUNTERS)
        # Whole tiles load in vectors, whatever the length.
        whole = round_down(remaining, COLUMNS)
        for step in range(0, whole, COLUMNS):
            _count_tile(counters, x, done + step, real, nodes, FITTED, COUNTERS)
        if whole < remaining:
            inside = real & (tl.arange(0, COLUMNS) < remaining - whole)[None, :]
            _count_tile(counters, x, done + whole, inside, nodes, FITTED, COUNTERS)
        totals = drain(counters, totals, COUNTERS)
    store_totals(planes_ptr, sheet, part, first, totals, COUNTERS)


@triton.jit
def _count_tile(
    counters: tl.tensor,
    x: tl.tuple,
    start: tl.tensor,
    inside: tl.tensor,
    nodes: tl.tuple,
    FITTED: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    values = load_tile(x, start, inside)
    group, lane = groups_and_lanes(values)
    add_values(counters, group, lane, halved(values) if FITTED else values, inside, nodes, COUNTERS)


@triton.jit
def _interpolate(
    x_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    scale: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    bins: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    out_strides: tl.tuple,
    SLOPE: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = table_ptr.dtype.element_ty
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    x = tl.load(x_ptr + tile_offsets(rows, columns, sizes, x_strides), inside, 0).to(tl.float64)
    node, fraction = place(x, bins, low, scale)
    left_ptr = table_ptr + rows[:, None] * bins + node
    left = tl.load(left_ptr, inside, 0)
    rise = tl.load(left_ptr + 1, inside, 0) - left
    if SLOPE:
        in_range = (x >= tl.full((), low, tl.float64)) & (x <= tl.full((), high, tl.float64))
        result = tl.where(in_range, rise * tl.full((), scale, FLOAT), 0)
    else:
        result = left + fraction.to(FLOAT) * rise
    tl.store(
        out_ptr + tile_offsets(rows, columns, sizes, out_strides), tl.where(x == x, result, math.nan), inside
    )
