"""Mutual information in Triton. The ranges stay on the device from one launch to the next."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane, own_tile, widened
from gradops._core.layout import Layout, cdiv, layout_of, next_power_of_two, plan
from gradops._core.rows import rows_along, tile_shape
from gradops.ops.histogram import gpu
from gradops.ops.histogram.gpu import extremes, tables
from gradops.ops.histogram.gpu.extremes import joined_extremes
from gradops.ops.histogram.gpu.nodes import halved
from gradops.ops.histogram.gpu.source import for_each_row, load_tile
from gradops.ops.histogram.information import reference
from gradops.ops.histogram.values import Values

TILE = 2048
TABLE_TILE = 1024
LEAST_COUNT, EMPTY_COUNT = tl.constexpr(reference.LEAST_COUNT), tl.constexpr(reference.EMPTY_COUNT)


def own_ends(x: Tensor, mask: Tensor | None, given: Tensor | None, moving: int, out: Tensor) -> None:
    partial = extremes.partial_extremes(x, mask)
    _plan_ends(len(partial), partial.shape[-1], moving)(out, partial, for_each_row(given, x))


def fitted_histogram(
    x: Tensor, y: Tensor, mask: Tensor | None, ends: Tensor, y_ends: Tensor, *others: Any
) -> None:
    *_, bins, y_bins, window, out = others
    gpu.count(Values(x, mask=mask, window=window, ends=ends, y=y, y_ends=y_ends), (bins, y_bins), out)


def fitted_pull(
    x: Tensor, y: Tensor, mask: Tensor | None, ends: Tensor, y_ends: Tensor, *others: Any
) -> None:
    moving, _, table, window, by_x, by_ends = others
    own = for_each_row(ends, x)
    sums = tables.pull_on_x(
        Values(x, mask=mask, window=window, ends=own, order=1, y=y, y_ends=y_ends), table, by_x
    )
    if moving:
        _plan_sharing(layout_of(x), layout_of(mask), moving)(by_x, x, mask, own, sums)
    by_ends.view(-1, 2).copy_(sums[:, :2])


def information(
    counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, wide: bool, out: Tensor
) -> None:
    _of_each_table(out, counts, ends, y_ends, normalized, None)


def information_gradient(
    counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, grad: Tensor, out: Tensor
) -> None:
    _of_each_table(out, counts, ends, y_ends, normalized, grad.contiguous())


def _of_each_table(
    out: Tensor, counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, grad: Tensor | None
) -> None:
    rows = counts[..., 0]
    launch = _plan_entropies(counts.shape, normalized)
    launch(out, counts.contiguous(), for_each_row(ends, rows), for_each_row(y_ends, rows), grad)


@plan
def _plan_ends(row_count: int, parts: int, moving: int) -> Launch:
    return Launch(_choose_ends, row_count, parts=parts, MOVING=moving, MOST_PARTS=extremes.MOST_PARTS)


@plan
def _plan_sharing(x: Layout, mask: Layout | None, moving: int) -> Launch:
    row_count, length, sizes, strides = layout = rows_along(x[0], -1, x, None, None, mask)
    rows, columns = tile_shape(TILE, layout)
    return Launch(
        _share_out,
        cdiv(row_count, rows) * cdiv(length, columns),
        row_count=row_count,
        length=length,
        sizes=sizes,
        strides=strides,
        MOVING=moving,
        ROWS=rows,
        COLUMNS=columns,
    )


@plan
def _plan_entropies(shape: tuple[int, ...], normalized: bool) -> Launch:
    columns = next_power_of_two(shape[-1])
    rows = min(max(TABLE_TILE // columns, 1), next_power_of_two(shape[-2]))
    return Launch(
        _entropies,
        math.prod(shape[:-2]),
        bins=tuple(shape[-2:]),
        NORMALIZED=normalized,
        ROWS=rows,
        COLUMNS=columns,
        num_warps=8,
    )


@triton.jit(do_not_specialize=["parts"])
def _choose_ends(
    ends_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    given_ptr: tl.tensor,
    parts: tl.int32,
    MOVING: tl.constexpr,
    MOST_PARTS: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    least, most = joined_extremes(partial_ptr, row, parts, MOST_PARTS)
    first = least * 0.5 if MOVING & 1 else tl.load(given_ptr + 2 * row)
    last = most * 0.5 if MOVING & 2 else tl.load(given_ptr + 2 * row + 1)
    tl.store(ends_ptr + 2 * row, tl.where(first >= last, math.inf, first))
    tl.store(ends_ptr + 2 * row + 1, tl.where(first >= last, -math.inf, last))


@triton.jit
def _share_out(
    by_x_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int64,
    sizes: tl.tuple,
    strides: tl.tuple,
    MOVING: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Adds each moving end's gradient to those of the values on it, in equal shares."""
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    x, _y, _weight, kept = load_tile(
        ((x_ptr, None, None, mask_ptr), rows, columns, sizes, strides), 0, inside
    )
    own, shares = tl.minimum(rows, row_count - 1)[:, None], tl.zeros_like(x)
    for end in tl.static_range(2):
        if MOVING >> end & 1:
            share = tl.load(sums_ptr + 4 * own + end) / (2 * tl.load(sums_ptr + 4 * own + 2 + end))
            shares = tl.where(
                kept & (halved(x) == tl.load(ends_ptr + 2 * own + end)), share.to(x.dtype), shares
            )
    # A test of the whole tile leaves the loads and stores in vectors.
    is_touched = any_lane(shares != 0)
    if is_touched:
        own_ptr = by_x_ptr + rows[:, None] * length + columns[None, :]
        tl.store(own_ptr, widened(tl.load(own_ptr, inside)) + shares, inside)


@triton.jit
def _entropies(
    out_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    bins: tl.tuple,
    NORMALIZED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Stores one table's result or, given that result's gradient, the table's."""
    item = tl.program_id(0).to(tl.int64)
    counts_ptr += item * bins[0] * bins[1]
    columns = tl.zeros((1, COLUMNS), tl.float64)
    for start in range(0, bins[0], ROWS):
        offsets, inside = _rows_of_table(start, bins, ROWS, COLUMNS)
        columns += tl.sum(tl.load(counts_ptr + offsets, inside, 0), 0, keep_dims=True)
    total = _filled(tl.sum(columns))
    margins = tl.log(_filled(columns) / total), total

    mutual = tl.full((), 0, tl.float64)
    entropy = mutual
    for start in range(0, bins[0], ROWS):
        offsets, inside = _rows_of_table(start, bins, ROWS, COLUMNS)
        counts = tl.load(counts_ptr + offsets, inside, 0)
        pointwise, surprise = _logarithms(counts, margins)
        mutual += tl.sum(counts * pointwise)
        if NORMALIZED:
            entropy += tl.sum(counts * surprise)
    both_vary = (tl.load(ends_ptr + 2 * item) != math.inf) & (tl.load(y_ends_ptr + 2 * item) != math.inf)
    mutual, entropy = mutual / total * both_vary.to(tl.float64), tl.where(entropy > 0, entropy / total, 1)

    if grad_ptr is None:
        mutual = tl.where(mutual <= 0, 0, mutual)
        tl.store(out_ptr + item, 1 + mutual / entropy if NORMALIZED else mutual)
    else:
        factor = tl.load(grad_ptr + item) * both_vary.to(tl.float64) / total
        for start in range(0, bins[0], ROWS):
            offsets, inside = _rows_of_table(start, bins, ROWS, COLUMNS)
            pointwise, surprise = _logarithms(tl.load(counts_ptr + offsets, inside, 0), margins)
            slopes = (pointwise - mutual / entropy * surprise) / entropy if NORMALIZED else pointwise - mutual
            tl.store(out_ptr + item * bins[0] * bins[1] + offsets, slopes * factor, inside)


@triton.jit
def _rows_of_table(start: tl.tensor, bins: tl.tuple, ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tuple:
    rows, columns = start + tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    return rows * bins[1] + columns, (rows < bins[0]) & (columns < bins[1])


@triton.jit
def _filled(counts: tl.tensor) -> tl.tensor:
    return tl.where(counts < LEAST_COUNT, EMPTY_COUNT, counts)


@triton.jit
def _logarithms(counts: tl.tensor, margins: tl.tuple) -> tl.tuple:
    """For whole rows: each cell's mutual information, and its -log p."""
    log_columns, total = margins
    rows = _filled(tl.sum(counts, 1, keep_dims=True))
    return tl.log(_filled(counts) / rows) - log_columns, tl.log(total / _filled(counts))
