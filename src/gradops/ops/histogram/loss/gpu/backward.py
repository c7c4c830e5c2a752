"""The gradient of the histogram loss, through the ends of its range too."""

import math
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, offset_of
from gradops._core.layout import Layout, cdiv, layout_of, plan
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.gpu.nodes import axis_between, entries_at, halved, is_inside, place
from gradops.ops.histogram.loss.curvature import fill_curvature
from gradops.ops.histogram.loss.gpu.sides import sides_of

TILE = 1024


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


@plan
def _plan_gradient(bins: int, positive: Layout, negative: Layout) -> tuple[Launch, int]:
    row_count, fixed = sides_of(positive, negative)
    # The second launch reads what the programs of the first found as one tile.
    parts = min(cdiv(max(fixed["lengths"]), TILE), TILE)
    return Launch(_pull_on_values, row_count * parts, bins=bins, parts=parts, **fixed, TILE=TILE), parts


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
    fit_ptr = fit_ptr + 4 * row
    sums_ptr = sums_ptr + 4 * parts * row
    slopes_ptr = slopes_ptr + 2 * (bins - 1) * row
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
        pulls = tl.load(pulls_ptr + part, part < parts, 0)
        numbers = tl.load(pulls_ptr + 2 * parts + part, part < parts, 0)
        share = (tl.sum(pulls) / (bins - 1) + extra) / tl.sum(numbers)
    return share
