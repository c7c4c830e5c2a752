"""Finds each long row's finite values and parameters once, for all the kernels that fit it."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import block_range
from gradops.ops.sort.gpu import problem
from gradops.ops.sort.gpu.problem import (
    FIT,
    KL_RANK,
    KL_SORT,
    LARGEST,
    RANK,
    SHRINK,
    SORT,
    TOP_K,
    WEIGHTED_FIT,
    Mode,
)

# What is noted for each row, as float64.
FIRST = tl.constexpr(0)  # where its finite values start
LAST = tl.constexpr(1)  # where they end
COUNT = tl.constexpr(2)  # how many entries are kept
TOP = tl.constexpr(3)  # the count or k, or for a kl sort the greatest finite value
STRENGTH = tl.constexpr(4)
SPOILED = tl.constexpr(5)
SCALE = tl.constexpr(6)  # what its values are multiplied by, as the strength has been: see `sort.ranges`
NOTES = tl.constexpr(8)


class Row(NamedTuple):
    first: tl.tensor
    last: tl.tensor
    count: tl.tensor
    top: tl.tensor
    strength: tl.tensor
    spoiled: tl.tensor
    factor: tl.tensor
    """The scale, with the sign that makes the values descend."""


@triton.jit
def count_above(
    values_ptr: tl.tensor, sign: tl.tensor, count: tl.tensor, bound: tl.tensor, OR_AT: tl.constexpr
) -> tl.tensor:
    """Binary search in descending rows. It looks at the nearer end first, which nearly always settles it."""
    low, high = tl.zeros_like(count), count
    middle = low if OR_AT else high - 1
    while tl.max(high - low) > 0:
        searching = low < high
        value = sign * tl.load(values_ptr + middle, searching, 0).to(tl.float64)
        is_above = value >= bound if OR_AT else value > bound
        low = tl.where(searching & is_above, middle + 1, low)
        high = tl.where(searching & ~is_above, middle, high)
        middle = (low + high) // 2
    return low


@triton.jit
def note_rows(
    values_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    k_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    constant_strength: tl.float64,
    row_count: tl.int64,
    n: tl.int32,
    sizes: tl.tuple,
    k_strides: tl.tuple,
    strength_strides: tl.tuple,
    MODE: Mode,
    SIGN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), LANES)
    real = rows < row_count
    count = tl.where(real, n, 0) if counts_ptr is None else tl.load(counts_ptr + rows, real, 0).to(tl.int32)
    strength = problem.row_parameter(strengths_ptr, constant_strength, rows, real, sizes, strength_strides)
    k = problem.row_parameter(k_ptr, 0.0, rows, real, sizes, k_strides)
    first, last, valid = tl.zeros_like(count), count, problem.are_valid(strength, k, strengths_ptr)
    scale, top = tl.full(rows.shape, 1, tl.float64), k if MODE == TOP_K else count
    if MODE != FIT and MODE != WEIGHTED_FIT:
        values_ptr += rows * n
        # A sort leaves any NaN at one end.
        head, tail = tl.load(values_ptr, count > 0, 0), tl.load(values_ptr + count - 1, count > 0, 0)
        valid &= (head.to(tl.float64) == head) & (tail.to(tl.float64) == tail)
        searched = tl.where(valid, count, 0)
        first = count_above(values_ptr, SIGN, searched, math.inf, True)
        last = count_above(values_ptr, SIGN, searched, -math.inf, False)
        peak = SIGN * tl.load(values_ptr + first, first < last, 0).to(tl.float64)
        bottom = tl.load(values_ptr + last - 1, first < last, 0).to(tl.float64)
        size = tl.maximum(tl.abs(peak), tl.abs(bottom))
        largest = tl.full((), LARGEST, tl.float64)
        if MODE == KL_SORT:
            top = peak
        elif MODE == SORT:
            strength = tl.minimum(strength, largest / size)
        elif MODE == RANK or MODE == TOP_K or MODE == KL_RANK:
            scale = tl.where(tl.maximum(size, strength) > largest, tl.full((), SHRINK, tl.float64), scale)
            strength *= scale
    notes_ptr += rows * NOTES
    tl.store(notes_ptr + FIRST, first, real)
    tl.store(notes_ptr + LAST, last, real)
    tl.store(notes_ptr + COUNT, count, real)
    tl.store(notes_ptr + TOP, top, real)
    tl.store(notes_ptr + STRENGTH, strength, real)
    tl.store(notes_ptr + SPOILED, tl.where(valid, 0, 1), real)
    tl.store(notes_ptr + SCALE, scale, real)


@triton.jit
def open_rows(notes_ptr: tl.tensor, rows: tl.tensor, real: tl.tensor, SIGN: tl.constexpr) -> Row:
    """Rows that are not real are empty."""
    notes: tl.tuple = ()
    for note in tl.static_range(SCALE + 1):
        notes += (tl.load(notes_ptr + rows * NOTES + note, real, 0),)
    first, last, count = notes[FIRST].to(tl.int32), notes[LAST].to(tl.int32), notes[COUNT].to(tl.int32)
    return Row(first, last, count, notes[TOP], notes[STRENGTH], notes[SPOILED] != 0, SIGN * notes[SCALE])
