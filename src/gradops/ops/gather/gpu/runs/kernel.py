"""One level. Threads either *walk* a chunk each, one vector wide, or a program *scans* a chunk as a tile."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of
from gradops.ops.gather.gpu.keys import load_keys
from gradops.ops.gather.gpu.runs.terms import Lane, cells_of, load_term
from gradops.ops.gather.gpu.runs.totals import combined, identity, running_totals, store_finished


class Chunk(NamedTuple):
    keys_ptr: tl.tensor
    """Those of its item, which has `entries`."""
    entries: tl.tensor
    first: tl.tensor
    real: tl.tensor
    entering: tl.tensor
    """The key of the run that crosses its start, or `choices` if none does."""
    leaving: tl.tensor
    slot: tl.tensor
    """Where the entering run is carried. The leaving one follows it."""


class Results(NamedTuple):
    out_ptr: tl.tensor
    carried_ptr: tl.tensor
    lengths_ptr: tl.tensor
    segments: tl.tuple
    """The whole problem's `middle` and `choices`, which lead from a row of the result to its length."""


@triton.jit
def reduce_chunks(
    out_ptr: tl.tensor,
    carried_ptr: tl.tensor,
    carried_keys_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    factors_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    tile_rows: tl.int64,
    cleared: tl.int64,
    extent: tl.tuple,
    segments: tl.tuple,
    groups: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    REDUCE: tl.constexpr,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    ONE_GROUP: tl.constexpr,
    ROWS: tl.constexpr,
    CELLS: tl.constexpr,
    VECTOR: tl.constexpr,
    LOADS: tl.constexpr,
    CLEARED: tl.constexpr,
    NUMBER: tl.constexpr,
    TOTAL: tl.constexpr,
) -> None:
    """`groups`, `rows` and `columns` are the sizes and strides of the values, in vectors.

    The first programs reduce, and any others fill the empty segments. A scan has no `LOADS`.
    """
    group_count, middle, entries, chunk_length, chunks, tiles, choices, row_count, width, heads = extent
    program, cell, none = tl.program_id(0).to(NUMBER), tl.arange(0, CELLS)[None, :], tl.cast(choices, NUMBER)
    reducers = (tile_rows // ROWS).to(NUMBER)
    if program < reducers:
        if LOADS:
            number = program * ROWS + tl.arange(0, ROWS)[:, None]
            column, task = number % width, number // width
        else:
            column, task = program % tiles * (CELLS // VECTOR) + cell // VECTOR, program // tiles
        group = tl.zeros_like(task) if ONE_GROUP else task // chunks  # a scan would feel the division
        item, origin = (group // middle).to(tl.int64), offset_of(group, *groups) + offset_of(column, *columns)
        place = group.to(tl.int64), column, cell % VECTOR, width, column // (width // heads), heads
        lane = Lane(*place, none, item * entries, row_count, origin, rows)
        real, first = task < tl.cast(group_count, NUMBER) * chunks, (task - group * chunks) * chunk_length
        own_keys_ptr = keys_ptr + item * entries
        entering = _crossing(own_keys_ptr, first, real, entries, none)
        leaving = _crossing(own_keys_ptr, first + chunk_length, real, entries, none)
        chunk = Chunk(own_keys_ptr, entries, first, real, entering, leaving, 2 * task)

        nothing = tl.full((ROWS, CELLS), identity(REDUCE, TOTAL), TOTAL)
        results = Results(out_ptr, carried_ptr, lengths_ptr, segments)
        operands = order_ptr, values_ptr, index_ptr, factors_ptr, x_ptr, weight_ptr, peaks_ptr
        if LOADS:
            steps = tl.minimum(chunk_length, entries)
            _walk(results, operands, lane, chunk, steps, nothing, REDUCE, GATE, TRANSPOSED, LOADS)
        else:
            _scan(results, operands, lane, chunk, nothing, REDUCE, GATE, TRANSPOSED, VECTOR)
        if carried_ptr is not None:
            for side in tl.static_range(2):
                key = leaving if side else entering
                row = tl.where(key < none, lane.group * none + key, group_count * none.to(tl.int64))
                tl.store(carried_keys_ptr + chunk.slot + side + 0 * column, row, real & (column == 0))
    elif lengths_ptr is not None:
        vectors = (program - reducers) * CLEARED + tl.arange(0, CLEARED)[:, None]
        is_empty = _load_length(lengths_ptr, segments, vectors // width, vectors < cleared) == 0
        cells = vectors.to(tl.int64) * VECTOR + tl.arange(0, VECTOR)[None, :]
        tl.store(out_ptr + cells, identity(REDUCE, TOTAL) if REDUCE == "peak" else 0, is_empty)


@triton.jit
def _crossing(
    keys_ptr: tl.tensor, place: tl.tensor, real: tl.tensor, entries: tl.tensor, none: tl.tensor
) -> tl.tensor:
    """The key of the run that has entries both before this place and at it, or else `none`."""
    is_inner = real & (place > 0) & (place < entries)
    key = load_keys(keys_ptr + place, is_inner, none)
    return tl.where(key == load_keys(keys_ptr + place - 1, is_inner, none), key, none)


@triton.jit
def _load_key(lane: Lane, chunk: Chunk, place: tl.tensor) -> tl.tensor:
    return load_keys(chunk.keys_ptr + place, chunk.real & (place < chunk.entries), lane.choices)


@triton.jit
def _load_length(lengths_ptr: tl.tensor, segments: tl.tuple, row: tl.tensor, mask: tl.tensor) -> tl.tensor:
    """Of the segment in a row of the whole result."""
    middle, choices = segments
    return tl.load(lengths_ptr + row - (row // choices - row // choices // middle) * choices, mask, 1)


@triton.jit
def _divisor(
    results: Results, lane: Lane, key: tl.tensor, ends: tl.tensor, REDUCE: tl.constexpr
) -> tl.tensor:
    """Only a mean has one."""
    length = key
    if REDUCE == "mean":
        row = lane.group.to(key.dtype) * lane.choices + key
        length = _load_length(results.lengths_ptr, results.segments, row, ends & (key < lane.choices))
    return length


@triton.jit
def _walk(
    results: Results,
    operands: tl.tuple,
    lane: Lane,
    chunk: Chunk,
    steps: tl.tensor,
    nothing: tl.tensor,
    REDUCE: tl.constexpr,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    LOADS: tl.constexpr,
) -> None:
    VECTOR: tl.constexpr = nothing.shape[1]
    none, key = lane.choices, _load_key(lane, chunk, chunk.first)
    entered, total, has_strayed = nothing, nothing, tl.zeros_like(chunk.real)
    for step in range(0, steps, LOADS):
        # The loads come first, since the compiler will not move them past the stores.
        loaded: tl.tuple = ()
        for ahead in tl.static_range(LOADS):
            place = chunk.first + step + ahead
            masks = chunk.real & (place < chunk.entries), key < none
            term, strays = load_term(operands, lane, place, key, masks, nothing, GATE, TRANSPOSED, VECTOR)
            following = _load_key(lane, chunk, place + 1)
            loaded += ((term, key, following != key, _divisor(results, lane, key, following != key, REDUCE)),)
            key, has_strayed = following, has_strayed | strays
        for ahead in tl.static_range(LOADS):
            term, own, ends, divisor = loaded[ahead]
            total = combined(total, term, REDUCE)
            row_ptr = results.out_ptr + cells_of(lane, lane.group * none + own, VECTOR)
            store_finished(row_ptr, total, divisor, ends & (own < none) & (own != chunk.entering), REDUCE)
            entered = tl.where(ends & (own == chunk.entering), total, entered)
            total = tl.where(ends, nothing, total)
    if results.carried_ptr is not None:
        tl.store(results.carried_ptr + cells_of(lane, chunk.slot, VECTOR), entered, chunk.entering < none)
        tl.store(results.carried_ptr + cells_of(lane, chunk.slot + 1, VECTOR), total, chunk.leaving < none)
    tl.device_assert(~has_strayed, "gradops: index out of range")


@triton.jit
def _scan(
    results: Results,
    operands: tl.tuple,
    lane: Lane,
    chunk: Chunk,
    nothing: tl.tensor,
    REDUCE: tl.constexpr,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    VECTOR: tl.constexpr,
) -> None:
    ROWS: tl.constexpr = nothing.shape[0]
    place = chunk.first + tl.arange(0, ROWS)[:, None]
    key = _load_key(lane, chunk, place)
    ends, has_entered = key != _load_key(lane, chunk, place + 1), key == chunk.entering
    wanted = (key < lane.choices) & (lane.column < lane.width)
    # Rows that do not count load some others. With a mask for each, the compiler would load them one by one.
    any_place, any_key = tl.minimum(place, chunk.entries - 1), tl.minimum(key, lane.choices - 1)
    masks = chunk.real, lane.column < lane.width
    terms, strays = load_term(operands, lane, any_place, any_key, masks, nothing, GATE, TRANSPOSED, VECTOR)
    totals, divisor = running_totals(terms, key, REDUCE, VECTOR), _divisor(results, lane, key, ends, REDUCE)
    rows_ptr = results.out_ptr + cells_of(lane, lane.group * lane.choices + key, VECTOR)
    store_finished(rows_ptr, totals, divisor, wanted & ends & ~has_entered, REDUCE)
    if results.carried_ptr is not None:
        # A run that both enters and leaves is carried as the one that leaves.
        leaves = (place == chunk.first + ROWS - 1) & ~ends
        slot_ptr = results.carried_ptr + cells_of(lane, chunk.slot + leaves.to(tl.int32), VECTOR)
        tl.store(slot_ptr, totals, wanted & (leaves | (ends & has_entered)))
        tl.store(slot_ptr - lane.width * VECTOR, nothing, wanted & leaves & has_entered)
    tl.device_assert(~strays, "gradops: index out of range")
