"""The histogram loss on a fitted range, which stays on the device from one launch to the next."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, offset_of, widened
from gradops._core.layout import Layout, cdiv, layout_of, plan, split_rows
from gradops._core.variants import are_few, hinted_if, unhinted
from gradops.ops.histogram import fit as fitting
from gradops.ops.histogram import spacing
from gradops.ops.histogram.gpu import values
from gradops.ops.histogram.gpu.nodes import fitted_nodes, halved, place
from gradops.ops.histogram.gpu.overlap import loss_and_slopes

TILE = 1024
# The most programs that share a pair of rows. A later launch reads what each of them found as one tile.
MOST_PARTS = 1024
LARGEST_COSINE, NUDGE = tl.constexpr(fitting.LARGEST_COSINE), tl.constexpr(spacing.NUDGE)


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
    if fit is None:
        fit = out.new_empty((*out.shape, 4), dtype=torch.float64)
    _fit_range(positive, negative, low, high, fit)
    p, q = fit.new_empty((*out.shape, bins)), fit.new_empty((*out.shape, bins))
    values.count_fitted(positive, fit, p)
    values.count_fitted(negative, fit, q)
    loss_and_slopes(p, q, out, slopes)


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
) -> None:
    launch, parts = _plan_gradient(slopes.shape[-1] + 1, layout_of(positive), layout_of(negative))
    sums = fit.new_empty(grad.numel(), 4, parts)
    operands = positive, negative, fit.contiguous(), slopes.contiguous(), grad.contiguous(), sums
    launch(*operands, None, None)
    launch(*operands, by_positive, by_negative)


def _fit_range(positive: Tensor, negative: Tensor, low: float, high: float, fit: Tensor) -> None:
    launch, parts = _plan_fit(layout_of(positive), layout_of(negative))
    if parts == 1:
        launch(positive, negative, fit, None, low, high)
        return
    least, most = (fit.new_empty((*fit.shape[:-1], parts)) for _ in range(2))
    launch(positive, negative, least, most, low, high)
    _fit_range(least, most, low, high, fit)


def _sharing(positive: Layout, negative: Layout) -> tuple[int, int, dict[str, Any]]:
    """The number of programs, how many of them share a pair of rows, and the kernels' common arguments."""
    sizes, *strides = split_rows(positive[0], -1, positive, negative)
    row_count, lengths = math.prod(sizes), (positive[0][-1], negative[0][-1])
    parts, is_large = min(cdiv(max(lengths), TILE), MOST_PARTS), not are_few(row_count * max(lengths))
    shape = {"lengths": lengths, "positive_strides": strides[0], "negative_strides": strides[1]}
    fixed = {name: hinted_if(is_large, each) for name, each in shape.items()}
    return row_count * parts, parts, {**fixed, "sizes": unhinted(sizes), "parts": parts, "TILE": TILE}


@plan
def _plan_fit(positive: Layout, negative: Layout) -> tuple[Launch, int]:
    programs, parts, fixed = _sharing(positive, negative)
    return Launch(_find_range, programs, **fixed), parts


@plan
def _plan_gradient(bins: int, positive: Layout, negative: Layout) -> tuple[Launch, int]:
    programs, parts, fixed = _sharing(positive, negative)
    return Launch(_pull_on_values, programs, bins=bins, **fixed), parts


@triton.jit
def _own_row(x_ptr: tl.tensor, row: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tuple:
    return x_ptr + offset_of(row, sizes, strides), strides[len(sizes)]


@triton.jit(do_not_specialize=["parts"])
def _find_range(
    positive_ptr: tl.tensor,
    negative_ptr: tl.tensor,
    out_ptr: tl.tensor,
    most_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    parts: tl.int32,
    lengths: tl.tuple,
    sizes: tl.tuple,
    positive_strides: tl.tuple,
    negative_strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    """Stores the fit. Programs that share their rows store their least values instead, and their greatest."""
    row, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    sides = (
        _own_row(positive_ptr, row, sizes, positive_strides),
        _own_row(negative_ptr, row, sizes, negative_strides),
    )
    least = widened(tl.zeros((TILE,), positive_ptr.dtype.element_ty)) + math.inf
    most = -least
    for side in tl.static_range(2):
        for start in range(part.to(tl.int64) * TILE, lengths[side], parts * TILE):
            columns = start + block_range(0, TILE)
            inside = columns < lengths[side]
            x = widened(tl.load(sides[side][0] + columns * sides[side][1], inside, 0))
            counts = inside & (tl.abs(x) < math.inf)
            least, most = tl.where(counts & (x < least), x, least), tl.where(counts & (x > most), x, most)
    if most_ptr is None:
        _store_fit(out_ptr + 4 * row, tl.min(least).to(tl.float64), tl.max(most).to(tl.float64), low, high)
    else:
        tl.store(out_ptr + tl.program_id(0), tl.min(least))
        tl.store(most_ptr + tl.program_id(0), tl.max(most))


@triton.jit
def _store_fit(
    fit_ptr: tl.tensor, least: tl.tensor, most: tl.tensor, low: tl.tensor, high: tl.tensor
) -> None:
    """As `fit_range`."""
    limit = tl.full((), LARGEST_COSINE, tl.float64)
    open_low, open_high = low == -math.inf, high == math.inf
    is_own = (least < -limit) & open_low | (most > limit) & open_high | (low >= 1) | (high <= -1)
    first = tl.where(open_low, tl.where(is_own, least, -1), low) * 0.5
    last = tl.where(open_high, tl.where(is_own, most, 1), high) * 0.5
    is_flat, value = first >= last, tl.where(open_low, last, first)
    tl.store(fit_ptr, tl.where(is_flat & open_low, value - tl.abs(value), first))
    tl.store(fit_ptr + 1, tl.where(is_flat & open_high, value + tl.abs(value), last))
    moves = is_own & (first < last)
    tl.store(fit_ptr + 2, tl.where(moves & open_low, 1.0, 0.0))
    tl.store(fit_ptr + 3, tl.where(moves & open_high, 1.0, 0.0))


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
    bins: tl.int32,
    parts: tl.int32,
    lengths: tl.tuple,
    sizes: tl.tuple,
    positive_strides: tl.tuple,
    negative_strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    """Launched twice. With no outputs, it sums the pull on each end and counts the values that set it.

    The second launch stores the gradients, in which those values share that pull.
    """
    row, part = (tl.program_id(0) // parts).to(tl.int64), tl.program_id(0) % parts
    sides = (
        _own_row(positive_ptr, row, sizes, positive_strides),
        _own_row(negative_ptr, row, sizes, negative_strides),
    )
    fit_ptr, sums_ptr, slopes_ptr = (
        fit_ptr + 4 * row,
        sums_ptr + 4 * parts * row,
        slopes_ptr + 2 * (bins - 1) * row,
    )
    first, last = tl.load(fit_ptr), tl.load(fit_ptr + 1)
    low_moves, high_moves = tl.load(fit_ptr + 2) != 0, tl.load(fit_ptr + 3) != 0
    nodes = fitted_nodes(fit_ptr, bins)
    nudged = bins, first, nodes[2] * tl.full((), NUDGE, tl.float64)
    factor = tl.load(grad_ptr + row).to(tl.float64) / (last - first)

    if by_positive_ptr is None:
        if low_moves | high_moves:
            low_pulls, high_pulls = tl.zeros((TILE,), tl.float64), tl.zeros((TILE,), tl.float64)
            on_low, on_high = tl.zeros((TILE,), tl.int32), tl.zeros((TILE,), tl.int32)
            for side in tl.static_range(2):
                for start in range(part.to(tl.int64) * TILE, lengths[side], parts * TILE):
                    columns = start + block_range(0, TILE)
                    inside = columns < lengths[side]
                    half = halved(tl.load(sides[side][0] + columns * sides[side][1], inside, 0))
                    slope, position = _slopes_at(half, inside, slopes_ptr + side * (bins - 1), nudged, last)
                    low_pulls -= slope * (bins - 1 - position)
                    high_pulls -= slope * position
                    on_low += (inside & (half == first)).to(tl.int32)
                    on_high += (inside & (half == last)).to(tl.int32)
            sums = low_pulls, high_pulls, on_low.to(tl.float64), on_high.to(tl.float64)
            for number in tl.static_range(4):
                tl.store(sums_ptr + number * parts + part, tl.sum(sums[number]))
    else:
        low_share = _share_of_pull(sums_ptr, parts, low_moves, bins, TILE)
        high_share = _share_of_pull(sums_ptr + parts, parts, high_moves, bins, TILE)
        outputs = by_positive_ptr, by_negative_ptr
        for side in tl.static_range(2):
            for start in range(part.to(tl.int64) * TILE, lengths[side], parts * TILE):
                columns = start + block_range(0, TILE)
                inside = columns < lengths[side]
                half = halved(tl.load(sides[side][0] + columns * sides[side][1], inside, 0))
                slope, _ = _slopes_at(half, inside, slopes_ptr + side * (bins - 1), nudged, last)
                slope += tl.where(half == first, low_share, tl.where(half == last, high_share, 0))
                pull = tl.where(half == half, slope * factor, math.nan)
                tl.store(outputs[side] + row * lengths[side] + columns, pull, inside)


@triton.jit
def _slopes_at(
    half: tl.tensor, inside: tl.tensor, slopes_ptr: tl.tensor, nodes: tl.tuple, last: tl.tensor
) -> tl.tuple:
    """The slope at each halved value, which is 0 outside the range, and the value's position."""
    node, fraction = place(half, *nodes)
    return tl.load(slopes_ptr + node, inside & (half >= nodes[1]) & (half <= last), 0), node + fraction


@triton.jit
def _share_of_pull(
    pulls_ptr: tl.tensor, parts: tl.int32, moves: tl.tensor, bins: tl.int32, TILE: tl.constexpr
) -> tl.tensor:
    share = tl.full((), 0, tl.float64)
    if moves:
        part = tl.arange(0, TILE)
        pulls, numbers = (
            tl.load(pulls_ptr + part, part < parts, 0),
            tl.load(pulls_ptr + 2 * parts + part, part < parts, 0),
        )
        share = tl.sum(pulls) / (tl.sum(numbers) * (bins - 1))
    return share
