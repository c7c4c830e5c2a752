"""Rows that are longer than a tile are read once for each step of the search, and once for the weights.

If they are few, each sweep is a launch in which a program takes one segment. It leaves its totals in the
row's *notes*, and in the next launch every program adds them all up and takes the same step. No program waits
for another. Once a row's search has ended, its programs return at once. Last, one program for each row makes
any sweeps that remain, which is all of them if the rows are many.
"""

import triton
import triton.language as tl

from gradops.ops.sort.topk.gpu import search, sweeps, tiles, weights
from gradops.ops.sort.topk.gpu.sweeps import PROBES, State


@triton.jit
def _notes_of(notes_ptr: tl.tensor, turn: tl.tensor, part: tiles.Part) -> tl.tensor:
    """A line of `PROBES` numbers for the state, and one for each segment. Odd turns have a second set."""
    return notes_ptr + (2 * part.first_row + (turn & 1)) * (1 + part.extent.segments) * PROBES


@triton.jit
def _load_state(ptr: tl.tensor) -> State:
    at = [tl.load(ptr + place) for place in (0, 1, 2, 3, 4, 5, 6, 7, 8)]
    return State(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8])


@triton.jit
def search_rows(
    notes_ptr: tl.tensor,
    turn_number: tl.float32,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ks_ptr: tl.tensor,
    k: tl.float64,
    strengths_ptr: tl.tensor,
    strength: tl.float64,
    sign: tl.float32,
    extent: tiles.Extent,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    ks_strides: tl.tuple,
    strengths_strides: tl.tuple,
    TILING: tl.constexpr,
    LAST_BIT: tl.constexpr,
    HARD: tl.constexpr,
    SEGMENTS: tl.constexpr,
    TO_THE_END: tl.constexpr,
) -> None:
    turn = turn_number.to(tl.int32)
    part = tiles.whole_rows(extent, TILING) if TO_THE_END else tiles.own_segment(extent)
    source = tiles.Source(x_ptr, x_strides, mask_ptr, mask_strides, sign)
    row_strength = tiles.for_row(strengths_ptr, strength, strengths_strides, part)
    if turn == 0:
        size = weights.valid_size(tiles.for_row(ks_ptr, k, ks_strides, part), row_strength, strengths_ptr)
        state = sweeps.first_state(size, TILING)
    else:
        earlier = _notes_of(notes_ptr, turn - 1, part)
        state = _load_state(earlier)
        if state.is_open > 0:
            lines = 1 + tl.arange(0, SEGMENTS)[:, None]
            totals = tl.load(earlier + lines * PROBES + tl.arange(0, PROBES), lines <= extent.segments, 0)
            state = sweeps.advanced(state, tl.sum(totals, 0), row_strength, TILING, LAST_BIT, HARD)

    notes = _notes_of(notes_ptr, turn, part)
    if TO_THE_END:
        while state.is_open > 0:
            found = sweeps.sweep(state, source, row_strength, part, TILING)
            state = sweeps.advanced(state, found, row_strength, TILING, LAST_BIT, HARD)
    elif state.is_open > 0:
        found = sweeps.sweep(state, source, row_strength, part, TILING)
        tl.store(notes + (1 + part.segment) * PROBES + tl.arange(0, PROBES), found)
    for place in tl.static_range(len(state)):
        tl.store(notes + place, state[place], part.segment == 0)


@triton.jit
def weigh_segments(
    out_ptr: tl.tensor,
    threshold_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    turn_number: tl.float32,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    strength: tl.float64,
    sign: tl.float32,
    extent: tiles.Extent,
    out_strides: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    strengths_strides: tl.tuple,
    TILING: tl.constexpr,
    HARD: tl.constexpr,
) -> None:
    part, source = tiles.own_segment(extent), tiles.Source(x_ptr, x_strides, mask_ptr, mask_strides, sign)
    state = _load_state(_notes_of(notes_ptr, turn_number.to(tl.int32), part))
    pivot, weight = state.pivot.to(TILING.FLOAT), (state.share if HARD else state.guess).to(TILING.FLOAT)
    unit = search.unit_of(tiles.for_row(strengths_ptr, strength, strengths_strides, part), TILING.FLOAT)
    for first in range(part.start, part.end, TILING.COLUMNS):
        scores, kept = tiles.load_scores(source, part, first, TILING)
        distances = weights.sides_of(scores, pivot) if HARD else search.distances_of(scores, pivot, unit)
        tiles.store(out_ptr, out_strides, weights.weights_of(distances, weight, kept), part, first, TILING)
    weights.store_threshold(threshold_ptr, part, pivot * sign, state.guess, TILING)
