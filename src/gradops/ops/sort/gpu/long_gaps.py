"""Turns the strengths of long rows from typical gaps into distances, before their fit.

Each row's window is found first, then its gap is summed tile by tile, and then its notes are changed.
"""

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import cdiv, next_power_of_two, plan
from gradops._core.variants import is_small, unhinted
from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.gpu.problem import KL_RANK, LARGEST, Mode
from gradops.ops.sort.gpu.rows import NOTES, SCALE, STRENGTH, count_above, open_rows

LANES = 32
LARGEST_TILE = 1024
ELEMENTS_A_WARP = 256


def measure(mode: Mode, sign: int, values: Tensor, notes: Tensor, row_gaps: Tensor | None) -> None:
    """For contiguous rows that descend once they are multiplied by the sign."""
    row_count = values.numel() // values.shape[-1]
    find, add, note = _plan(mode.value, sign, row_count, values.shape[-1])
    row_gaps = notes.new_empty((row_count, gaps.FIELDS.value)) if row_gaps is None else row_gaps
    sums = notes.new_empty((row_count, add.programs // row_count))
    find(values, notes, row_gaps)
    add(values, notes, row_gaps, sums)
    note(notes, row_gaps, sums.sum(-1))


@plan
def _plan(mode: int, sign: int, row_count: int, n: int) -> tuple[Launch, Launch, Launch]:
    tile = LARGEST_TILE if is_small(row_count, n) else min(max(next_power_of_two(n), LANES), LARGEST_TILE)
    programs, lanes = (
        cdiv(row_count, LANES),
        {"row_count": unhinted(row_count), "LANES": LANES, "num_warps": 1},
    )
    warps = cdiv(tile, ELEMENTS_A_WARP)
    return (
        Launch(find_windows, programs, n=unhinted(n), SIGN=sign, **lanes),
        Launch(sum_gaps, row_count * cdiv(n, tile), n=unhinted(n), SIGN=sign, TILE=tile, num_warps=warps),
        Launch(note_gaps, programs, MODE=mode, **lanes),
    )


@triton.jit
def _value(values_ptr: tl.tensor, factor: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return factor * tl.load(values_ptr, wanted, 0).to(tl.float64)


@triton.jit
def _trimmed(values_ptr: tl.tensor, factor: tl.tensor, length: tl.tensor) -> tl.tensor:
    tenth = gaps.tenth(length)
    top = _value(values_ptr + tenth, factor, length > 0)
    return tl.where(top > _value(values_ptr + length - 1 - tenth, factor, length > 0), tenth, 0)


@triton.jit
def find_windows(
    values_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    SIGN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), LANES)[:, None]
    real = rows < row_count
    row = open_rows(notes_ptr, rows, real, SIGN)
    finite_ptr, factor, length = values_ptr + rows * n + row.first, row.factor, row.last - row.first
    top, bottom = _value(finite_ptr, factor, length > 0), _value(finite_ptr + length - 1, factor, length > 0)
    # Only the gap across the middle of the range can be a cliff.
    upper = count_above(finite_ptr, factor, length, (top + bottom) / 2, False)
    above = _value(finite_ptr + upper - 1, factor, upper > 0)
    below = _value(finite_ptr + upper, factor, upper > 0)
    upper = tl.where(above - below > (top - bottom) * gaps.CLIFF, upper, 0)
    cliff = gaps.Cliff(upper, (upper > 0) & (top > above), below > bottom)
    skipped, length = gaps.beside(cliff, length, _trimmed(finite_ptr, factor, length))
    trimmed = gaps.trimmed_of_two_values(cliff, length, (top - bottom) / tl.abs(factor))
    trimmed = tl.where(gaps.has_two_values(cliff), trimmed, _trimmed(finite_ptr + skipped, factor, length))
    window = gaps.window_of(row.first + skipped, length, trimmed)
    gaps.store(gaps_ptr, rows, real, window, tl.zeros_like(top))


@triton.jit
def sum_gaps(
    values_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    n: tl.int32,
    SIGN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each tile's term of its row's typical gap."""
    tiles = tl.cdiv(n, TILE)
    row = (tl.program_id(0) // tiles).to(tl.int64)
    position = tl.program_id(0) % tiles * TILE + tl.arange(0, TILE)
    window, scale = gaps.load_window(gaps_ptr, row, True), tl.load(notes_ptr + row * NOTES + SCALE)
    weight = gaps.weights(position, window) * (1 / gaps.total_weight(window))
    values_ptr += row * n + position
    steps = _value(values_ptr - 1, SIGN * scale, weight > 0) - _value(values_ptr, SIGN * scale, weight > 0)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(weight * steps) / scale)


@triton.jit
def note_gaps(
    notes_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    row_count: tl.int64,
    MODE: Mode,
    LANES: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), LANES)
    real = rows < row_count
    length = gaps.load_window(gaps_ptr, rows, real).length
    gap = tl.minimum(tl.load(sums_ptr + rows, real, 0), tl.full((), gaps.LARGEST_FLOAT, tl.float64))
    tl.store(gaps_ptr + rows * gaps.FIELDS + gaps.GAP, gap, real)
    notes_ptr += rows * NOTES
    strength = tl.load(notes_ptr + STRENGTH, real, 0) * gaps.unit(gap, length, MODE == KL_RANK)
    strength = tl.minimum(strength, tl.full((), LARGEST, tl.float64))
    strength = tl.maximum(strength, tl.full((), 1e-300, tl.float64))
    tl.store(notes_ptr + STRENGTH, strength, real)
