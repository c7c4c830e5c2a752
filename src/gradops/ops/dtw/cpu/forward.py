"""The sweeps from the first cell to the last. Three anti-diagonals take turns, with row i at place i + 1."""

import math
from typing import Any

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import helper, inlined
from gradops.ops.dtw.cpu.cells import (
    Limits,
    add_distance_moves,
    add_distances,
    cell_count,
    clear,
    given_costs,
    rows_of,
)
from gradops.ops.dtw.cpu.totals import Three, choose, relax, relax_exactly
from gradops.ops.dtw.cpu.weights import best_of, log_weight, unpacked

_LEAST_NORMAL = np.finfo(np.float64).tiny


@helper
def accumulate(
    x: Array,
    y: Any,
    limits: Limits,
    tolls: Array,
    gamma: float,
    manhattan: bool,
    exact: Any,
    stays: Any,
    kept: Array,
) -> float:
    """The value. If it has room, `kept` gets the weights of all cells in the band, by anti-diagonal.

    `exact` is None for float32, since Numba compiles no branch that a None rules out. `stays` is None unless
    best steps are to be kept instead.
    """
    rows, diagonals = limits.rows, limits.rows + limits.columns - 1
    # gamma for base 2, and its inverse. That stays finite, so hard DTW needs no code of its own.
    temperature = gamma * math.log(2), 1 / max(gamma * math.log(2), _LEAST_NORMAL)
    totals, lows = np.full((3, rows + 2), math.inf), np.full((3, rows + 2), 0.0)
    room = np.empty(rows, x.dtype)
    start, keeps = np.int64(0), kept.shape[1] >= cell_count(limits)
    for diagonal in range(diagonals):
        first, stop = rows_of(diagonal, limits)
        costs = room[: stop - first]
        clear(costs)
        if y is None:
            given_costs(x, diagonal, first, costs[: limits.frames - first])
        else:
            add_distances(x, y, diagonal, first, manhattan, costs[: limits.frames - first])
        # A path starts with a diagonal step from above the first row.
        totals[(diagonal + 1) % 3, 0] = 0 if diagonal == 0 or rows > limits.frames else math.inf
        _settle(costs, totals, lows, tolls, diagonal, first, temperature, exact, stays, kept, start)
        totals[diagonal % 3, first] = totals[diagonal % 3, stop + 1] = math.inf
        start += (stop - first) * keeps
    end = (diagonals - 1) % 3, rows
    return totals[end] + lows[end]


@inlined
def _settle(
    costs: Array,
    totals: Array,
    lows: Array,
    tolls: Array,
    diagonal: int,
    first: int,
    temperature: tuple[float, float],
    exact: Any,
    stays: Any,
    kept: Array,
    start: int,
) -> None:
    highs = _latest(totals, diagonal, first)
    own_tolls = tolls[0, first:], tolls[1, first:], tolls[2, first:]
    if stays is not None:
        choose(costs, highs, _latest(lows, diagonal, first), own_tolls, stays, kept[0, start:])
        return
    packed = kept[0, start:], kept[1, start:]
    if exact is None:
        relax(costs, highs, own_tolls, temperature, packed)
    else:
        relax_exactly(costs, highs, _latest(lows, diagonal, first), own_tolls, temperature, packed)


@helper
def follow(
    weights: Array,
    limits: Limits,
    gamma: float,
    settings_move: Array,
    x: Array,
    y: Any,
    dx: Array,
    dy: Any,
    manhattan: bool,
) -> Array:
    """How the stored weights change as x and y move, or with no `dy` the costs (Mensch and Blondel, 2018).

    A change of the penalty moves the tolls. So does one of gamma, by the logarithm of each step's weight.
    """
    changes, room = np.empty(weights.shape, weights.dtype), np.empty(limits.rows, weights.dtype)
    totals, start = np.zeros((3, limits.rows + 2)), 0
    rate = 1 / max(gamma, _LEAST_NORMAL) if gamma else 0.0
    for diagonal in range(limits.rows + limits.columns - 1):
        first, stop = rows_of(diagonal, limits)
        moves, real = room[: stop - first], limits.frames - first
        clear(moves)
        if dy is None:
            given_costs(dx, diagonal, first, moves[:real])
        else:
            add_distance_moves(x, y, dx, dy, diagonal, first, manhattan, moves[:real])
        _advance(moves, real, settings_move, totals, diagonal, first, weights, start, rate, changes)
        start += stop - first
    return changes


@inlined
def _advance(
    moves: Array,
    real: int,
    settings_move: Array,
    totals: Array,
    diagonal: int,
    first_row: int,
    weights: Array,
    start: int,
    rate: float,
    changes: Array,
) -> None:
    """One anti-diagonal of `follow`, of which so many cells are `real`, and not in the spare row."""
    (before, last, now), (gamma_move, penalty_move) = _latest(totals, diagonal, first_row), settings_move
    for place in range(len(moves)):
        cell, toll_move = start + place, penalty_move if place < real else 0.0
        up, left, between = last[place] + toll_move, last[place + 1] + toll_move, before[place]
        if gamma_move:
            shares = unpacked(weights, cell)
            up += gamma_move * log_weight(shares[0])
            left += gamma_move * log_weight(shares[1])
            between += gamma_move * log_weight(shares[2])
        up_is_best, left_is_best = best_of(weights, cell)
        best = up if up_is_best else left if left_is_best else between
        # A step that is never taken may come from a cell whose move is not finite.
        first, second = abs(weights[0, cell]), abs(weights[1, cell])
        first_gap = (between if up_is_best else up) - best if first else 0.0
        second_gap = (between if left_is_best else left) - best if second else 0.0
        mean = first * first_gap + second * second_gap
        now[place] = best + mean + moves[place]
        changes[0, cell] = first * (mean - first_gap) * rate
        changes[1, cell] = second * (mean - second_gap) * rate


@inlined
def _latest(turns: Array, diagonal: int, first: int) -> Three:
    """The two anti-diagonals before this one, from the row above its first, and then this one.

    Only an inlined helper may call this, since it does not count its references to the arrays.
    """
    before, last, now = (diagonal + 1) % 3, (diagonal + 2) % 3, diagonal % 3
    return turns[before, first:], turns[last, first:], turns[now, first + 1 :]
