"""Soft-DTW in Numba. A thread takes a pair, and sweeps its anti-diagonals, whose cells vectorise.

Totals are float64, since a weight depends on a small difference of them. The rest has the input's type.
For float64 input a total is a sum high + low, so that a huge cost leaves the others their digits.
Series are held feature by feature, with y reversed, so that an anti-diagonal is contiguous in both.
"""

import math
from typing import Any

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, inlined
from gradops.ops.vector_math import ROUNDER, polynomial, two_to_the


@TaskKernel
def sweep_pair(
    pair: int,
    xs: Array,
    x_of_pair: Array,
    ys: Any,
    y_of_pair: Any,
    limits: Array,
    temperature: tuple[float, float],
    manhattan: bool,
    least: float,
    exact: bool | None,
    values: Array,
    alignments: Array,
    by_xs: Array,
    by_ys: Array,
) -> None:
    """`exact` is None for float32, since Numba compiles no branch that a None rules out."""
    keeps = len(alignments) + len(by_xs) > 0
    x, y, own = xs[x_of_pair[pair]], _item(ys, y_of_pair, pair), limits[pair]
    values[pair], weights = _accumulate(x, y, own, temperature, manhattan, exact, keeps)
    if keeps and values[pair] != math.inf:
        _distribute(x, y, own, manhattan, least, weights, values[pair], pair, alignments, by_xs, by_ys)


@helper
def _item(items: Any, of_pair: Any, pair: int) -> Any:
    return None if items is None else items[of_pair[pair]]


@helper
def _accumulate(
    x: Array,
    y: Any,
    limits: Array,
    temperature: tuple[float, float],
    manhattan: bool,
    exact: Any,
    keeps: bool,
) -> tuple[float, Array]:
    """The value and, if it `keeps` them, the weights of all cells in the band, by anti-diagonal."""
    rows, diagonals, cells = limits[0], limits[0] + limits[1] - 1, 0
    for diagonal in range(diagonals):
        first, stop = _rows_of(diagonal, limits)
        cells += stop - first
    weights, room = np.empty((2, cells if keeps else rows), x.dtype), np.empty(rows, x.dtype)
    # Row i is at place i + 1, and the three latest anti-diagonals take turns.
    totals, lows = np.full((3, rows + 2), math.inf), np.full((3, rows + 2), 0.0)
    totals[1, 0] = 0
    start = 0
    for diagonal in range(diagonals):
        first, stop = _rows_of(diagonal, limits)
        costs = room[: stop - first]
        if y is None:
            _given_costs(x, diagonal, first, costs)
        else:
            _distances(x, y, diagonal, first, manhattan, costs)
        now, last, before = totals[diagonal % 3], totals[(diagonal + 2) % 3], totals[(diagonal + 1) % 3]
        packed = weights[0, start:], weights[1, start:]
        if exact is None:
            _relax(costs, last[first:], before[first:], temperature, now[first + 1 :], packed)
        else:
            _relax_exactly(costs, totals, lows, diagonal, first, temperature, packed)
        now[first] = now[stop + 1] = math.inf
        start += (stop - first) * keeps
    end = (diagonals - 1) % 3, rows
    return totals[end] + lows[end], weights


@helper
def _distribute(
    x: Array,
    y: Any,
    limits: Array,
    manhattan: bool,
    least: float,
    weights: Array,
    value: float,
    pair: int,
    alignments: Array,
    by_xs: Array,
    by_ys: Array,
) -> None:
    rows, diagonals, start = limits[0], limits[0] + limits[1] - 1, weights.shape[1]
    visits = np.zeros((3, rows + 1), x.dtype)
    visits[(diagonals - 1) % 3, rows] = value * 0 + 1  # NaN for NaN
    for diagonal in range(diagonals - 1, -1, -1):
        first, stop = _rows_of(diagonal, limits)
        start -= stop - first
        now, last, before = visits[diagonal % 3], visits[(diagonal + 2) % 3], visits[(diagonal + 1) % 3]
        # Far from the best path the visits die out, and those cells are skipped.
        low, high = _visited(now[1:], first, stop, least)
        live, skipped = now[low + 1 : high + 1], start + low - first
        _hand_back(live, (weights[0, skipped:], weights[1, skipped:]), last[low:], before[low:])
        if len(alignments):
            for row in range(low, high):
                alignments[pair, row, diagonal - row] = now[row + 1]
        elif y is not None:
            _pull(live, x, y, diagonal, low, manhattan, by_xs[pair], by_ys[pair])
        _clear(now[max(first - 1, 0) : stop + 2])


@inlined
def _clear(values: Array) -> None:
    for place in range(len(values)):
        values[place] = 0


@inlined
def _rows_of(diagonal: int, limits: Array) -> tuple[int, int]:
    """An anti-diagonal's first row in the band, and the row after its last."""
    rows, columns, below, above = limits[0], limits[1], limits[2], limits[3]
    first = max(0, diagonal - columns + 1, (diagonal - above + 1) // 2)
    return first, min(rows - 1, diagonal, (diagonal + below) // 2) + 1


@inlined
def _given_costs(matrix: Array, diagonal: int, first: int, costs: Array) -> None:
    for cell in range(len(costs)):
        cost = matrix[first + cell, diagonal - first - cell]
        costs[cell] = math.nan if cost == -math.inf else cost


@inlined
def _distances(x: Array, y: Array, diagonal: int, first: int, manhattan: bool, costs: Array) -> None:
    facing = y.shape[1] - 1 - diagonal + first
    _clear(costs)
    for feature in range(len(x)):
        of_x, of_y = x[feature, first:], y[feature, facing:]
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
    """Two of the three weights are stored, and never the largest. A minus sign marks its place.

    The middle loop has no float64, so it takes twice as many cells a vector. It overwrites the costs.
    """
    real, (softness, sharpness), (firsts, seconds) = costs.dtype.type, temperature, packed
    for cell in range(len(costs)):
        up, left, between = last[cell], last[cell + 1], before[cell]
        up_is_best = (up <= left) & (up <= between)
        left_is_best = (left <= between) & ~up_is_best
        best = up if up_is_best else left if left_is_best else between
        now[cell] = best + costs[cell]
        best = min(best, _CAP)  # keeps inf - inf away from a cell that no path reaches
        firsts[cell] = (between - best) * -sharpness if up_is_best else (up - best) * sharpness
        seconds[cell] = (between - best) * -sharpness if left_is_best else (left - best) * sharpness
    for cell in range(len(costs)):
        first, second = _exp2(-abs(firsts[cell])), _exp2(-abs(seconds[cell]))
        odds = real(1) + first + second
        costs[cell], share = _log2(odds), real(1) / odds
        firsts[cell] = math.copysign(first * share, firsts[cell])
        seconds[cell] = math.copysign(second * share, seconds[cell])
    for cell in range(len(costs)):
        now[cell] -= softness * costs[cell]


@inlined
def _relax_exactly(
    costs: Array,
    highs: Array,
    lows: Array,
    diagonal: int,
    first_row: int,
    temperature: tuple[float, float],
    packed: tuple[Array, Array],
) -> None:
    """As `_relax`, for totals in two parts. A cell at a time, since float64's exp does not vectorise."""
    (softness, sharpness), (firsts, seconds) = temperature, packed
    now, last, before = diagonal % 3, (diagonal + 2) % 3, (diagonal + 1) % 3
    for cell in range(len(costs)):
        row, cost = first_row + cell, costs[cell]
        base = min(_CAP, highs[last, row], highs[last, row + 1], highs[before, row])
        up = highs[last, row] - base + lows[last, row]
        left = highs[last, row + 1] - base + lows[last, row + 1]
        between = highs[before, row] - base + lows[before, row]
        up_is_best = (up <= left) & (up <= between)
        left_is_best = (left <= between) & ~up_is_best
        best = min(up if up_is_best else left if left_is_best else between, _CAP)
        first = _exp2((best - (between if up_is_best else up)) * sharpness)
        second = _exp2((best - (between if left_is_best else left)) * sharpness)
        odds = 1 + first + second
        firsts[cell] = (-first if up_is_best else first) / odds
        seconds[cell] = (-second if left_is_best else second) / odds

        rough = base + cost
        error = base - rough + cost if abs(base) > abs(cost) else cost - rough + base
        high = highs[now, row + 1] = rough + best
        lows[now, row + 1] = (0 if high == math.inf else rough - high + best + error) - softness * _log2(odds)


@inlined
def _visited(visits: Array, first: int, stop: int, least: float) -> tuple[int, int]:
    while first < stop and visits[first] < least:
        first += 1
    while first < stop and visits[stop - 1] < least:
        stop -= 1
    return first, stop


@inlined
def _hand_back(visits: Array, packed: tuple[Array, Array], last: Array, before: Array) -> None:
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
    visits: Array, x: Array, y: Array, diagonal: int, first: int, manhattan: bool, by_x: Array, by_y: Array
) -> None:
    real, facing = visits.dtype.type, y.shape[1] - 1 - diagonal + first
    for feature in range(len(x)):
        of_x, of_y = x[feature, first:], y[feature, facing:]
        on_x, on_y = by_x[feature, first:], by_y[feature, facing:]
        for cell in range(len(visits)):
            gap = of_x[cell] - of_y[cell]
            pull = visits[cell] * (real(gap > 0) - real(gap < 0) if manhattan else gap + gap)
            on_x[cell] += pull
            on_y[cell] -= pull


_CAP = np.finfo(np.float64).max
_EXP2_SERIES = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(7, -1, -1))
_ATANH_SERIES = tuple(np.float32(2 / math.log(2) / power) for power in range(11, 0, -2))


@inlined
def _exp2(power: Any) -> Any:
    """For powers up to 0. Tiny results are 0: subnormals are slow."""
    if not isinstance(power, np.float32):
        return 0.0 if power < -500 else np.exp2(power)
    rounded = np.float32(power + ROUNDER)
    result = polynomial(_EXP2_SERIES, power - (rounded - ROUNDER)) * two_to_the(rounded)
    return np.float32(0) if power < -60 else result


@inlined
def _log2(value: Any) -> Any:
    """For values from 1 to 3, as 2 atanh((v - c) / (v + c)) about the nearer of c = 1 and c = 2."""
    if not isinstance(value, np.float32):
        return math.log2(value)
    whole = np.float32(value > np.float32(1.5))
    centre = whole + np.float32(1)
    ratio = (value - centre) / (value + centre)
    return whole + polynomial(_ATANH_SERIES, ratio * ratio) * ratio
