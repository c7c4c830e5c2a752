"""The sweep back from the last cell. Each cell hands its visits to its predecessors, by their weights."""

import math
from typing import Any

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import helper, inlined
from gradops.ops.dtw.cpu.cells import Limits, clear, pull, rows_of
from gradops.ops.dtw.cpu.weights import log_weight, placed, unpacked


@helper
def distribute(
    weights: Array,
    changes: Any,
    value: float,
    limits: Limits,
    least: float,
    x: Array,
    y: Any,
    dx: Any,
    dy: Any,
    manhattan: bool,
    pair: int,
    outs: tuple[Array, Array, Array],
    tallies: Any,
) -> None:
    """Adds to the alignment or the gradients, whichever has items, or given `changes` to how they move."""
    rows, diagonals, start = limits.rows, limits.rows + limits.columns - 1, weights.shape[1]
    (alignments, by_xs, by_ys), visits = outs, np.zeros((3, rows + 1), weights.dtype)
    found = visits if changes is None else np.zeros((3, rows + 1), weights.dtype)
    visits[(diagonals - 1) % 3, rows] = value * 0 + 1  # NaN for NaN
    for diagonal in range(diagonals - 1, -1, -1):
        first, stop = rows_of(diagonal, limits)
        start -= stop - first
        now, last, before = diagonal % 3, (diagonal + 2) % 3, (diagonal + 1) % 3
        # Far from the best path the visits die out, and those cells are skipped.
        low, high = _visited(visits[now, 1:], first, stop, least)
        live, skipped = visits[now, low + 1 : high + 1], start + low - first
        if changes is not None:
            for row in range(low, high):
                sent = _sent(visits[now, row + 1], found[now, row + 1], weights, changes, start + row - first)
                found[last, row] += sent[0]
                found[last, row + 1] += sent[1]
                found[before, row] += sent[2]
        if tallies is not None:
            for row in range(low, high):
                sent = _sent(visits[now, row + 1], found[now, row + 1], weights, changes, start + row - first)
                _tally(sent, unpacked(weights, start + row - first), row < limits.frames, tallies[pair])
        packed = weights[0, skipped:], weights[1, skipped:]
        _hand_back(live, packed, visits[last, low:], visits[before, low:])

        high = min(high, limits.frames)
        if len(alignments):
            for row in range(low, high):
                alignments[pair, row, diagonal - row] = found[now, row + 1]
        elif y is not None and len(by_xs):
            pull(found[now, low + 1 : high + 1], x, y, diagonal, low, manhattan, by_xs[pair], by_ys[pair])
            if dy is not None and not manhattan:
                pull(visits[now, low + 1 : high + 1], dx, dy, diagonal, low, False, by_xs[pair], by_ys[pair])
        clear(visits[now, max(first - 1, 0) : stop + 2])
        if changes is not None:
            clear(found[now, max(first - 1, 0) : stop + 2])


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
def _sent(
    visits: float, change: float, weights: Array, changes: Any, cell: int
) -> tuple[float, float, float]:
    """What a cell hands back along its three steps, or given `changes` how that moves."""
    up, left, between = unpacked(weights, cell)
    if changes is None:
        return visits * up, visits * left, visits * between
    first, second = (visits * changes[0, cell], visits * changes[1, cell]) if visits else (visits, visits)
    shifts = placed(first, second, -first - second, weights, cell)
    return change * up + shifts[0], change * left + shifts[1], change * between + shifts[2]


@inlined
def _tally(sent: Any, weights: Any, is_penalised: bool, tallies: Array) -> None:
    """The gradients are the paths' mean log-probability, and their mean count of penalised steps."""
    for step in range(3):
        tallies[0] += sent[step] * log_weight(weights[step])
    tallies[1] += (sent[0] + sent[1]) * is_penalised
