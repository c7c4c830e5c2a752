"""A row's typical gap, which `sort.gaps` defines."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort import gaps, ranges
from gradops.ops.sort.gaps import Window

GAP = tl.constexpr(gaps.GAP)
FIELDS = tl.constexpr(gaps.FIELDS)
MARGIN = tl.constexpr(gaps.MARGIN)
CLIFF = tl.constexpr(gaps.CLIFF)
LARGEST_FLOAT = tl.constexpr(ranges.LARGEST_FLOAT)


class Cliff(NamedTuple):
    upper: tl.tensor
    """How many values lie above it, or 0 if the row has none."""
    upper_varies: tl.tensor
    lower_varies: tl.tensor


@triton.jit
def tenth(length: tl.tensor) -> tl.tensor:
    """How many values at each end have no weight, if the others vary."""
    return (length + 5) // 10


@triton.jit
def has_two_values(cliff: Cliff) -> tl.tensor:
    return (cliff.upper > 0) & ~cliff.upper_varies & ~cliff.lower_varies


@triton.jit
def trimmed_of_two_values(cliff: Cliff, length: tl.tensor, distance: tl.tensor) -> tl.tensor:
    upper, n = cliff.upper.to(tl.float64), length.to(tl.float64)
    return tl.where(6 * upper * (n - upper) * distance > n * (n * n - 1), (length + 1) // 2, 0)


@triton.jit
def beside(cliff: Cliff, length: tl.tensor, trimmed: tl.tensor) -> tl.tuple:
    """How many upper values to skip, and how many to measure. Those that are trimmed anyway can stay."""
    keeps_upper = cliff.upper_varies & ((cliff.upper >= length - cliff.upper) | ~cliff.lower_varies)
    dropped = tl.where(keeps_upper, length - cliff.upper, cliff.upper)
    dropped = tl.where(has_two_values(cliff) | (dropped <= trimmed), 0, dropped)
    return tl.where(keeps_upper, 0, dropped), length - dropped


@triton.jit
def window_of(first: tl.tensor, length: tl.tensor, trimmed: tl.tensor) -> Window:
    return Window(first.to(tl.float64), length.to(tl.float64), trimmed.to(tl.float64))


@triton.jit
def weights(position: tl.tensor, window: Window) -> tl.tensor:
    """The weight of the gap above each sorted position, times `total_weight`."""
    first, length, trimmed = window
    above, size = position.to(tl.float64) - (first + trimmed), length - 2 * trimmed
    pairs = tl.maximum(above * (size - above), 0)
    base = tl.where(trimmed > 0, 16 * length * length - 25 * (size * size - 1), 1)
    return pairs * (base + tl.where(trimmed > 0, 50, 0) * pairs)


@triton.jit
def total_weight(window: Window) -> tl.tensor:
    length, trimmed = window.length, window.trimmed
    size = length - 2 * trimmed
    taper = tl.where(trimmed > 0, 16 * length * length - 15 * size * size + 35, 1)
    return tl.maximum(size * (size * size - 1), 1) * taper / 6


@triton.jit
def unit(gap: tl.tensor, length: tl.tensor, KL: tl.constexpr) -> tl.tensor:
    value = tl.full((), MARGIN, tl.float64) * tl.where(gap > 0, gap, 1)
    return value * (tl.maximum(length, 1) / 2) if KL else value


@triton.jit
def load_window(gaps_ptr: tl.tensor, rows: tl.tensor, real: tl.tensor) -> Window:
    window: tl.tuple = ()
    for field in tl.static_range(GAP):
        window += (tl.load(gaps_ptr + rows * FIELDS + field, real, 0),)
    return Window(*window)


@triton.jit
def store(gaps_ptr: tl.tensor, rows: tl.tensor, real: tl.tensor, window: Window, gap: tl.tensor) -> None:
    """For columns of rows. It is one store, since each adds to a large kernel's time to compile."""
    field, value = tl.arange(0, FIELDS)[None, :], tl.minimum(gap, tl.full((), LARGEST_FLOAT, tl.float64))
    for place in tl.static_range(GAP):
        value = tl.where(field == place, window[place], value)
    tl.store(gaps_ptr + rows * FIELDS + field, value, real)
