"""One anti-diagonal of the forward sweep: its cells' totals, from those of the two before.

Totals are float64, since a weight depends on a small difference of them. The rest has the input's type.
For float64 input and for paths a total is high + low, so that a huge cost leaves the others their digits.
"""

import math
from typing import Any

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import inlined
from gradops.ops.vector_math import ROUNDER, polynomial, two_to_the

Three = tuple[Array, Array, Array]
# A best step, by what it takes from the row and the column.
RISES, RECEDES = 1, 2


@inlined
def relax(
    costs: Array,
    totals: Three,
    tolls: Three,
    temperature: tuple[float, float],
    packed: tuple[Array, Array],
) -> None:
    """Two of the three weights are stored, and never the largest. A minus sign marks its place.

    The middle loop has no float64, so it takes twice as many cells a vector. It overwrites the costs.
    """
    real, (softness, sharpness), (firsts, seconds) = costs.dtype.type, temperature, packed
    before, last, now = totals
    for cell in range(len(costs)):
        up, left = last[cell] + tolls[0][cell], last[cell + 1] + tolls[1][cell]
        between = before[cell] + tolls[2][cell]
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
def relax_exactly(
    costs: Array,
    highs: Three,
    lows: Three,
    tolls: Three,
    temperature: tuple[float, float],
    packed: tuple[Array, Array],
) -> None:
    """As `relax`, for totals in two parts. A cell at a time, since float64's exp does not vectorise."""
    (softness, sharpness), (firsts, seconds) = temperature, packed
    for cell in range(len(costs)):
        base, up, left, between = _options(highs, lows, tolls, cell)
        up_is_best = (up <= left) & (up <= between)
        left_is_best = (left <= between) & ~up_is_best
        best = min(up if up_is_best else left if left_is_best else between, _CAP)
        first = _exp2((best - (between if up_is_best else up)) * sharpness)
        second = _exp2((best - (between if left_is_best else left)) * sharpness)
        odds = 1 + first + second
        firsts[cell] = (-first if up_is_best else first) / odds
        seconds[cell] = (-second if left_is_best else second) / odds
        highs[2][cell], low = _sum(base, costs[cell], best)
        lows[2][cell] = low - softness * _log2(odds)


@inlined
def choose(costs: Array, highs: Three, lows: Three, tolls: Three, stays: bool, choices: Array) -> None:
    """The totals under the hard minimum, and each cell's best step."""
    for cell in range(len(costs)):
        base, up, left, between = _options(highs, lows, tolls, cell)
        is_between = (between <= left) & ((between < up) | ((between == up) & (not stays)))
        is_spare = tolls[2][cell] == math.inf  # where the first of tied ends wins
        is_left = ~is_between & ((left < up) | ((left == up) & is_spare))
        choices[cell] = RISES | RECEDES if is_between else RECEDES if is_left else RISES
        best = between if is_between else left if is_left else up
        is_nan = (up != up) | (left != left) | (between != between)
        highs[2][cell], lows[2][cell] = _sum(base, np.float64(costs[cell]), math.nan if is_nan else best)


@inlined
def _options(highs: Three, lows: Three, tolls: Three, cell: int) -> tuple[float, float, float, float]:
    """A base, and by how much each predecessor's total and toll exceed it."""
    up, left, between = highs[1][cell], highs[1][cell + 1], highs[0][cell] + tolls[2][cell]
    base = min(_CAP, up + tolls[0][cell], left + tolls[1][cell], between)
    return (
        base,
        _exactly(up, tolls[0][cell], base) + lows[1][cell],
        _exactly(left, tolls[1][cell], base) + lows[1][cell + 1],
        between - base + lows[0][cell],
    )


@inlined
def _sum(base: float, cost: float, best: float) -> tuple[float, float]:
    rough = base + cost
    high = rough + best
    return high, 0.0 if high == math.inf else rough - high + best + _exactly(base, cost, rough)


@inlined
def _exactly(first: float, second: float, near: float) -> float:
    """first + second - near, which is not rounded if it is small."""
    return first - near + second if abs(first) > abs(second) else second - near + first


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
