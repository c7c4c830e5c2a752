"""The soft histogram in Numba. Rows are cut into pieces by size alone, so threads never change the bits."""

import math

import numpy as np
from numba import prange
from torch import Tensor

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, helper, shared_rows

PIECE = 1 << 16


def histogram(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, out: Tensor) -> None:
    values = as_rows(x)
    piece = max(PIECE, 16 * bins)
    partial = np.zeros((len(values), -(-x.shape[-1] // piece), bins))
    _count_pieces(values, *shared_rows(weight, x, dtype=x.dtype), low, high, piece, partial, work=x.numel())
    with filling_rows(out) as result:
        result[:] = partial.sum(1)


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool, out: Tensor) -> None:
    with filling_rows(out) as result:
        _interpolate_pieces(as_rows(x), as_rows(table), low, high, slope, PIECE, result, work=x.numel())


@helper
def _place(value: float, bins: int, low: float, scale: float) -> tuple[int, float]:
    """The value's left node and how far it lies towards the right one. A NaN gets node 0."""
    position = (value - low) * scale
    position = min(position, bins - 1.0) if position > 0 else 0.0
    node = min(int(position), bins - 2)
    return node, position - node


@Kernel
def _count_pieces(
    x: Array, weight: Array | None, weight_row: Array, low: float, high: float, piece: int, partial: Array
) -> None:
    pieces = partial.shape[1]
    for task in prange(x.shape[0] * pieces):
        row, part = divmod(np.int64(task), pieces)
        start = part * piece
        _count(x[row, start : start + piece], weight, weight_row[row], start, low, high, partial[row, part])


@helper
def _count(
    x: Array, weight: Array | None, weight_row: int, start: int, low: float, high: float, counts: Array
) -> None:
    scale = (len(counts) - 1) / (high - low)
    spoiled = False
    for column, value in enumerate(x):
        mass = 1.0
        if weight is not None:
            mass = weight[weight_row, min(start + column, weight.shape[1] - 1)]
        spoiled |= math.isnan(value) or not math.isfinite(mass)
        node, fraction = _place(value, len(counts), low, scale)
        counts[node] += mass * (1 - fraction)
        counts[node + 1] += mass * fraction
    if spoiled:
        counts[:] = math.nan


@Kernel
def _interpolate_pieces(
    x: Array, table: Array, low: float, high: float, slope: bool, piece: int, out: Array
) -> None:
    pieces = -(-x.shape[1] // piece)
    for task in prange(x.shape[0] * pieces):
        row, part = divmod(np.int64(task), pieces)
        start, stop = part * piece, (part + 1) * piece
        _interpolate(x[row, start:stop], table[row], low, high, slope, out[row, start:stop])


@helper
def _interpolate(x: Array, table: Array, low: float, high: float, slope: bool, out: Array) -> None:
    scale = (len(table) - 1) / (high - low)
    for column, value in enumerate(x):
        node, fraction = _place(value, len(table), low, scale)
        rise = table[node + 1] - table[node]
        if math.isnan(value):
            out[column] = math.nan
        elif slope:
            out[column] = rise * scale if low <= value <= high else 0
        else:
            out[column] = table[node] + fraction * rise
