"""The typical gap of a sorted row, and the part of the ranks' gradient that passes through it."""

import math

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, inlined
from gradops.ops.sort.gaps import CLIFF, FIRST, GAP, LENGTH, MARGIN, TRIMMED
from gradops.ops.sort.ranges import LARGEST_FLOAT
from gradops.ops.sort.reference import ORDER, START


@helper
def finite_range(s: Array) -> tuple[int, int]:
    first, last = 0, len(s)
    while first < last and s[first] == math.inf:
        first += 1
    while first < last and s[last - 1] == -math.inf:
        last -= 1
    return first, last


@inlined
def gap_weight(position: int, first: float, length: float, trimmed: float) -> float:
    """That of the gap above a sorted position."""
    above, size = position - first - trimmed, length - 2 * trimmed
    pairs, total = max(above * (size - above), 0.0), max(size * (size**2 - 1), 1.0) / 6
    if trimmed > 0:
        pairs *= 16 * length**2 - 25 * (size**2 - 1) + 50 * pairs
        total *= 16 * length**2 - 15 * size**2 + 35
    return pairs * (1 / total)


@inlined
def _trimmed(s: Array, first: int, last: int) -> int:
    """A tenth, if the values between the outer tenths vary."""
    tenth = (last - first + 5) // 10
    return tenth if tenth and s[first + tenth] > s[last - 1 - tenth] else 0


@helper
def _window(s: Array, first: int, last: int) -> tuple[int, int, int]:
    """The range of the finite values to measure, and how many at each end have no weight."""
    half_range = s[first] / 2 - s[last - 1] / 2 if first < last else 0.0
    trimmed = _trimmed(s, first, last)
    for cliff in range(first + 1, last):
        if s[cliff - 1] / 2 - s[cliff] / 2 > CLIFF * half_range:
            upper, lower, length = cliff - first, last - cliff, float(last - first)
            upper_varies, lower_varies = s[first] > s[cliff - 1], s[cliff] > s[last - 1]
            if not (upper_varies or lower_varies):
                is_wide = 12.0 * upper * lower * half_range > length * (length**2 - 1)
                return first, last, (last - first + 1) // 2 if is_wide else 0
            if upper_varies and (upper >= lower or not lower_varies):
                last = cliff if lower > trimmed else last
            elif upper > trimmed:
                first = cliff
            break
    return first, last, _trimmed(s, first, last)


@helper
def measure(s: Array, gaps: Array) -> None:
    """Fills the `gaps` of descending values."""
    first, last, trimmed = _window(s, *finite_range(s))
    window, half = (float(first), float(last - first), float(trimmed)), 0.0
    for position in range(first + trimmed + 1, last - trimmed):
        half += gap_weight(position, *window) * (s[position - 1] / 2 - s[position] / 2)
    gaps[FIRST], gaps[LENGTH], gaps[TRIMMED] = window
    gaps[GAP] = min(2 * half, LARGEST_FLOAT)


@helper
def unit(gaps: Array, kl: bool) -> float:
    return MARGIN * (gaps[GAP] or 1.0) * (max(gaps[LENGTH], 1.0) / 2 if kl else 1.0)


@TaskKernel
def through_gaps(
    row: int,
    x: Array,
    blocks: Array,
    gaps: Array,
    strength: float,
    kl: bool,
    sign: int,
    by_x: Array,
    by_logarithm: Array,
) -> None:
    """`by_x` comes with each gradient less its block's mean."""
    x, blocks, gaps, by_x = x[row], blocks[row], gaps[row], by_x[row]
    rate, stretch = 1 / max(strength * unit(gaps, kl), 1e-300), 0.0
    for position in range(len(x)):
        start, place = blocks[START, position], blocks[ORDER, position]
        offset = np.float64(x[place]) - x[blocks[ORDER, start]] if start < position else 0.0
        stretch += by_x[place] * (sign * rate * offset)
    window, pull, above = (gaps[FIRST], gaps[LENGTH], gaps[TRIMMED]), stretch / (gaps[GAP] or 1.0), 0.0
    for position in range(len(x)):
        place, below = blocks[ORDER, position], gap_weight(position + 1, *window)
        by_x[place] = sign * (by_x[place] * rate - pull * (below - above))
        above = below
    by_logarithm[row, 0] = -stretch


@TaskKernel
def offset_rows(row: int, x: Array, blocks: Array, out: Array) -> None:
    x, blocks, out = x[row], blocks[row], out[row]
    for position in range(len(x)):
        start, place = blocks[START, position], blocks[ORDER, position]
        out[place] = x[place] - x[blocks[ORDER, start]] if start < position else 0


@TaskKernel
def slope_rows(row: int, blocks: Array, gaps: Array, out: Array) -> None:
    blocks, gaps, out = blocks[row], gaps[row], out[row]
    window = gaps[FIRST], gaps[LENGTH], gaps[TRIMMED]
    for position in range(len(out)):
        rise = gap_weight(position + 1, *window) - gap_weight(position, *window)
        out[blocks[ORDER, position]] = rise / gaps[GAP] if gaps[GAP] > 0 else 0
