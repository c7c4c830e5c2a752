"""Soft-DTW's Numba kernels. A thread takes a pair, and sweeps its anti-diagonals, whose cells vectorise."""

import math
from typing import Any

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel
from gradops.ops.dtw.cpu.backward import distribute
from gradops.ops.dtw.cpu.cells import cell_count, item, limits_of, rows_of, tolls_of
from gradops.ops.dtw.cpu.forward import accumulate, follow
from gradops.ops.dtw.cpu.totals import RECEDES, RISES


@TaskKernel
def sweep_pair(
    pair: int,
    xs: Array,
    x_of_pair: Array,
    ys: Any,
    y_of_pair: Any,
    extents: Array,
    settings: Array,
    monotonic: bool,
    subsequence: bool,
    manhattan: bool,
    least: float,
    exact: bool | None,
    dxs: Any,
    dx_of_pair: Any,
    dys: Any,
    dy_of_pair: Any,
    settings_moves: Any,
    values: Array,
    outs: tuple[Array, Array, Array],
    tallies: Any,
) -> None:
    """An out that is not wanted has no items, so that all uses share one compiled kernel."""
    x, y, limits = xs[x_of_pair[pair]], item(ys, y_of_pair, pair), limits_of(extents[pair], subsequence)
    keeps = len(outs[0]) + len(outs[1]) > 0 or tallies is not None
    weights = np.empty((2, cell_count(limits) if keeps else limits.rows), x.dtype)
    gamma, tolls = settings[pair, 0], tolls_of(limits, settings[pair, 1], monotonic)
    value = values[pair] = accumulate(x, y, limits, tolls, gamma, manhattan, exact, None, weights)
    if keeps and value != math.inf:
        dx, dy = item(dxs, dx_of_pair, pair), item(dys, dy_of_pair, pair)
        if dxs is None:
            changes = None
        else:
            changes = follow(weights, limits, gamma, settings_moves[pair], x, y, dx, dy, manhattan)
        distribute(weights, changes, value, limits, least, x, y, dx, dy, manhattan, pair, outs, tallies)


@TaskKernel
def trace_pair(
    pair: int,
    costs: Array,
    cost_of_pair: Array,
    extents: Array,
    settings: Array,
    monotonic: bool,
    subsequence: bool,
    stays: bool,
    paths: Array,
) -> None:
    """The paths hold -1 already."""
    limits, path = limits_of(extents[pair], subsequence), paths[pair]
    choices = np.empty((1, cell_count(limits)), np.uint8)
    tolls = tolls_of(limits, settings[pair, 1], monotonic)
    value = accumulate(costs[cost_of_pair[pair]], None, limits, tolls, 0.0, False, None, stays, choices)
    if not value < math.inf:
        return
    i, j, start, count = limits.rows - 1, limits.columns - 1, choices.shape[1], 0
    for diagonal in range(i + j, -1, -1):
        first, stop = rows_of(diagonal, limits)
        start -= stop - first
        if i + j == diagonal and first <= i < stop:
            if i < limits.frames:
                path[count, 0], path[count, 1] = i, j
                count += 1
            choice = choices[0, start + i - first]
            i, j = i - (choice & RISES > 0), j - (choice & RECEDES > 0)
    for early in range(count // 2):
        late = count - 1 - early
        for side in range(2):
            path[early, side], path[late, side] = path[late, side], path[early, side]
