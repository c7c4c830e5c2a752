"""The hard sort that comes before a fit."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gradops._core.cpu import PARALLEL_WORK, Array, Kernel, as_rows, helper, shared_entry, shared_rows


def descending_order(x: Tensor, rows: Array, mask: Tensor | None, sign: int) -> Array:
    """A stable order of sign * x with the dropped entries last, in the low 32 bits of each number."""
    if x.dtype == torch.float64:
        keys = torch.where(x.isnan(), 0, -sign * x.detach())
        return as_rows(
            (keys if mask is None else torch.where(mask, keys, math.nan)).argsort(dim=-1, stable=True)
        )
    # NumPy's vectorised sort of packed keys and positions is several times faster than any argsort.
    packed = np.empty(rows.shape, np.int64)
    _pack_rows(rows.view(np.int32), *shared_rows(mask, x), sign, packed, work=rows.size)
    threads = min(torch.get_num_threads(), len(rows), rows.size // (4 * PARALLEL_WORK))
    if threads > 1:
        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(np.ndarray.sort, np.array_split(packed, threads)))
    else:
        packed.sort()
    return packed


@Kernel
def _pack_rows(bits: Array, mask: Array | None, mask_row: Array, sign: int, packed: Array) -> None:
    for row in prange(len(bits)):
        _pack(bits[row], mask, mask_row[row], sign, packed[row])


@helper
def _pack(bits: Array, mask: Array | None, mask_row: int, sign: int, packed: Array) -> None:
    for position in range(len(bits)):
        magnitude = min(bits[position] & 0x7FFFFFFF, 0x7FFFFFFE)
        key = sign * magnitude if bits[position] < 0 else -sign * magnitude
        if mask is not None and not shared_entry(mask, mask_row, position):
            key = 0x7FFFFFFF
        packed[position] = key << 32 | position
