"""Converts and checks in one pass, in Numba."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gradops._core.cpu import Array, Kernel, inlined, signed
from gradops._core.masks.reference import check

ELEMENTS_A_TASK = 1 << 14


def to_bool(values: Tensor, name: str, rate: str | None, out: Tensor) -> None:
    dense = values.float() if values.dtype in (torch.float16, torch.bfloat16) else values
    if dense.stride() != out.stride():
        dense = torch.empty_like(out, dtype=dense.dtype).copy_(dense)
    source, target = dense.numpy().ravel("K"), out.numpy().ravel("K")
    # What a mask may hold besides 0 and 1.
    full = source.dtype.type(255 if values.dtype == torch.uint8 else 1)
    invalid = np.zeros(1, bool)
    _convert(source, rate is None, full, target, invalid, work=len(target))
    if invalid[0]:
        check(values, name, rate)


@Kernel
def _convert(values: Array, is_mask: bool, full: float, out: Array, invalid: Array) -> None:
    for task in prange((len(out) - 1) // ELEMENTS_A_TASK + 1):
        first = signed(task) * ELEMENTS_A_TASK
        if not _convert_part(values[first : first + ELEMENTS_A_TASK], is_mask, full, out[first:]):
            invalid[0] = True


@inlined
def _convert_part(values: Array, is_mask: bool, full: float, out: Array) -> bool:
    """Whether all the values are valid."""
    valid = True
    for place in range(len(values)):
        value = values[place]
        out[place] = value != 0
        if isinstance(value, (np.float32, np.float64)):
            valid &= (value >= 0) & (value - np.floor(value) == 0)
        else:
            valid &= (value == 0) | (value == 1) | (value == full) if is_mask else value >= 0
    return valid
