"""Scaling vectors to length 1, and the Jacobian of that."""

import math
from typing import Any

from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows
from gradops._core.cpu import TaskKernel


def unit_vectors(x: Tensor, out: Tensor) -> None:
    unit_vectors_jacobian(None, x, out)


def unit_vectors_jacobian(move: Tensor | None, x: Tensor, out: Tensor) -> None:
    moves = None if move is None else as_rows(move)
    with filling_rows(out) as rows:
        scale_to_unit(as_rows(x), moves, rows, tasks=len(rows), work=x.numel())


@TaskKernel
def scale_to_unit(row: int, xs: Array, moves: Any, outs: Array) -> None:
    """Dividing by the largest entry first keeps the squares in range."""
    x, peak, square, radial = xs[row], 0.0, 0.0, 0.0
    for entry in x:
        peak = max(peak, abs(entry))
    peak = peak or 1.0
    for feature in range(len(x)):
        square += (x[feature] / peak) ** 2
        if moves is not None:
            radial += x[feature] / peak * moves[row, feature]
    shrink = 1 / math.sqrt(square) if square else 0.0
    for feature in range(len(x)):
        unit = x[feature] / peak * shrink
        if moves is None:
            outs[row, feature] = unit
        else:
            outs[row, feature] = (moves[row, feature] - unit * radial * shrink) * (shrink / peak)
