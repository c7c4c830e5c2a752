"""The weights of a quantile in Numba. `quantile_weights` explains them."""

import math

from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows
from gradops._core.cpu import TaskKernel, helper
from gradops.ops.sort.quantile_weights import HALVINGS, NODE_WEIGHTS, NODES, SERIES_TERMS, SLIVER


def quantile_window(levels: Tensor, counts: Tensor, width: int, weights: Tensor, places: Tensor) -> None:
    with filling_rows(weights) as weight_rows, filling_rows(places) as place_rows:
        inputs = as_rows(levels).ravel(), as_rows(counts).ravel()
        _windows(*inputs, weight_rows, place_rows, tasks=len(place_rows), work=len(NODES) * weights.numel())


@TaskKernel
def _windows(row: int, levels: Array, counts: Array, weights: Array, places: Array) -> None:
    q, n, weights, places = levels[row], float(counts[row]), weights[row], places[row]
    level = min(q, 1 - q)
    is_valid = level >= 0 and n > 0
    a, span = (n + 1) * level, math.sqrt(n)
    start = _densest_start(a, n, span)
    for column in range(len(weights)):
        cell = start // 1 + column
        low, high, weight = max(cell, start), min(cell + 1, start + span), 0.0
        if is_valid and high - low > SLIVER * n:
            if cell > 0:
                for node in range(len(NODES)):
                    weight += NODE_WEIGHTS[node] * _density(low + NODES[node] * (high - low), a, n)
                weight *= a * (high - low)
            else:
                weight = _mass_below(min(high, n / 2), a, n) - _mass_below(low, a, n)
        weights[column] = weight if is_valid else math.nan
        places[column] = (n - 1 - cell if q > 0.5 else cell) if weight > 0 else -1


@helper
def _densest_start(a: float, n: float, span: float) -> float:
    start, step = 0.0, n - span
    for _ in range(HALVINGS):
        step /= 2
        t = start + step
        if (a - 1) * math.log((t + span) / t) > (n - a) * math.log((n - t) / (n - t - span)):
            start = t
    return start


@helper
def _density(t: float, a: float, n: float) -> float:
    middle = max(a * n / (n + 1), 0.5)
    return math.exp((a - 1) * math.log(t / middle) + (n - a) * math.log((n - t) / (n - middle)))


@helper
def _mass_below(t: float, a: float, n: float) -> float:
    series = 1.0
    for term in range(SERIES_TERMS - 1, -1, -1):
        series = 1 + series * (n + 1 + term) / (a + 1 + term) * (t / n)
    return t * (1 - t / n) * _density(t, a, n) * series if t > 0 else 0.0
