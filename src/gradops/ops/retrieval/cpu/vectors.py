"""Scales vectors to length 1."""

import math

from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows


def unit_vectors(x: Tensor, unit: Tensor, inverse_length: Tensor) -> None:
    _normalise(*map(as_rows, (x, unit, inverse_length)), tasks=inverse_length.numel(), work=x.numel())


@TaskKernel
def _normalise(row: int, x: Array, unit: Array, inverse_length: Array) -> None:
    peak = squares = 0.0
    for column in range(x.shape[1]):
        peak = max(peak, abs(x[row, column]))
    peak = peak if peak > 0 else 1.0
    for column in range(x.shape[1]):
        unit[row, column] = scaled = x[row, column] / peak  # which keeps the squares in range
        squares += scaled * scaled
    shrink = 0.0 if squares == 0 else 1 / math.sqrt(squares)
    for column in range(x.shape[1]):
        unit[row, column] *= shrink
    inverse_length[row, 0] = shrink / peak
