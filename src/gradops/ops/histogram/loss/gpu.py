"""The histogram loss on a fitted range, which stays on the device from one launch to the next."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, offset_of
from gradops._core.layout import Layout, cdiv, layout_of, plan, split_rows
from gradops._core.variants import are_few, hinted_if, unhinted
from gradops.ops.histogram import gpu
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.gpu import counters, extremes
from gradops.ops.histogram.gpu.counters import open_counters, store_totals
from gradops.ops.histogram.gpu.extremes import extremes_of, joined_extremes
from gradops.ops.histogram.gpu.nodes import axis_between, entries_at, halved, is_inside, place
from gradops.ops.histogram.gpu.overlap import loss_and_slopes
from gradops.ops.histogram.gpu.shared_memory import SharedLaunch
from gradops.ops.histogram.gpu.source import Window
from gradops.ops.histogram.gpu.unweighted import count_span
from gradops.ops.histogram.loss import fit as fitting
from gradops.ops.histogram.loss.curvature import fill_curvature
from gradops.ops.histogram.values import Values

TILE = 1024
# For a program that counts a whole side.
SIDE_TILE, SIDE_WARPS = 4096, 16
LARGEST_COSINE = tl.constexpr(fitting.LARGEST_COSINE)


def fitted_loss(
    positive: Tensor,
    negative: Tensor,
    bins: int,
    low: float,
    high: float,
    out: Tensor,
    fit: Tensor | None,
    slopes: Tensor | None,
) -> None:
    is_open = Range(low, high).is_open
    counts = out.new_empty((2, *out.shape, bins), dtype=torch.float64)
    if fit is None or slopes is None:
        fit, slopes = counts.new_empty((*out.shape, 4)), counts.new_empty((*out.shape, 2, bins - 1))
    if at_once := _plan_small(bins, is_open, positive.dtype, layout_of(positive), layout_of(negative)):
        at_once(counts, fit, positive, negative, low, high)
    else:
        partial = [
            extremes.partial_extremes(side, None) if is_open else None for side in (positive, negative)
        ]
        _plan_fit(out.numel(), positive.shape[-1], negative.shape[-1])(fit, *partial, low, high)
        for side, own in zip((positive, negative), counts, strict=True):
            gpu.count(Values(side, ends=fit[..., :2]), (bins, 1), own)
    loss_and_slopes(counts, out, slopes, sides_first=True)


def fitted_gradient(
    positive: Tensor,
    negative: Tensor,
    low: float,
    high: float,
    fit: Tensor,
    slopes: Tensor,
    grad: Tensor,
    by_positive: Tensor,
    by_negative: Tensor,
    squeeze: Tensor | None = None,
) -> None:
    launch, parts = _plan_gradient(slopes.shape[-1] + 1, layout_of(positive), layout_of(negative))
    sums = fit.new_empty(grad.numel(), 4, parts)
    operands = positive, negative, fit.contiguous(), slopes.contiguous(), grad.contiguous(), sums
    if Range(low, high).is_open:
        launch(*operands, None, None, None)
    launch(*operands, by_positive, by_negative, squeeze)


def fitted_curvature(*arguments: Any) -> None:
    fill_curvature(fitted_gradient, *arguments)


def _sides(positive: Layout, negative: Layout) -> tuple[int, dict[str, Any]]:
    """The number of rows, and the arguments that describe them."""
    sizes, *strides = split_rows(positive[0], -1, positive, negative)
    row_count, lengths = math.prod(sizes), (positive[0][-1], negative[0][-1])
    is_large = not are_few(row_count * max(lengths))
    fixed = {"lengths": hinted_if(is_large, lengths), "strides": hinted_if(is_large, tuple(strides))}
    return row_count, {**fixed, "sizes": unhinted(sizes)}


@plan
def _plan_small(
    bins: int, is_open: bool, dtype: torch.dtype, positive: Layout, negative: Layout
) -> Launch | None:
    """None unless one program can count each side, in shared memory."""
    row_count, fixed = _sides(positive, negative)
    bits = counters.PRECISE if dtype == torch.float64 else counters.ROUGH
    chosen = counters.choose(bins, bits, 1, SIDE_TILE, SIDE_TILE)
    if not (are_few(max(fixed["lengths"])) and chosen.SHARED):
        return None
    return SharedLaunch(
        _fit_and_count,
        2 * row_count,
        sheet=unhinted((1, 2 * row_count, bins)),
        **fixed,
        IS_OPEN=is_open,
        TILE=SIDE_TILE,
        WINDOW=Window(False, False, 0, 0),
        COUNTERS=chosen,
        num_warps=SIDE_WARPS,
    )


@plan
def _plan_fit(row_count: int, *lengths: int) -> Launch:
    parts = unhinted(tuple(map(extremes.parts_of, lengths)))
    return Launch(
        _fit_to_parts,
        row_count,
        positive_parts=parts[0],
        negative_parts=parts[1],
        MOST_PARTS=extremes.MOST_PARTS,
    )


@plan
def _plan_gradient(bins: int, positive: Layout, negative: Layout) -> tuple[Launch, int]:
    row_count, fixed = _sides(positive, negative)
    # The second launch reads what the programs of the first found as one tile.
    parts = min(cdiv(max(fixed["lengths"]), TILE), TILE)
    return Launch(_pull_on_values, row_count * parts, bins=bins, parts=parts, **fixed, TILE=TILE), parts


@triton.jit
def _fit_and_count(
    counts_ptr: tl.tensor,
    fit_ptr: tl.tensor,
    positive_ptr: tl.tensor,
    negative_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    sheet: tl.tuple,
    lengths: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    IS_OPEN: tl.constexpr,
    TILE: tl.constexpr,
    WINDOW: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """Each side's program finds the range of both."""
    histogram, row_count = tl.program_id(0).to(tl.int64), sheet[1] // 2
    rows, columns = block_range(histogram % row_count, 1), block_range(0, TILE)
    sources = (
        ((positive_ptr, None, None, None), rows, columns, sizes, (strides[0],)),
        ((negative_ptr, None, None, None), rows, columns, sizes, (strides[1],)),
    )
    least, most = low, high
    if IS_OPEN:
        least, most = extremes_of(sources[0], 0, lengths[0], TILE)
        others = extremes_of(sources[1], 0, lengths[1], TILE)
        least, most = tl.minimum(least, others[0]), tl.maximum(most, others[1])
    fit = _fit_of(least, most, low, high)
    if histogram < row_count:
        _store_fit(fit_ptr + 4 * histogram, fit)

    axis, real = axis_between(fit[0], fit[1], sheet[2]), tl.full((1, 1), True, tl.int1)
    words, totals = open_counters(counts_ptr, sheet, tl.full((), 0, tl.int32), histogram, COUNTERS)
    for side in tl.static_range(2):
        if histogram // row_count == side:
            length = tl.cast(lengths[side], tl.int64)
            totals = count_span(
                words, totals, sources[side], real, length, (axis, axis, False), WINDOW, COUNTERS
            )
    store_totals(counts_ptr, sheet, tl.full((), 0, tl.int32), histogram, words, totals, COUNTERS)


@triton.jit(do_not_specialize=["positive_parts", "negative_parts"])
def _fit_to_parts(
    fit_ptr: tl.tensor,
    positive_ptr: tl.tensor,
    negative_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    positive_parts: tl.int32,
    negative_parts: tl.int32,
    MOST_PARTS: tl.constexpr,
) -> None:
    """From each side's `partial_extremes`, or None if no end is open."""
    row, least, most = tl.program_id(0).to(tl.int64), low, high
    if positive_ptr is not None:
        least, most = joined_extremes(positive_ptr, row, positive_parts, MOST_PARTS)
        others = joined_extremes(negative_ptr, row, negative_parts, MOST_PARTS)
        least, most = tl.minimum(least, others[0]), tl.maximum(most, others[1])
    _store_fit(fit_ptr + 4 * row, _fit_of(least, most, low, high))


@triton.jit
def _fit_of(least: tl.tensor, most: tl.tensor, low: tl.tensor, high: tl.tensor) -> tl.tuple:
    """As `fit_range`."""
    limit = tl.full((), LARGEST_COSINE, tl.float64)
    open_low, open_high = low == -math.inf, high == math.inf
    is_own = (least < -limit) & open_low | (most > limit) & open_high | (low >= 1) | (high <= -1)
    first = tl.where(open_low, tl.where(is_own, least, -1), low) * 0.5
    last = tl.where(open_high, tl.where(is_own, most, 1), high) * 0.5
    is_flat, value = first >= last, tl.where(open_low, last, first)
    moves = is_own & (first < last)
    return (
        tl.where(is_flat & open_low, value - tl.abs(value), first),
        tl.where(is_flat & open_high, value + tl.abs(value), last),
        (moves & open_low).to(tl.float64),
        (moves & open_high).to(tl.float64),
    )


@triton.jit
def _store_fit(fit_ptr: tl.tensor, fit: tl.tuple) -> None:
    for number in tl.static_range(4):
        tl.store(fit_ptr + number, fit[number])


@triton.jit(do_not_specialize=["parts"])
def _pull_on_values(
    positive_ptr: tl.tensor,
    negative_ptr: tl.tensor,
    fit_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    by_positive_ptr: tl.tensor,
    by_negative_ptr: tl.tensor,
    squeeze_ptr: tl.tensor,
    bins: tl.int32,
    parts: tl.int32,
    lengths: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    """Launched twice. With no outputs, it sums the pull on each end and counts the values that set it.

    The second launch stores the gradients, in which those values share that pull.
    """
    row, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    sides = (
        _own_row(positive_ptr, row, sizes, strides[0]),
        _own_row(negative_ptr, row, sizes, strides[1]),
    )
    fit_ptr, sums_ptr, slopes_ptr = (
        fit_ptr + 4 * row,
        sums_ptr + 4 * parts * row,
        slopes_ptr + 2 * (bins - 1) * row,
    )
    first, last = tl.load(fit_ptr), tl.load(fit_ptr + 1)
    low_moves, high_moves = tl.load(fit_ptr + 2) != 0, tl.load(fit_ptr + 3) != 0
    axis = axis_between(first, last, bins)
    factor = tl.load(grad_ptr + row).to(tl.float64) / (last - first)

    if by_positive_ptr is None:
        if low_moves | high_moves:
            low_pulls, high_pulls = tl.zeros((TILE,), tl.float64), tl.zeros((TILE,), tl.float64)
            on_low, on_high = tl.zeros((TILE,), tl.int32), tl.zeros((TILE,), tl.int32)
            for side in tl.static_range(2):
                for start in range(part.to(tl.int64) * TILE, lengths[side], parts * TILE):
                    columns = start + block_range(0, TILE)
                    inside = columns < lengths[side]
                    x = tl.load(sides[side][0] + columns * sides[side][1], inside, 0)
                    slope, position = _slopes_at(x, inside, slopes_ptr + side * (bins - 1), axis)
                    low_pulls -= slope * (bins - 1 - position)
                    high_pulls -= slope * position
                    on_low += (inside & (halved(x) == first)).to(tl.int32)
                    on_high += (inside & (halved(x) == last)).to(tl.int32)
            sums = low_pulls, high_pulls, on_low.to(tl.float64), on_high.to(tl.float64)
            for number in tl.static_range(4):
                tl.store(sums_ptr + number * parts + part, tl.sum(sums[number]))
    else:
        squeeze = 0.0 if squeeze_ptr is None else tl.load(squeeze_ptr + row)
        low_share = _share_of_pull(sums_ptr, squeeze, parts, low_moves, bins, TILE)
        high_share = _share_of_pull(sums_ptr + parts, -squeeze, parts, high_moves, bins, TILE)
        outputs = by_positive_ptr, by_negative_ptr
        for side in tl.static_range(2):
            for start in range(part.to(tl.int64) * TILE, lengths[side], parts * TILE):
                columns = start + block_range(0, TILE)
                inside = columns < lengths[side]
                x = tl.load(sides[side][0] + columns * sides[side][1], inside, 0)
                slope, _ = _slopes_at(x, inside, slopes_ptr + side * (bins - 1), axis)
                slope += tl.where(halved(x) == first, low_share, tl.where(halved(x) == last, high_share, 0))
                pull = tl.where(x == x, slope * factor, math.nan)
                tl.store(outputs[side] + row * lengths[side] + columns, pull, inside)


@triton.jit
def _own_row(x_ptr: tl.tensor, row: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tuple:
    return x_ptr + offset_of(row, sizes, strides), strides[len(sizes)]


@triton.jit
def _slopes_at(x: tl.tensor, inside: tl.tensor, slopes_ptr: tl.tensor, axis: tl.tuple) -> tl.tuple:
    """The slope at each value, which is 0 outside the range, and the value's position."""
    node, _left, fraction = place(x, axis, tl.float64)
    return tl.where(inside & is_inside(x, axis), entries_at(slopes_ptr, node), 0), node + fraction


@triton.jit
def _share_of_pull(
    pulls_ptr: tl.tensor,
    extra: tl.tensor,
    parts: tl.int32,
    moves: tl.tensor,
    bins: tl.int32,
    TILE: tl.constexpr,
) -> tl.tensor:
    share = tl.full((), 0, tl.float64)
    if moves:
        part = tl.arange(0, TILE)
        pulls, numbers = (
            tl.load(pulls_ptr + part, part < parts, 0),
            tl.load(pulls_ptr + 2 * parts + part, part < parts, 0),
        )
        share = (tl.sum(pulls) / (bins - 1) + extra) / tl.sum(numbers)
    return share
