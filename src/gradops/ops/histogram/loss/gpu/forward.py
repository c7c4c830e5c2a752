"""The histogram loss on a fitted range, which stays on the device from one launch to the next."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import Layout, layout_of, plan
from gradops._core.variants import are_few, unhinted
from gradops.ops.histogram import gpu
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.gpu import counters, extremes
from gradops.ops.histogram.gpu.counters import open_counters, store_totals
from gradops.ops.histogram.gpu.extremes import extremes_of, joined_extremes
from gradops.ops.histogram.gpu.nodes import axis_between
from gradops.ops.histogram.gpu.overlap import loss_and_slopes
from gradops.ops.histogram.gpu.shared_memory import SharedLaunch
from gradops.ops.histogram.gpu.source import Window
from gradops.ops.histogram.gpu.unweighted import count_span
from gradops.ops.histogram.loss import fit as fitting
from gradops.ops.histogram.loss.gpu.sides import sides_of
from gradops.ops.histogram.values import Values

# For a program that counts a whole side.
TILE, WARPS = 4096, 16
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


@plan
def _plan_small(
    bins: int, is_open: bool, dtype: torch.dtype, positive: Layout, negative: Layout
) -> Launch | None:
    """None unless one program can count each side, in shared memory."""
    row_count, fixed = sides_of(positive, negative)
    bits = counters.PRECISE if dtype == torch.float64 else counters.ROUGH
    chosen = counters.choose(bins, bits, 1, TILE, TILE)
    if not (are_few(max(fixed["lengths"])) and chosen.SHARED):
        return None
    return SharedLaunch(
        _fit_and_count,
        2 * row_count,
        sheet=unhinted((1, 2 * row_count, bins)),
        **fixed,
        IS_OPEN=is_open,
        TILE=TILE,
        WINDOW=Window(False, False, 0, 0),
        COUNTERS=chosen,
        num_warps=WARPS,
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
