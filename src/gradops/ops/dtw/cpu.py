"""Soft-DTW in Numba. A thread takes a pair, and sweeps its anti-diagonals, whose cells vectorise.

Totals are float64, since a weight depends on a small difference of them. The rest has the input's type.
Series are held feature by feature, with y reversed, so that an anti-diagonal is contiguous in both.
"""

import math
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gradops.kit.arguments import unexpanded
from gradops.kit.cpu import Array, Kernel, helper, inlined, readable
from gradops.ops.dtw.shapes import blocks, matrix_shape, negligible, parts, summing_gradients

# Each pair of a block has a few integers that say which series it uses.
PAIRS_A_BLOCK = 1 << 18


def dtw(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    prepare: bool,
    value: Tensor,
    by_x: Tensor | None,
    by_y: Tensor | None,
) -> None:
    results = (by_x, None, None) if y is None else (None, by_x, by_y)
    _sweep_blocks(x, y, extents, below, above, gamma, manhattan, value, *results if prepare else [None] * 3)


def dtw_alignment(
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    out: Tensor,
) -> None:
    _sweep_blocks(
        x, y, extents, below, above, gamma, manhattan, out.new_empty(out.shape[:-2]), out, None, None
    )


dtw_gradient = summing_gradients(dtw)


def _sweep_blocks(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    value: Tensor,
    *results: Tensor | None,
) -> None:
    rows, columns = matrix_shape(x, y)
    shared = np.array([rows, columns, below, above])
    softness = gamma * math.log(2)
    sharpness = min(1 / softness if softness else math.inf, torch.finfo(torch.float64).max)
    options = (softness, sharpness), manhattan, negligible(value.dtype)
    for block in blocks(value.shape, PAIRS_A_BLOCK):
        values, xs, ys, own, *outs = parts(block, value, x, y, extents, *results)
        limits = shared if own is None else np.minimum(own.numpy().clip(0), shared)
        _sweep_pairs(
            *_items(xs, values),
            *(None, None) if ys is None else _items(ys, values),
            np.broadcast_to(limits, (*values.shape, 4)).reshape(-1, 4).copy(),
            *options,
            values.view(-1).numpy(),
            *[_zeroed(each, values) for each in outs],
            work=values.numel() * rows * columns * 8,
        )


def _items(tensor: Tensor, values: Tensor) -> tuple[Array, Array]:
    """The distinct series or matrices, in any strides, and which of them each pair uses."""
    items = readable(tensor.detach())
    assert items is not None
    batch = unexpanded(items).shape[:-2]
    items = items[tuple(map(slice, batch))].expand(*batch, *tensor.shape[-2:]).flatten(0, -3)
    return items.numpy(), np.broadcast_to(np.arange(len(items)).reshape(batch), values.shape).flatten()


def _zeroed(out: Tensor | None, values: Tensor) -> Array:
    """An output that is not wanted has no items, so that all uses share one compiled kernel."""
    return (values.new_empty(0, 0, 0) if out is None else out.zero_().flatten(0, -3)).numpy()


@Kernel
def _sweep_pairs(
    xs: Array,
    x_of_pair: Array,
    ys: Any,
    y_of_pair: Any,
    limits: Array,
    temperature: tuple[float, float],
    manhattan: bool,
    least: float,
    values: Array,
    alignments: Array,
    by_xs: Array,
    by_ys: Array,
) -> None:
    for pair in prange(len(values)):
        outs = alignments, by_xs, by_ys
        values[pair] = _sweep(
            xs, x_of_pair, ys, y_of_pair, pair, limits[pair], temperature, manhattan, least, outs
        )


@helper
def _sweep(
    xs: Array,
    x_of_pair: Array,
    ys: Any,
    y_of_pair: Any,
    pair: int,
    limits: Array,
    temperature: tuple[float, float],
    manhattan: bool,
    least: float,
    outs: tuple[Array, Array, Array],
) -> float:
    alignments, by_xs, by_ys = outs
    rows, columns, diagonals = limits[0], limits[1], limits[0] + limits[1] - 1
    x = xs[x_of_pair[pair]]
    if ys is not None:
        x_features, y_features = _by_feature(x[:rows]), _by_feature(ys[y_of_pair[pair], :columns][::-1])
    keeps, cells = len(alignments) + len(by_xs) > 0, 0
    for diagonal in range(diagonals):
        first, stop = _rows_of(diagonal, limits)
        cells += stop - first
    weights = np.empty((2, cells if keeps else rows), xs.dtype)

    # Row i is at place i + 1, and the three latest anti-diagonals take turns.
    totals, costs, start = np.empty((3, rows + 2)), np.empty(rows, xs.dtype), 0
    totals[:] = math.inf
    totals[1, 0] = 0
    for diagonal in range(diagonals):
        first, stop = _rows_of(diagonal, limits)
        if ys is None:
            _given_costs(x, diagonal, first, costs[: stop - first])
        else:
            _distances(
                x_features,
                y_features,
                first,
                columns - 1 - diagonal + first,
                manhattan,
                costs[: stop - first],
            )
        now, last, before = totals[diagonal % 3], totals[(diagonal + 2) % 3], totals[(diagonal + 1) % 3]
        packed = weights[0, start:], weights[1, start:]
        _relax(costs[: stop - first], last[first:], before[first:], temperature, now[first + 1 :], packed)
        now[first] = now[stop + 1] = math.inf
        start += (stop - first) * keeps
    value = totals[(diagonals - 1) % 3, rows]
    if not keeps or xs.dtype.type(value) == math.inf:
        return value

    if ys is not None:
        pulls = np.zeros_like(x_features), np.zeros_like(y_features)
    visits = np.empty((3, rows + 1), xs.dtype)
    visits[:] = 0
    visits[(diagonals - 1) % 3, rows] = value * 0 + 1  # NaN for NaN
    for diagonal in range(diagonals - 1, -1, -1):
        first, stop = _rows_of(diagonal, limits)
        start -= stop - first
        now, last, before = visits[diagonal % 3], visits[(diagonal + 2) % 3], visits[(diagonal + 1) % 3]
        # Far from the best path the visits die out, and those cells are skipped.
        low, high = _visited(now[1:], first, stop, least)
        live = now[low + 1 : high + 1]
        packed = weights[0, start + low - first :], weights[1, start + low - first :]
        _distribute(live, packed, last[low:], before[low:])
        if len(alignments):
            for row in range(low, high):
                alignments[pair, row, diagonal - row] = now[row + 1]
        elif ys is not None:
            _pull(live, x_features, y_features, low, columns - 1 - diagonal + low, manhattan, pulls)
        now[max(first - 1, 0) : stop + 2] = 0
    if ys is not None and len(by_xs):
        _transpose(pulls[0], by_xs[pair, :rows])
        _transpose(pulls[1], by_ys[pair, :columns][::-1])
    return value


@inlined
def _rows_of(diagonal: int, limits: Array) -> tuple[int, int]:
    """An anti-diagonal's first row in the band, and the row after its last."""
    rows, columns, below, above = limits[0], limits[1], limits[2], limits[3]
    return max(0, diagonal - columns + 1, (diagonal - above + 1) // 2), min(
        rows - 1, diagonal, (diagonal + below) // 2
    ) + 1


@helper
def _by_feature(series: Array) -> Array:
    features = np.empty((series.shape[1], series.shape[0]), series.dtype)
    _transpose(series, features)
    return features


@inlined
def _transpose(source: Array, out: Array) -> None:
    for row in range(source.shape[0]):
        for column in range(source.shape[1]):
            out[column, row] = source[row, column]


@inlined
def _given_costs(matrix: Array, diagonal: int, first: int, costs: Array) -> None:
    for cell in range(len(costs)):
        cost = matrix[first + cell, diagonal - first - cell]
        costs[cell] = math.nan if cost == -math.inf else cost


@inlined
def _distances(x: Array, y: Array, x_start: int, y_start: int, manhattan: bool, costs: Array) -> None:
    costs[:] = 0
    for feature in range(len(x)):
        of_x, of_y = x[feature, x_start:], y[feature, y_start:]
        for cell in range(len(costs)):
            gap = of_x[cell] - of_y[cell]
            costs[cell] += abs(gap) if manhattan else gap * gap


@inlined
def _relax(
    costs: Array,
    last: Array,
    before: Array,
    temperature: tuple[float, float],
    now: Array,
    packed: tuple[Array, Array],
) -> None:
    """Two of the three weights are stored, and never the largest. A minus sign marks its place."""
    real, (softness, sharpness), (firsts, seconds) = costs.dtype.type, temperature, packed
    for cell in range(len(costs)):
        up, left, between = last[cell], last[cell + 1], before[cell]
        # The cap keeps inf - inf away from a cell that no path reaches.
        least = min(_CAP, up, left, between)
        for_up, for_left = _exp2(real((least - up) * sharpness)), _exp2(real((least - left) * sharpness))
        for_between = _exp2(real((least - between) * sharpness))
        odds = for_up + for_left + for_between
        now[cell] = math.inf + costs[cell] if odds == 0 else costs[cell] + (least - softness * _log2(odds))
        share = real(1) / (odds if odds else real(1))
        firsts[cell] = (-for_between if up == least else for_up) * share
        seconds[cell] = (-for_between if (left == least) & (up != least) else for_left) * share


@inlined
def _visited(visits: Array, first: int, stop: int, least: float) -> tuple[int, int]:
    while first < stop and visits[first] < least:
        first += 1
    while first < stop and visits[stop - 1] < least:
        stop -= 1
    return first, stop


@inlined
def _distribute(visits: Array, packed: tuple[Array, Array], last: Array, before: Array) -> None:
    real, (firsts, seconds) = visits.dtype.type, packed
    for cell in range(len(visits)):
        first, second = firsts[cell], seconds[cell]
        largest = real(1) - abs(first) - abs(second)
        up_is_best, left_is_best = math.copysign(1, first) < 0, math.copysign(1, second) < 0
        before[cell] += visits[cell] * (-first if up_is_best else -second if left_is_best else largest)
        firsts[cell] = visits[cell] * (largest if up_is_best else first)
        last[cell + 1] += visits[cell] * (largest if left_is_best else second)
    for cell in range(len(visits)):  # apart, or neighbouring cells would write to the same place
        last[cell] += firsts[cell]


@inlined
def _pull(
    visits: Array, x: Array, y: Array, x_start: int, y_start: int, manhattan: bool, pulls: tuple[Array, Array]
) -> None:
    real = visits.dtype.type
    for feature in range(len(x)):
        of_x, of_y = x[feature, x_start:], y[feature, y_start:]
        on_x, on_y = pulls[0][feature, x_start:], pulls[1][feature, y_start:]
        for cell in range(len(visits)):
            gap = of_x[cell] - of_y[cell]
            pull = visits[cell] * (real(gap > 0) - real(gap < 0) if manhattan else gap + gap)
            on_x[cell] += pull
            on_y[cell] -= pull


_CAP = np.finfo(np.float64).max
# Adding this rounds a float32 to an integer, which then lies in the low bits.
_ROUNDER = np.float32(1.5 * 2**23)
_EXP2_SERIES = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7, -1, -1))
_ATANH_SERIES = tuple(np.float32(2 / math.log(2) / power) for power in range(11, 0, -2))


@inlined
def _exp2(power: Any) -> Any:
    """For powers up to 0. The library's does not vectorise. Results too small to matter are 0, never subnormal."""
    if not isinstance(power, np.float32):
        return 0.0 if power < -500 else np.exp2(power)
    rounded = np.float32(power + _ROUNDER)
    rest, series = power - (rounded - _ROUNDER), np.float32(0)
    for coefficient in _EXP2_SERIES:
        series = series * rest + coefficient
    whole = np.int32((rounded.view(np.int32) + 127) << 23).view(np.float32)
    return np.float32(0) if power < -60 else series * whole


@inlined
def _log2(value: Any) -> Any:
    """For values from 1 to 3, as 2 atanh((v - c) / (v + c)) about the nearer of c = 1 and c = 2."""
    if not isinstance(value, np.float32):
        return math.log2(value)
    whole = np.float32(value > np.float32(1.5))
    centre = whole + np.float32(1)
    ratio, series = (value - centre) / (value + centre), np.float32(0)
    for coefficient in _ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return whole + series * ratio
