"""An entry's term and its gate, which `gather/terms.py` defines, as arrays and in Numba."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, as_array
from gradops._core.cpu import inlined
from gradops._core.private.numba import helper
from gradops.ops.gather.cpu.memory import CACHE_LINE, prefetch_slice
from gradops.ops.vector_math import exp

PREFETCHED_BYTES = 512

GATES = (None, "tie", "exp", "level", "kept")
TIE, EXP, LEVEL = map(GATES.index, ("tie", "exp", "level"))


def constant(number: int) -> tuple[int, ...]:
    """A tuple of that length, which Numba compiles in. Loops that branch on it then vectorise."""
    return (0,) * number


def as_table(tensor: Tensor | None, trailing: int) -> Any:
    """An array of groups by rows by columns, or None."""
    if tensor is None:
        return None
    shape, axis = tensor.shape, tensor.ndim - trailing - 1
    return as_array(tensor).reshape(math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :]))


def by_entry(tensor: Tensor | None, keys: Tensor, *heads: int) -> Any:
    """An array of items by entries, and perhaps by heads, or None."""
    items = math.prod(keys.shape[:-1])
    return None if tensor is None else as_array(tensor).reshape(items, keys.shape[-1], *heads)


def _level(x: Any, weight: Any) -> Any:
    return x if weight is None else x * weight


# It is not `inlined`, which would fuse the product into a later difference: a level would miss its own peak.
level_of = helper(_level, forceinline=True, _nrt=False)


@inlined
def entry_at(order: Array | None, item: int, place: int) -> int:
    return place if order is None else order[item, place]


@inlined
def prefetch_row(table: Array | None, group: int, row: int) -> None:
    if table is not None:
        start = np.intp(table.ctypes.data) + group * table.strides[0] + row * table.strides[1]
        for offset in range(0, min(table.strides[1], PREFETCHED_BYTES), 2 * CACHE_LINE):
            prefetch_slice(start + offset, table.strides[1] - offset)


@inlined
def element(table: Array | None, group: int, row: int, column: int) -> Any:
    """None for None."""
    if table is None:
        return None
    return table[group, row, column]


@inlined
def passed(term: Any, level: Any, peak: Any, gate: int, nothing: Any) -> Any:
    """What the gate lets through of a term: `nothing` where it is closed."""
    if peak is None:
        if gate == LEVEL:
            return nothing if level == 0 else term * level
        return nothing if level == -math.inf else term
    if gate == TIE:
        return term if (level == peak) | (level != level) else nothing
    gap = level - peak
    factor = exp(type(gap)(0) if level == peak else gap)
    product = term * factor
    return nothing if (level == -math.inf) | (factor == 0) else product
