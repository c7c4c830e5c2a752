"""The hard sort that comes before a fit."""

import concurrent.futures
import contextlib
import math

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, shared_rows
from gradops._core.cpu import TaskKernel, shared_entry, thread_count

# Fewer would not repay starting a thread.
ENTRIES_A_THREAD = 1 << 17


def descending_order(x: Tensor, rows: Array, mask: Tensor | None, sign: int) -> Array:
    """A stable order of sign * x with the dropped entries last, in the low 32 bits of each number."""
    if x.dtype == torch.float64:
        keys = torch.where(x.isnan(), 0, -sign * x.detach())
        return as_rows(
            (keys if mask is None else torch.where(mask, keys, math.nan)).argsort(dim=-1, stable=True)
        )
    # NumPy's vectorised sort of packed keys and positions is several times faster than any argsort.
    packed = np.empty(rows.shape, np.int64)
    _pack_rows(rows.view(np.int32), *shared_rows(mask, x), sign, packed, tasks=len(rows), work=rows.size)
    _sort_rows(packed)
    return packed


def _sort_rows(rows: Array) -> None:
    """On Python's threads, since one of torch's aborts the process if it wants the GIL at exit."""
    threads = min(thread_count(rows.size), len(rows), rows.size // ENTRIES_A_THREAD)
    if threads > 1:
        # Python starts no threads once the main one has ended.
        with contextlib.suppress(RuntimeError), concurrent.futures.ThreadPoolExecutor(threads) as pool:
            list(pool.map(np.ndarray.sort, np.array_split(rows, threads)))
            return
    rows.sort()


@TaskKernel
def _pack_rows(row: int, bits: Array, mask: Array | None, mask_rows: Array, sign: int, packed: Array) -> None:
    bits, mask_row, packed = bits[row], mask_rows[row], packed[row]
    for position in range(len(bits)):
        magnitude = min(bits[position] & 0x7FFFFFFF, 0x7FFFFFFE)
        key = sign * magnitude if bits[position] < 0 else -sign * magnitude
        if mask is not None and not shared_entry(mask, mask_row, position):
            key = 0x7FFFFFFF
        packed[position] = key << 32 | position
