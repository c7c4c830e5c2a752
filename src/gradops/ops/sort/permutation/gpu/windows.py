"""Finds each sorted key's span, and from those the windows."""

import triton
import triton.language as tl

from gradops.ops.sort.permutation import arrangement
from gradops.ops.sort.permutation.gpu.cells import (
    END,
    START,
    Cells,
    Keys,
    at,
    distance,
    is_near,
    kept_count,
    open_keys,
    own_cells,
    plane,
    run_length,
)
from gradops.ops.sort.permutation.gpu.tree import range_sum

NARROWING = tl.constexpr(1 / arrangement.MARGIN)


@triton.jit
def find_spans(
    ordered_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    cells = own_cells(row_count, n, features, TILE)
    keys, count, place = open_keys(ordered_ptr, notes_ptr, cells), kept_count(notes_ptr, cells), cells.place
    is_kept = cells.real & (place < count)
    before = _reach(nodes_ptr, keys, cells, -1, tl.where(is_kept, place, 0))
    after = _reach(nodes_ptr, keys, cells, 1, tl.where(is_kept, count - 1 - place, 0))
    tl.store(plane(spans_ptr, cells, START, 2) + place, place + 1 - before, cells.real)
    tl.store(plane(spans_ptr, cells, END, 2) + place, place + 1 + after, cells.real)


@triton.jit
def _reach(nodes_ptr: tl.tensor, keys: Keys, cells: Cells, SIDE: tl.constexpr, most: tl.tensor) -> tl.tensor:
    """How far each span reaches to a side with so many kept keys."""
    narrowing, key = tl.full((), NARROWING, tl.float64), tl.load(keys.ptr + cells.place, cells.real, 0)
    near = run_length(keys.ptr + cells.place, SIDE, most, is_near, (key, keys.rate * narrowing))
    start = cells.place + 1 if SIDE > 0 else cells.place - near
    weight = 1 - tl.abs(distance(key, tl.load(keys.ptr + start, near > 0, 0), keys.rate)) * narrowing
    closeness = range_sum(None, nodes_ptr, cells, start, start + near, weight, -SIDE * narrowing, keys)
    return tl.minimum(tl.where(closeness > 0, tl.ceil(closeness), 0).to(tl.int32), near)


@triton.jit
def bound_windows(
    ordered_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    spans_ptr: tl.tensor,
    windows_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    cells = own_cells(row_count, n, features, TILE)
    keys, place, real = open_keys(ordered_ptr, notes_ptr, cells), cells.place, cells.real
    ends_ptr, starts_ptr = plane(spans_ptr, cells, END, 2) + place, plane(spans_ptr, cells, START, 2) + place
    start = place - run_length(ends_ptr, -1, tl.where(real, place, 0), _is_past, (place,))
    end = place + run_length(starts_ptr - 1, 1, tl.where(real, n - place, 0), _is_reached, (place,))
    total = range_sum(None, nodes_ptr, cells, start, end, 0.0, 1.0, keys)
    tl.store(plane(windows_ptr, cells, START, 3) + place, start, real)
    tl.store(plane(windows_ptr, cells, END, 3) + place, end, real)
    tl.store(at(centres_ptr, cells, place), total / tl.maximum(end - start, 1), real)


@triton.jit
def _is_past(bound: tl.tensor, given: tl.tuple) -> tl.tensor:
    return bound > given[0]


@triton.jit
def _is_reached(bound: tl.tensor, given: tl.tuple) -> tl.tensor:
    return bound <= given[0]
