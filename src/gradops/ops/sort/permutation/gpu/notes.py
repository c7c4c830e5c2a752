"""Notes each sorted row's rate, measuring its typical gap if that is its strength."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import cdiv, plan
from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.permutation import arrangement
from gradops.ops.sort.permutation.gpu.cells import COUNT, NOTES, RATE, is_near, run_length

LEAST_STRENGTH = tl.constexpr(arrangement.LEAST_STRENGTH)
ROWS = 8
COLUMNS = 64
WARPS = 4
# A longer row is measured by several programs, and noted by a second launch. A multiple of COLUMNS.
SEGMENT = 1024


def note_rows(
    ordered: Tensor,
    counts: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    in_gaps: bool,
    descending: bool,
    notes: Tensor,
) -> None:
    n = ordered.shape[-1]
    row_count, segments, measured = ordered.numel() // n, cdiv(n, SEGMENT), None
    if in_gaps and segments > 1:
        terms = notes.new_empty((row_count, segments))
        _plan(row_count, n, segments, in_gaps, descending)(ordered, counts, None, None, terms, None, strength)
        measured = torch.sum(terms, -1)
    _plan(row_count, n, 1, in_gaps, descending)(ordered, counts, strengths, measured, None, notes, strength)


@plan
def _plan(row_count: int, n: int, segments: int, in_gaps: bool, descending: bool) -> Launch:
    sizes = {"row_count": row_count, "n": n, "segments": segments}
    tile = {"ROWS": ROWS, "COLUMNS": COLUMNS, "SEGMENT": SEGMENT, "num_warps": WARPS}
    programs = cdiv(row_count, ROWS) * segments
    return Launch(_note, programs, **sizes, IN_GAPS=in_gaps, SIGN=-1 if descending else 1, **tile)


@triton.jit(do_not_specialize=["row_count", "n", "segments"])
def _note(
    ordered_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    measured_ptr: tl.tensor,
    terms_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    constant_strength: tl.float64,
    row_count: tl.int64,
    n: tl.int32,
    segments: tl.int32,
    IN_GAPS: tl.constexpr,
    SIGN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    SEGMENT: tl.constexpr,
) -> None:
    rows, segment = block_range(tl.program_id(0) // segments, ROWS)[:, None], tl.program_id(0) % segments
    real, keys_ptr = rows < row_count, ordered_ptr + rows * n
    count = tl.where(real, n, 0) if counts_ptr is None else tl.load(counts_ptr + rows, real, 0).to(tl.int32)
    strength = tl.full(rows.shape, constant_strength, tl.float64)
    window = gaps.window_of(0 * count, 0 * count, 0 * count)
    if IN_GAPS:
        window = _measured_window(keys_ptr, count)
        if measured_ptr is None:
            start = segment * SEGMENT
            gap = _sum_of_gaps(keys_ptr, window, start, tl.minimum(start + SEGMENT, n), COLUMNS)
        else:
            gap = tl.load(measured_ptr + rows, real, 0)
        if terms_ptr is not None:
            tl.store(terms_ptr + rows * segments + segment, gap, real)
        strength = tl.where(gap > 0, tl.minimum(gap, tl.full((), gaps.LARGEST_FLOAT, tl.float64)), 1)
    elif strengths_ptr is not None:
        strength = tl.load(strengths_ptr + rows, real, 1).to(tl.float64)
        strength = tl.where((strength > 0) & (strength < math.inf), strength, math.nan)

    if notes_ptr is not None:
        least, key = tl.full((), LEAST_STRENGTH, tl.float64), _key(keys_ptr, count > 0)
        rate = tl.where(strength == 0, math.inf, 1 / tl.where(strength < least, least, strength))
        notes_ptr += rows * NOTES
        for field in tl.static_range(RATE):
            tl.store(notes_ptr + field, window[field], real)
        # The sort spreads a NaN over its row, so the first key shows it.
        tl.store(notes_ptr + RATE, tl.where(key == key, SIGN * rate, math.nan), real)
        tl.store(notes_ptr + COUNT, count, real)


@triton.jit
def _key(ptr: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(ptr, wanted, 0).to(tl.float64)


@triton.jit
def _is_equal(key: tl.tensor, given: tl.tuple) -> tl.tensor:
    return key == given[0]


@triton.jit
def _infinities(end_ptr: tl.tensor, SIDE: tl.constexpr, count: tl.tensor) -> tl.tensor:
    """How many there are at this end of a row."""
    key = _key(end_ptr, count > 0)
    is_infinite = tl.abs(key) == math.inf
    return is_infinite.to(tl.int32) + run_length(
        end_ptr, SIDE, tl.where(is_infinite, count - 1, 0), _is_equal, (key,)
    )


@triton.jit
def _measured_window(keys_ptr: tl.tensor, count: tl.tensor) -> gaps.Window:
    """It is empty for a constant row. Ranks sort the other way, so their upper side is the later one."""
    first = _infinities(keys_ptr, 1, count)
    length = tl.maximum(count - first - _infinities(keys_ptr + count - 1, -1, count), 0)
    finite_ptr = keys_ptr + first
    low, high = _key(finite_ptr, length > 0), _key(finite_ptr + length - 1, length > 0)
    # Only the gap across the middle of the range can be a cliff.
    half = tl.abs(high / 2 - low / 2)
    lower = 1 + run_length(finite_ptr, 1, tl.where(half > 0, length - 1, 0), is_near, (low, 1 / half))
    below, above = _key(finite_ptr + lower - 1, lower < length), _key(finite_ptr + lower, lower < length)
    is_cliff = tl.abs(above / 2 - below / 2) > half * gaps.CLIFF
    cliff = gaps.Cliff(tl.where(is_cliff, length - lower, 0), is_cliff & (above != high), below != low)
    skipped, left = gaps.beside(cliff, length, _trimmed(finite_ptr, length))
    first += length - skipped - left
    trimmed = gaps.trimmed_of_two_values(cliff, left, 2 * half)
    trimmed = tl.where(gaps.has_two_values(cliff), trimmed, _trimmed(keys_ptr + first, left))
    return gaps.window_of(first, tl.where(half > 0, left, 0), trimmed)


@triton.jit
def _trimmed(keys_ptr: tl.tensor, length: tl.tensor) -> tl.tensor:
    tenth = gaps.tenth(length)
    varies = _key(keys_ptr + tenth, length > 0) != _key(keys_ptr + length - 1 - tenth, length > 0)
    return tl.where(varies, tenth, 0)


@triton.jit
def _sum_of_gaps(
    keys_ptr: tl.tensor, window: gaps.Window, start: tl.tensor, end: tl.tensor, COLUMNS: tl.constexpr
) -> tl.tensor:
    """What the gaps before these places add to the typical one. Their halves cannot overflow."""
    total, share = tl.zeros((keys_ptr.shape[0], COLUMNS), tl.float64), 1 / gaps.total_weight(window)
    for first in range(start, end, COLUMNS):
        place = first + tl.arange(0, COLUMNS)[None, :]
        weight = gaps.weights(place, window) * share
        total += weight * (
            _key(keys_ptr + place, weight > 0) / 2 - _key(keys_ptr + place - 1, weight > 0) / 2
        )
    return 2 * tl.abs(tl.sum(total, 1, keep_dims=True))
