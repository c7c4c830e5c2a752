"""Converts and checks in one pass, in Numba."""

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, numba_type
from gradops._core.cpu import TaskKernel
from gradops._core.layout import cdiv
from gradops._core.masks.reference import check

ELEMENTS_A_TASK = 1 << 14


def to_bool(values: Tensor, name: str, rate: str | None, out: Tensor) -> None:
    dense = values.to(numba_type(values.dtype))
    if dense.stride() != out.stride():
        dense = torch.empty_like(out, dtype=dense.dtype).copy_(dense)
    source, target = dense.numpy().ravel("K"), out.numpy().ravel("K")
    # What a mask may hold besides 0 and 1.
    full = source.dtype.type(255 if values.dtype == torch.uint8 else 1)
    invalid = np.zeros(1, bool)
    tasks = cdiv(len(target), ELEMENTS_A_TASK)
    _convert(source, rate is None, full, target, invalid, tasks=tasks, work=len(target))
    if invalid[0]:
        check(values, name, rate)


@TaskKernel
def _convert(task: int, values: Array, is_mask: bool, full: float, out: Array, invalid: Array) -> None:
    first, valid = task * ELEMENTS_A_TASK, True
    values, out = values[first : first + ELEMENTS_A_TASK], out[first:]
    for place in range(len(values)):
        value = values[place]
        out[place] = value != 0
        if is_mask:
            valid &= (value == 0) | (value == 1) | (value == full)
        elif isinstance(value, (np.float32, np.float64)):
            valid &= (value >= 0) & (value - np.floor(value) == 0)
        else:
            valid &= value >= 0
    if not valid:
        invalid[0] = True
