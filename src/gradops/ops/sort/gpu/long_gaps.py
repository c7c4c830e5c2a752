"""Turns the strengths of long rows from typical gaps into distances, before their fit."""

import triton
import triton.language as tl

from gradops.kit.gpu import block_range
from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.gpu.problem import KL_RANK, LARGEST, Mode, reciprocal
from gradops.ops.sort.gpu.rows import FIRST, NOTES, RATE, STRENGTH, open_rows


@triton.jit
def _window(values_ptr: tl.tensor, length: tl.tensor) -> gaps.Window:
    """Counted from the first finite value, at which `values_ptr` points."""
    trimmed = gaps.trimmed_of(length)
    top = tl.load(values_ptr + trimmed, length > 0, 0)
    bottom = tl.load(values_ptr + length - 1 - trimmed, length > 0, 0)
    return gaps.window_of(0 * length, length, tl.where(top.to(tl.float64) != bottom, trimmed, 0))


@triton.jit
def sum_gaps(
    values_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    n: tl.int32,
    SIGN: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """Each tile's term of its row's typical gap."""
    tiles = tl.cdiv(n, TILE)
    rows, position = (
        (tl.program_id(0) // tiles).to(tl.int64),
        tl.program_id(0) % tiles * TILE + tl.arange(0, TILE),
    )
    row, length = open_rows(values_ptr, values_ptr, notes_ptr, rows, True, n, SIGN)
    finite_ptr, _, factor, _, _, _ = row
    window = _window(finite_ptr, length)
    weight = gaps.weights(position, window) * (1 / gaps.total_weight(window))
    above = factor * tl.load(finite_ptr + position - 1, weight > 0, 0).to(tl.float64)
    below = factor * tl.load(finite_ptr + position, weight > 0, 0).to(tl.float64)
    tl.store(sums_ptr + tl.program_id(0), tl.sum(weight * (above - below)))


@triton.jit
def note_gaps(
    values_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    MODE: Mode,
    SIGN: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    rows = block_range(tl.program_id(0), LANES)[:, None]
    real = rows < row_count
    row, length = open_rows(values_ptr, values_ptr, notes_ptr, rows, real, n, SIGN)
    finite_ptr, _, factor, _, strength, _ = row
    # The noted strength is shrunk as the values are, so the gap must not be.
    gap = tl.load(sums_ptr + rows, real, 0) / tl.abs(factor)
    gap = tl.minimum(gap, tl.full((), gaps.LARGEST_FLOAT, tl.float64))
    _, size, trimmed = _window(finite_ptr, length)
    strength = tl.minimum(strength * gaps.unit(gap, size, MODE == KL_RANK), tl.full((), LARGEST, tl.float64))
    strength = tl.maximum(strength, tl.full((), 1e-300, tl.float64))
    notes_ptr += rows * NOTES
    tl.store(notes_ptr + STRENGTH, strength, real)
    tl.store(notes_ptr + RATE, reciprocal(strength), real)
    if gaps_ptr is not None:
        gaps.store(gaps_ptr, rows, real, (tl.load(notes_ptr + FIRST, real, 0), size, trimmed), gap)
