"""Counting rows of values, and its adjoint."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops.kit.arguments import unexpanded
from gradops.kit.gpu import Launch, block_range, own_tile, round_down, tile_offsets, tile_shape
from gradops.kit.layout import Layout, blocks_of, contiguous, layout_of, plan, power_of_two, split_rows
from gradops.ops.histogram.gpu import counters
from gradops.ops.histogram.gpu.counters import Counting, add_values, clear, drain, open_counters, store_totals
from gradops.ops.histogram.gpu.nodes import place
from gradops.ops.histogram.spacing import nodes_a_unit

COUNTING_TILE = 2048
VALUES_A_THREAD = 16
TOTALS_A_THREAD = 16
MOST_TOTALS = 2048
ENOUGH_PROGRAMS = 4096
SHORTEST_SPAN = 8192
INTERPOLATION_TILE = 2048


def count(
    x: Tensor, weight: Tensor | None, bins: int, low: float, scale: float, precise: bool, out: Tensor
) -> None:
    counting = _plan_count(bins, precise, layout_of(x), layout_of(weight))
    if weight is None:
        counting(out, x, None, None, low, scale)
        return
    peak = torch.linalg.vector_norm(unexpanded(weight), math.inf, -1, keepdim=True).double().clamp(min=1e-300)
    counting(out, x, weight, peak.expand(*x.shape[:-1], 1).contiguous(), low, scale)
    out *= peak


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool, out: Tensor) -> None:
    bins = table.shape[-1]
    _plan_interpolate(bins, slope, layout_of(x))(
        x, table.contiguous(), out, low, high, nodes_a_unit(bins, low, high, slope)
    )


@plan
def _plan_count(bins: int, precise: bool, x: Layout, weight: Layout | None) -> Counting:
    sizes, x_strides, weight_strides = split_rows(x[0], -1, x, weight)
    row_count, length = math.prod(sizes), x[0][-1]
    rows, columns = tile_shape(COUNTING_TILE, row_count, length, x_strides)
    if fitting := counters.SHARED_WORDS // power_of_two(counters.shared_words(bins, precise)):
        # Shrink the tile until its counters fit in shared memory.
        nodes = power_of_two(bins + 1)
        rows = min(rows, power_of_two(row_count), fitting, max(MOST_TOTALS // nodes, 1))
        # Every thread needs a cell of its own.
        columns = max(
            min(columns, fitting // rows * counters.SHARES_A_WORD), 32 // rows, nodes // TOTALS_A_THREAD
        )
    blocks = blocks_of(rows, row_count)
    # A span has to repay the writing of its histograms.
    span = max(
        length // blocks_of(blocks, ENOUGH_PROGRAMS), SHORTEST_SPAN // rows, 4 * bins if fitting else 1
    )
    span = blocks_of(columns, min(span, counters.Counters.CAPACITY)) * columns  # or a counter could overflow
    parts = max(blocks_of(span, length), 1)
    chosen = counters.choose(bins, precise, rows, columns, min(span, length))
    threads = max(rows * columns // VALUES_A_THREAD, rows * chosen.NODES // TOTALS_A_THREAD)
    return Counting(
        _count,
        blocks * parts,
        chosen,
        histograms=row_count,
        parts=parts,
        values=length,
        bins=bins,
        length=length,
        span=span,
        sizes=sizes,
        x_strides=x_strides,
        weight_strides=weight_strides,
        COLUMNS=columns,
        num_warps=max(threads // 32, 1),
    )


@plan
def _plan_interpolate(bins: int, slope: bool, x: Layout) -> Launch:
    sizes, x_strides, out_strides = split_rows(x[0], -1, x, contiguous(x[0]))
    row_count, length = math.prod(sizes), x[0][-1]
    rows, columns = tile_shape(INTERPOLATION_TILE, row_count, length, x_strides)
    return Launch(
        _interpolate,
        blocks_of(rows, row_count) * blocks_of(columns, length),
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
    weight_ptr: tl.tensor,
    peak_ptr: tl.tensor,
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
    """One program counts one span of a few rows. Weights are counted in units of their row's peak."""
    ROWS: tl.constexpr = COUNTERS.GROUPS
    _, row_count, bins = sheet
    blocks = tl.cdiv(row_count, ROWS)
    part, block = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64)
    rows, cells = block_range(block, ROWS), tl.arange(0, COLUMNS)
    real = (rows < row_count)[:, None]
    x = x_ptr + tile_offsets(rows, part * span + cells, sizes, x_strides), x_strides[len(sizes)]
    weight = None
    if weight_ptr is not None:
        weight_ptr += tile_offsets(rows, part * span + cells, sizes, weight_strides)
        weight = weight_ptr, weight_strides[len(sizes)], 1 / tl.load(peak_ptr + rows[:, None], real, 1)

    counters, totals = open_counters(planes_ptr, sheet, part, block * ROWS, COUNTERS)
    own_length = tl.minimum(span, length - part * span)
    for drained in range(tl.cdiv(own_length, COUNTERS.CAPACITY).to(tl.int32)):
        done = tl.cast(drained, tl.int64) * COUNTERS.CAPACITY
        remaining = tl.minimum(own_length - done, COUNTERS.CAPACITY).to(tl.int32)
        clear(counters, COUNTERS)
        # Whole tiles load in vectors, whatever the length.
        whole = round_down(remaining, COLUMNS)
        for step in range(0, whole, COLUMNS):
            _count_tile(counters, x, weight, done + step, real, (bins, low, scale), COUNTERS)
        if whole < remaining:
            inside = real & (cells < remaining - whole)[None, :]
            _count_tile(counters, x, weight, done + whole, inside, (bins, low, scale), COUNTERS)
        totals = drain(counters, totals, COUNTERS)
    store_totals(planes_ptr, sheet, part, block * ROWS, totals, COUNTERS)


@triton.jit
def _count_tile(
    counters: tl.tensor,
    x: tl.tuple,
    weight: tl.tuple,
    start: tl.tensor,
    inside: tl.tensor,
    nodes: tl.tuple,
    COUNTERS: tl.constexpr,
) -> None:
    """`x` and `weight` hold the pointers of the span's first tile."""
    x_ptr, x_stride = x
    values, mass = tl.load(x_ptr + start * x_stride, inside, 0), 1
    if weight is not None:
        weight_ptr, weight_stride, inverse_peak = weight
        mass = tl.load(weight_ptr + start * weight_stride, inside, 0).to(tl.float64) * inverse_peak
        # A weight that is not finite leaves all masses 0, which its peak then turns to NaN.
        mass = tl.where(mass == mass, mass, 0)
    group, cells = tl.arange(0, values.shape[0])[:, None], tl.arange(0, values.shape[1])[None, :]
    # A warp's lanes differ in this, whether each loads 1, 2, 4 or 8 neighbours.
    lane = cells ^ cells >> 5
    add_values(counters, group, lane, values, mass, inside, nodes, COUNTERS)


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
