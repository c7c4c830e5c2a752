"""The soft histogram in Triton, with no float atomics, so that the bits never vary.

With few bins or few values, every thread keeps a sum for each bin in registers.
Otherwise each value adds its two shares to fixed-point counters, since integer sums ignore order.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops.kit.gpu import (
    Launch,
    arithmetic_type,
    blocks_of,
    offset_of,
    own_tile,
    plan,
    power_of_two,
    tile_offsets,
    tile_shape,
)
from gradops.kit.layout import Layout, contiguous, layout_of, split_rows

TILE = 1024
REGISTER_BINS = 16
# Up to this many values times bins, visiting every bin is cheaper than the counters' extra launches.
DENSE_WORK = 1 << 24
# The most values that one program sums in registers, which also bounds the rounding error.
PIECE = 32_768
# Copies of the counters keep atomics apart; together they stay in the L2 cache.
COUNTER_BUDGET = 1 << 20


def histogram(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, out: Tensor) -> None:
    scale = (bins - 1) / (high - low)
    if bins > REGISTER_BINS and x.numel() * bins > DENSE_WORK:
        _histogram_by_counters(x, weight, bins, low, scale, out)
        return
    launch, pieces = _plan_registers(x.dtype, bins, layout_of(x), layout_of(weight))
    if pieces == 1:
        launch(x, weight, out, low, scale)
        return
    partial = out.new_empty((*x.shape[:-1], pieces, bins))
    launch(x, weight, partial, low, scale)
    torch.sum(partial, -2, out=out)


def _histogram_by_counters(
    x: Tensor, weight: Tensor | None, bins: int, low: float, scale: float, out: Tensor
) -> None:
    launch, copies, limbs, unit = _plan_counters(x.dtype, bins, layout_of(x), layout_of(weight))
    peak = None
    if weight is not None:
        peak = torch.linalg.vector_norm(weight, math.inf, -1).double().clamp(min=1e-300)
        peak = peak.expand(x.shape[:-1]).contiguous()
    # The counter past the last bin counts what spoils the row.
    counters = x.new_zeros((*x.shape[:-1], copies, limbs, bins + 1), dtype=torch.int64)
    launch(x, weight, peak, counters, low, scale, unit)
    sums = counters.sum(-3).double()
    counts = sums[..., -1, :bins] / unit
    for limb in reversed(range(limbs - 1)):
        counts = (counts + sums[..., limb, :bins]) / unit
    if peak is not None:
        counts *= peak[..., None]
    out.copy_(counts.masked_fill_(sums[..., 0, bins:] != 0, math.nan))


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool, out: Tensor) -> None:
    bins = table.shape[-1]
    _plan_interpolate(bins, slope, layout_of(x))(
        x, table.contiguous(), out, low, high, (bins - 1) / (high - low)
    )


@plan
def _plan_registers(dtype: torch.dtype, bins: int, x: Layout, weight: Layout | None) -> tuple[Launch, int]:
    sizes, x_strides, weight_strides = split_rows(x[0], -1, x, weight)
    length = x[0][-1]
    group = min(bins, REGISTER_BINS)
    groups, pieces = blocks_of(group, bins), max(blocks_of(PIECE, length), 1)
    launch = Launch(
        _sum_in_registers,
        math.prod(sizes) * pieces * groups,
        length=length,
        bins=bins,
        pieces=pieces,
        sizes=sizes,
        x_strides=x_strides,
        weight_strides=weight_strides,
        PIECE=PIECE,
        COLUMNS=min(TILE // 2, max(power_of_two(length), 128)),
        GROUP=group,
        FLOAT=arithmetic_type(dtype),
        num_warps=4,
    )
    return launch, pieces


@plan
def _plan_counters(
    dtype: torch.dtype, bins: int, x: Layout, weight: Layout | None
) -> tuple[Launch, int, int, float]:
    sizes, x_strides, weight_strides = split_rows(x[0], -1, x, weight)
    row_count, length = math.prod(sizes), x[0][-1]
    rows, columns = tile_shape(TILE, row_count, length, x_strides)
    tiles = blocks_of(columns, length)
    copies = max(min(tiles, COUNTER_BUDGET // (row_count * bins)), 1)
    # A share is at most 1, so a whole row of them in these units fits a counter.
    unit = 2.0 ** (62 - length.bit_length())
    limbs = 2 if weight is not None or dtype == torch.float64 else 1
    launch = Launch(
        _add_to_counters,
        blocks_of(rows, row_count) * tiles,
        row_count=row_count,
        length=length,
        bins=bins,
        copies=copies,
        sizes=sizes,
        x_strides=x_strides,
        weight_strides=weight_strides,
        ROWS=rows,
        COLUMNS=columns,
        LIMBS=limbs,
    )
    return launch, copies, limbs, unit


@plan
def _plan_interpolate(bins: int, slope: bool, x: Layout) -> Launch:
    sizes, x_strides, out_strides = split_rows(x[0], -1, x, contiguous(x[0]))
    row_count, length = math.prod(sizes), x[0][-1]
    rows, columns = tile_shape(TILE, row_count, length, x_strides)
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
def _position(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tensor:
    """Where x lies, counted in nodes and clamped, with NaN at 0. float32 would lose the fraction."""
    position = (x.to(tl.float64) - tl.full((), low, tl.float64)) * tl.full((), scale, tl.float64)
    return tl.where(position > 0, tl.minimum(position, bins - 1), 0)


@triton.jit
def _place(x: tl.tensor, bins: tl.int32, low: tl.float64, scale: tl.float64) -> tl.tuple:
    """Each value's left node, and how far it lies towards the right one."""
    position = _position(x, bins, low, scale)
    node = tl.minimum(position.to(tl.int32), bins - 2)
    return node, position - node


@triton.jit
def _sum_in_registers(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    length: tl.int64,
    bins: tl.int32,
    pieces: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    PIECE: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """One program sums one piece of one row, for one group of bins."""
    groups = tl.cdiv(bins, GROUP)
    task = tl.program_id(0).to(tl.int64) // groups
    first_bin = tl.program_id(0) % groups * GROUP
    row, start = task // pieces, task % pieces * PIECE
    x_ptr += offset_of(row, sizes, x_strides)
    sums: tl.tuple = ()
    for _ in tl.static_range(GROUP):
        sums += (tl.zeros((COLUMNS,), FLOAT),)
    for step in range(0, tl.minimum(length - start, PIECE).to(tl.int32), COLUMNS):
        columns = start + step + tl.arange(0, COLUMNS)
        inside = columns < length
        x = tl.load(x_ptr + columns * x_strides[len(sizes)], inside, 0).to(FLOAT)
        mass = inside.to(FLOAT)
        if weight_ptr is not None:
            weight_offsets = offset_of(row, sizes, weight_strides) + columns * weight_strides[len(sizes)]
            mass = tl.load(weight_ptr + weight_offsets, inside, 0).to(FLOAT)
        mass = tl.where((x == x) & (tl.abs(mass) < math.inf), mass, math.nan)
        position = (_position(x, bins, low, scale) - first_bin).to(FLOAT)
        updated: tl.tuple = ()
        for node in tl.static_range(GROUP):
            updated += (sums[node] + mass * tl.maximum(1 - tl.abs(position - node), 0),)
        sums = updated
    for node in tl.static_range(GROUP):
        tl.store(partial_ptr + task * bins + first_bin + node, tl.sum(sums[node]), first_bin + node < bins)


@triton.jit
def _add_to_counters(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    peak_ptr: tl.tensor,
    counters_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    unit: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    bins: tl.int32,
    copies: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    LIMBS: tl.constexpr,
) -> None:
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    x = tl.load(x_ptr + tile_offsets(rows, columns, sizes, x_strides), inside, 0).to(tl.float64)
    mass = tl.full((ROWS, COLUMNS), 1, tl.float64)
    if weight_ptr is not None:
        mass = tl.load(weight_ptr + tile_offsets(rows, columns, sizes, weight_strides), inside, 0).to(
            tl.float64
        )
        mass /= tl.load(peak_ptr + rows, rows < row_count, 1)[:, None]
    valid = (x == x) & (mass == mass)
    node, fraction = _place(x, bins, low, scale)
    counters_ptr += (rows[:, None] * copies + tl.program_id(0) % copies) * LIMBS * (bins + 1)
    tl.atomic_add(counters_ptr + bins + tl.zeros_like(node), 1, inside & ~valid, sem="relaxed")
    for side in tl.static_range(2):
        share = tl.where(valid, mass * (fraction if side else 1 - fraction), 0)
        # Each further limb holds what the one before it rounded off.
        for limb in tl.static_range(LIMBS):
            share *= tl.full((), unit, tl.float64)
            whole = share.to(tl.int64)
            tl.atomic_add(counters_ptr + limb * (bins + 1) + node + side, whole, inside, sem="relaxed")
            share -= whole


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
    node, fraction = _place(x, bins, low, scale)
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
