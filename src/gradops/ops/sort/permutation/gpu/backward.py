"""The backward pass: each window works out its terms, and each key then sums those of its span.

A sum over features leaves one result for each block of them, which torch adds up.
"""

import math

import triton
import triton.language as tl

from gradops.ops.sort.gpu import gaps
from gradops.ops.sort.permutation.gpu.cells import (
    END,
    NOTES,
    ORDER,
    RATE,
    START,
    Cells,
    Keys,
    at,
    gain,
    kept_count,
    load_at,
    open_keys,
    own_cells,
    plane,
    times,
)
from gradops.ops.sort.permutation.gpu.mix import finished, level_weight, open_window, share_of
from gradops.ops.sort.permutation.gpu.tree import level_sum, range_sum


@triton.jit
def find_terms(
    grad_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    windows_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    terms_ptr: tl.tensor,
    by_strength_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    """Each row has two rows of terms: those for its keys' gradient, and then those for its values'."""
    cells = own_cells(row_count, n, features, TILE)
    keys, place = open_keys(ordered_ptr, notes_ptr, cells), cells.place
    window = open_window(windows_ptr, centres_ptr, keys, cells, place, cells.real)
    start, end, inside = window.start, window.end, cells.real & cells.has_feature
    grad = load_at(grad_ptr, cells, place, start < end)
    following = open_window(windows_ptr, centres_ptr, keys, cells, place + 1, start < end)
    tl.store(
        at(terms_ptr, _half(cells, 1), place), times(level_weight(window, following, keys), grad), inside
    )

    step = grad - load_at(grad_ptr, cells, place - 1, start < end)
    mean = level_sum(leaves_ptr, nodes_ptr, cells, start, end, 1 / tl.maximum(end - start, 1).to(tl.float64))
    tl.store(at(terms_ptr, _half(cells, 0), place), times(step, mean), inside)
    moment = range_sum(leaves_ptr, nodes_ptr, cells, start, end, -window.centre, 1.0, keys)
    stretch = tl.sum(times(step, moment), 1, keep_dims=True)
    tl.store(by_strength_ptr + _block_at(cells, place), times(-tl.abs(gain(keys)), stretch), cells.real)


@triton.jit
def sum_terms(
    grad_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    terms_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    windows_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    by_strength_ptr: tl.tensor,
    by_values_ptr: tl.tensor,
    by_keys_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    cells = own_cells(row_count, n, features, TILE)
    keys, place, real = open_keys(ordered_ptr, notes_ptr, cells), cells.place, cells.real
    is_kept, key = real & (place < kept_count(notes_ptr, cells)), tl.load(keys.ptr + place, real, 0)
    source = tl.load(plane(windows_ptr, cells, ORDER, 3) + place, real, 0)
    first = tl.load(plane(spans_ptr, cells, START, 2) + place, real, 0)
    last = tl.load(plane(spans_ptr, cells, END, 2) + place, real, 0)
    mixes = first < last

    head = share_of(key, open_window(windows_ptr, centres_ptr, keys, cells, first, mixes), keys)
    tail = 1 - share_of(key, open_window(windows_ptr, centres_ptr, keys, cells, last - 1, mixes), keys)
    g_first, g_last = (
        load_at(grad_ptr, cells, first - 1, is_kept),
        load_at(grad_ptr, cells, last - 1, is_kept),
    )
    by_values = tl.where(mixes, times(head, g_first) + times(tail, g_last), g_first)
    by_values += level_sum(terms_ptr, nodes_ptr, _half(cells, 1), first, tl.maximum(last - 1, first), 1.0)
    tl.store(at(by_values_ptr, cells, source), finished(by_values, is_kept, keys), real & cells.has_feature)

    by_u = times(g_last - g_first, load_at(leaves_ptr, cells, place, mixes))
    by_u -= level_sum(terms_ptr, nodes_ptr, _half(cells, 0), first, last, 1.0)
    by_u = tl.where(mixes & (tl.abs(key) < math.inf), tl.sum(by_u, 1, keep_dims=True), 0)
    by_strength = tl.load(by_strength_ptr + cells.row, tl.min(cells.feature) == 0, 0)  # for one block only
    by_keys = times(gain(keys), by_u) + times(_gap_slope(notes_ptr, cells, keys), by_strength)
    tl.store(by_keys_ptr + _block_at(cells, source), finished(by_keys, is_kept, keys), real)


@triton.jit
def _half(cells: Cells, WHICH: tl.constexpr) -> Cells:
    """The same cells in one of the two rows of terms."""
    row = 2 * cells.row + WHICH
    return Cells(row, cells.place, cells.real, cells.feature, cells.has_feature, cells.n, cells.features)


@triton.jit
def _block_at(cells: Cells, place: tl.tensor) -> tl.tensor:
    """The offset of this program's sum over features."""
    blocks = ((cells.features - 1) // cells.feature.shape[1] + 1).to(tl.int32)
    return (cells.row * cells.n + place) * blocks + tl.program_id(0) % blocks


@triton.jit
def _gap_slope(notes_ptr: tl.tensor, cells: Cells, keys: Keys) -> tl.tensor:
    """The default strength's derivative by each sorted key."""
    noted: tl.tuple = ()
    for field in tl.static_range(RATE):
        noted += (tl.load(notes_ptr + cells.row * NOTES + field),)
    window = gaps.Window(*noted)
    fall = gaps.weights(cells.place, window) - gaps.weights(cells.place + 1, window)
    return fall * (tl.where(keys.rate < 0, -1, 1) / gaps.total_weight(window))
