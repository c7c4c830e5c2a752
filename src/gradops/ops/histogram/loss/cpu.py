"""The histogram loss and its gradient in Numba."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.layout import cdiv
from gradops.ops.histogram import cpu
from gradops.ops.histogram.cpu import PIECE, Axis, is_inside, place
from gradops.ops.histogram.loss.curvature import fill_curvature
from gradops.ops.histogram.loss.fit import LARGEST_COSINE
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.values import Values

# Where nothing is summed, threads share out values in spans of this many.
SPAN = 1 << 10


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
    for item in np.ndindex(out.shape):
        sides = positive[item], negative[item]
        first, last, *moves = _fit_range(sides, low, high)
        ends = torch.tensor([first, last], dtype=torch.float64, device="cpu")
        counts = np.concatenate([cpu.counts_of(Values(side, ends=ends), [bins]) for side in sides])
        out[item], found = loss_and_slopes(torch.from_numpy(counts))
        if fit is not None and slopes is not None:
            fit.numpy()[item], slopes[item] = (first, last, *moves), found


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
    for item in np.ndindex(grad.shape):
        first, last, *moves = fit[item].tolist()
        factor = grad[item].item() / (last - first)
        tables = as_rows(slopes[item] * factor)
        axis = first, last, slopes.shape[-1] / (last - first), slopes.shape[-1] + 1
        sides = as_rows(positive[item])[0], as_rows(negative[item])[0]
        sums = np.zeros((2, cdiv(max(map(len, sides)), PIECE), 4))
        if any(moves):
            for x, table, partial in zip(sides, tables, sums, strict=True):
                _pull_on_ends(x, table, axis, PIECE, partial, tasks=len(partial), work=len(x))
        pulls, numbers = sums.sum((0, 1)).reshape(2, 2)
        if squeeze is not None:
            pulls = pulls + np.array([1, -1]) * (squeeze[item].item() * factor)
        shares = np.where(moves, pulls / numbers.clip(1), 0)
        for x, table, out in zip(sides, tables, (by_positive, by_negative), strict=True):
            with filling_rows(out[item]) as result:
                _pull_on_values(x, table, axis, shares, result[0], tasks=cdiv(len(x), SPAN), work=len(x))


def fitted_curvature(*arguments: Any) -> None:
    fill_curvature(fitted_gradient, *arguments)


def _fit_range(sides: tuple[Tensor, Tensor], low: float, high: float) -> tuple[float, float, bool, bool]:
    """As `fit_range`, whose dozens of tensor operations would take longer than a small call."""
    open_low, open_high = low == -math.inf, high == math.inf
    if not (open_low or open_high):
        return low / 2, high / 2, False, False
    lows, highs = zip(*[cpu.finite_extremes(side, None) for side in sides], strict=True)
    least, most = min(lows).item(), max(highs).item()
    is_own = (open_low and least < -LARGEST_COSINE) or (open_high and most > LARGEST_COSINE)
    is_own = is_own or low >= 1 or high <= -1
    first = ((least if is_own else -1) if open_low else low) / 2
    last = ((most if is_own else 1) if open_high else high) / 2
    if first < last:
        return first, last, is_own and open_low, is_own and open_high
    value = last if open_low else first
    return value - open_low * abs(value), value + open_high * abs(value), False, False


@inlined
def _slope_at(value: float, table: Array, axis: Axis) -> tuple[float, float]:
    """The slope at a value, which is 0 outside the fitted range, and how far along that it lies."""
    node, fraction = place(value, axis)
    return table[node] if is_inside(value, axis) else 0.0, (node + fraction) / len(table)


@TaskKernel
def _pull_on_ends(part: int, x: Array, table: Array, axis: Axis, piece: int, sums: Array) -> None:
    """For each piece: the gradients of the range's two ends, and the number of values on each."""
    low_pull, high_pull, on_low, on_high = 0.0, 0.0, 0, 0
    for value in x[part * piece : (part + 1) * piece]:
        slope, along = _slope_at(value, table, axis)
        low_pull, high_pull = low_pull - slope * (1 - along), high_pull - slope * along
        on_low, on_high = on_low + (value * 0.5 == axis[0]), on_high + (value * 0.5 == axis[1])
    sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3] = low_pull, high_pull, on_low, on_high


@TaskKernel
def _pull_on_values(span: int, x: Array, table: Array, axis: Axis, shares: Array, out: Array) -> None:
    x, out = x[span * SPAN : (span + 1) * SPAN], out[span * SPAN :]
    for column in range(len(x)):
        half = x[column] * 0.5
        share = shares[0] if half == axis[0] else shares[1] if half == axis[1] else 0.0
        out[column] = math.nan if math.isnan(half) else _slope_at(x[column], table, axis)[0] + share
