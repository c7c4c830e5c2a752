"""Scaling frames to length 1, and the Jacobian of that."""

import math
from typing import Any

from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows
from gradops._core.cpu import TaskKernel


def unit_frames(x: Tensor, out: Tensor) -> None:
    unit_frames_jacobian(None, x, out)


def unit_frames_jacobian(move: Tensor | None, x: Tensor, out: Tensor) -> None:
    moves = None if move is None else as_rows(move)
    with filling_rows(out) as rows:
        scale_frame(as_rows(x), moves, rows, tasks=len(rows), work=x.numel())


@TaskKernel
def scale_frame(frame: int, xs: Array, moves: Any, outs: Array) -> None:
    """Dividing by the largest entry first keeps the squares in range."""
    x, peak, square, radial = xs[frame], 0.0, 0.0, 0.0
    for entry in x:
        peak = max(peak, abs(entry))
    peak = peak or 1.0
    for feature in range(len(x)):
        square += (x[feature] / peak) ** 2
        if moves is not None:
            radial += x[feature] / peak * moves[frame, feature]
    shrink = 1 / math.sqrt(square) if square else 0.0
    for feature in range(len(x)):
        unit = x[feature] / peak * shrink
        if moves is None:
            outs[frame, feature] = unit
        else:
            outs[frame, feature] = (moves[frame, feature] - unit * radial * shrink) * (shrink / peak)
