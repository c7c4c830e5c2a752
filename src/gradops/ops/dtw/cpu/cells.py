"""Where an anti-diagonal's cells lie, and what they cost.

Series are held feature by feature, with y reversed, so that an anti-diagonal is contiguous in both.
"""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import helper, inlined


class Limits(NamedTuple):
    """Of one pair. A subsequence has one more row than x has frames, which `tolls_of` explains."""

    rows: int
    columns: int
    below: int
    above: int
    frames: int


@helper
def item(items: Any, of_pair: Any, pair: int) -> Any:
    return None if items is None else items[of_pair[pair]]


@inlined
def limits_of(extents: Array, subsequence: bool) -> Limits:
    return Limits(extents[0] + subsequence, extents[1], extents[2], extents[3], extents[0])


@inlined
def rows_of(diagonal: int, limits: Limits) -> tuple[int, int]:
    """An anti-diagonal's first row in the band, and the row after its last."""
    first = max(0, diagonal - limits.columns + 1, (diagonal - limits.above + 1) // 2)
    return first, min(limits.rows - 1, diagonal, (diagonal + limits.below) // 2) + 1


@inlined
def cell_count(limits: Limits) -> int:
    """The matrix, less a triangle on each side of the band, which always holds both its corners."""
    lower, upper = max(limits.rows - limits.below - 1, 0), max(limits.columns - limits.above - 1, 0)
    return limits.rows * limits.columns - (lower * (lower + 1) + upper * (upper + 1)) // 2


@helper
def tolls_of(limits: Limits, penalty: float, monotonic: bool) -> Array:
    """What the steps into each row cost: from above, from the left and from between.

    A subsequence starts with a diagonal step from any place above the first row. It ends in one more row,
    along which it moves to the corner for nothing.
    """
    tolls = np.empty((3, limits.rows))
    for row in range(limits.rows):
        is_spare = row == limits.frames
        tolls[0, row] = 0.0 if is_spare else penalty
        tolls[1, row] = 0.0 if is_spare else math.inf if monotonic else penalty
        tolls[2, row] = math.inf if is_spare else 0.0
    return tolls


@inlined
def clear(values: Array) -> None:
    for place in range(len(values)):
        values[place] = 0


@inlined
def given_costs(matrix: Array, diagonal: int, first: int, costs: Array) -> None:
    for cell in range(len(costs)):
        cost = matrix[first + cell, diagonal - first - cell]
        costs[cell] = math.nan if cost == -math.inf else cost


@inlined
def add_distances(x: Array, y: Array, diagonal: int, first: int, manhattan: bool, costs: Array) -> None:
    facing = y.shape[1] - 1 - diagonal + first
    for feature in range(len(x)):
        of_x, of_y = x[feature, first:], y[feature, facing:]
        for cell in range(len(costs)):
            gap = of_x[cell] - of_y[cell]
            costs[cell] += abs(gap) if manhattan else gap * gap


@inlined
def add_distance_moves(
    x: Array, y: Array, dx: Array, dy: Array, diagonal: int, first: int, manhattan: bool, moves: Array
) -> None:
    facing = y.shape[1] - 1 - diagonal + first
    for feature in range(len(x)):
        of_x, of_y = x[feature, first:], y[feature, facing:]
        by_x, by_y = dx[feature, first:], dy[feature, facing:]
        for cell in range(len(moves)):
            moves[cell] += _slope(of_x[cell] - of_y[cell], manhattan) * (by_x[cell] - by_y[cell])


@partial(helper, fastmath={"contract"}, _nrt=False)  # not inlined, so that its two uses compile once
def pull(
    visits: Array, x: Array, y: Array, diagonal: int, first: int, manhattan: bool, by_x: Array, by_y: Array
) -> None:
    facing = y.shape[1] - 1 - diagonal + first
    for feature in range(len(x)):
        of_x, of_y = x[feature, first:], y[feature, facing:]
        on_x, on_y = by_x[feature, first:], by_y[feature, facing:]
        for cell in range(len(visits)):
            # A subsequence's paths can avoid an infinite frame.
            slope = _slope(of_x[cell] - of_y[cell], manhattan)
            force = visits[cell] * slope if visits[cell] != 0 else visits[cell]
            on_x[cell] += force
            on_y[cell] -= force


@inlined
def _slope(gap: Any, manhattan: bool) -> Any:
    real = type(gap)
    return real(gap > 0) - real(gap < 0) if manhattan else gap + gap
