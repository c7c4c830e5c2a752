"""Reduces each run of equal keys, for the segments and for gather's backward pass.

Every thread walks a chunk of the same length, so skewed keys cost nothing extra, and there are no atomics.
A run within one chunk goes straight to the output. The parts of the runs that cross a chunk's two ends are
*carried*: they become the entries of the next level, which is many times shorter.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, index_type, offset_of
from gradops._core.layout import Ints, Layout, cdiv, contiguous, layout_of, merge_dimensions, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.gpu.keys import load_keys, store_keys
from gradops.ops.gather.gpu.terms import Lane, load_term
from gradops.ops.gather.gpu.vectors import in_vectors
from gradops.ops.gather.terms import Reduction, Terms

THREADS = 128
LOADS_AT_ONCE = 8
GATED_LOADS = 4
# A chunk leaves two entries, so it must have more. It grows once there are threads enough to fill the GPU.
SHORTEST_CHUNK = 16
LONGEST_CHUNK = 256
ENOUGH_THREADS = 1 << 17
# Where slices are narrow, neighbouring threads walk different chunks. Short ones keep their keys close.
NARROW_WIDTH = 4
LONGEST_NARROW_CHUNK = 16
CLEARED_A_THREAD = 8

_TOTAL_TYPES = {torch.float64: tl.float64, torch.int64: tl.int64, torch.int32: tl.int32}


class Problem(NamedTuple):
    """The result has the shape (items * middle, choices, width), and the keys (items, entries)."""

    items: int
    middle: int
    entries: int
    choices: int
    width: int
    reduce: Reduction
    dtype: torch.dtype


class Source(NamedTuple):
    """What a plan needs to know of the terms."""

    table: Layout
    itemsize: int
    groups: int
    """How many of the table's dimensions come before its rows."""
    trailing: int
    heads: int = 1
    gate: str | None = None
    is_transposed: bool = False
    has_index: bool = False


class Level(NamedTuple):
    launch: Launch
    carried: Ints
    """The shape of the next level's values, or () if there is none."""


def reduce_runs(
    terms: Terms,
    keys: Tensor,
    order: Tensor | None,
    lengths: Tensor | None,
    reduce: Reduction,
    trailing: int,
    out: Tensor,
) -> None:
    """All but the terms' values must be contiguous. Without `lengths`, empty segments are left unwritten."""
    table, gate, axis = terms.table, terms.gate, out.ndim - trailing - 1
    items, (choices, *slice_shape) = math.prod(keys.shape[:-1]), out.shape[axis:]
    width = math.prod(slice_shape)
    middle = out.numel() // (items * choices * width)
    problem = Problem(items, middle, keys.shape[-1], choices, width, reduce, out.dtype)
    kinds = terms.heads(keys.numel()), gate.kind, terms.is_transposed, terms.index is not None
    source = Source(layout_of(table), table.itemsize, axis, trailing, *kinds)
    operands: tuple[Tensor | None, ...] = (*terms[:3], *gate[1:])
    for launch, carried in _plan(problem, source, lengths is not None):
        totals = out.new_empty(*carried, dtype=_total_type(out.dtype)) if carried else None
        their_keys = keys.new_empty(items * carried[1]) if carried else None
        launch(out, keys, order, lengths, *operands, totals, their_keys)
        keys, order, operands = their_keys, None, (totals, *[None] * 5)  # type: ignore[assignment]
        lengths = lengths if reduce == "mean" else None


def _total_type(dtype: torch.dtype) -> torch.dtype:
    return dtype if dtype in _TOTAL_TYPES else torch.float32


@plan
def _plan(problem: Problem, source: Source, clears: bool) -> list[Level]:
    levels = [_plan_level(problem, source, clears)]
    while carried := levels[-1].carried:
        totals = Source(contiguous(carried), _total_type(problem.dtype).itemsize, 1, 1)
        levels.append(_plan_level(problem._replace(entries=carried[1]), totals, False))
    return levels


def _plan_level(problem: Problem, source: Source, clears: bool) -> Level:
    items, middle, entries, choices, width, reduce, dtype = problem
    vectors = in_vectors(source.table, source.trailing, source.itemsize, width // source.heads)
    sizes, strides, split = source.table[0], vectors.leading_strides, source.groups
    rows, columns = sizes[split : len(strides)], width // vectors.length
    lanes = items * middle * columns
    loads = GATED_LOADS if source.gate else LOADS_AT_ONCE
    chunk = _chunk_length(entries, lanes, columns)
    chunks = cdiv(entries, chunk)
    count, cleared = lanes * chunks, lanes * choices * clears
    integers = {
        "counts": (count, cleared),
        "extent": (middle, entries, chunk, chunks, choices, math.prod(rows), columns, source.heads),
        "groups": merge_dimensions(sizes[:split], strides[:split]),
        "rows": merge_dimensions(rows, strides[split:]),
        "columns": (vectors.sizes, vectors.strides),
    }
    launch = Launch(
        _reduce_runs,
        cdiv(count, THREADS) + cdiv(cleared, THREADS * CLEARED_A_THREAD),
        **{name: unhinted(each) for name, each in integers.items()},
        REDUCE=reduce,
        GATE=source.gate,
        TRANSPOSED=source.is_transposed,
        THREADS=THREADS,
        VECTOR=vectors.length,
        LOADS=loads,
        CLEARED=CLEARED_A_THREAD,
        NUMBER=index_type(max(count, cleared, entries, choices) + THREADS * CLEARED_A_THREAD + LONGEST_CHUNK),
        TOTAL=_TOTAL_TYPES.get(dtype, tl.float32),
        num_warps=max(THREADS // 32, 1),
        enable_fp_fusion=not source.gate,
        debug=source.has_index,  # which keeps the assertion
        sanitize_overflow=False,
    )
    return Level(launch, (items * middle, 2 * chunks, width) if chunks > 1 else ())


def _chunk_length(entries: int, lanes: int, columns: int) -> int:
    longest = LONGEST_NARROW_CHUNK if columns < NARROW_WIDTH else LONGEST_CHUNK
    filling = cdiv(entries * lanes, ENOUGH_THREADS * LOADS_AT_ONCE) * LOADS_AT_ONCE
    return min(max(filling, SHORTEST_CHUNK), longest)


@triton.constexpr_function
def _identity(reduce: str, dtype: tl.dtype) -> float:
    if reduce in ("sum", "mean"):
        return 0
    least, most = (
        (dtype.get_int_min_value(), dtype.get_int_max_value()) if dtype.is_int() else (-math.inf, math.inf)
    )
    return most if reduce == "min" else least


@triton.jit
def _combine(total: tl.tensor, term: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    if REDUCE == "sum" or REDUCE == "mean":
        total += term
    elif REDUCE == "min":
        total = tl.minimum(total, term, tl.PropagateNan.ALL)
    else:
        total = tl.maximum(total, term, tl.PropagateNan.ALL)
    return total


@triton.jit
def _finished(total: tl.tensor, length: tl.tensor, REDUCE: tl.constexpr) -> tl.tensor:
    if REDUCE == "mean":
        # Correcting the product by its remainder makes it exact where it can be, for less than a division.
        divisor = length.to(total.dtype)
        share = 1 / divisor
        rough = total * share
        total = tl.where(
            tl.abs(rough) < float("inf"), tl.fma(tl.fma(-rough, divisor, total), share, rough), rough
        )
    return total


@triton.jit
def _reduce_runs(
    out_ptr: tl.tensor,
    keys_ptr: tl.tensor,
    order_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    factors_ptr: tl.tensor,
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    carried_ptr: tl.tensor,
    carried_keys_ptr: tl.tensor,
    counts: tl.tuple,
    extent: tl.tuple,
    groups: tl.tuple,
    rows: tl.tuple,
    columns: tl.tuple,
    REDUCE: tl.constexpr,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    THREADS: tl.constexpr,
    VECTOR: tl.constexpr,
    LOADS: tl.constexpr,
    CLEARED: tl.constexpr,
    NUMBER: tl.constexpr,
    TOTAL: tl.constexpr,
) -> None:
    """`groups`, `rows` and `columns` are the sizes and strides of the values, in vectors.

    The first programs walk, and any others fill the empty segments.
    """
    middle, entries, chunk_length, chunks, choices, row_count, width, heads = extent
    count, choices = tl.cast(counts[0], NUMBER), tl.cast(choices, NUMBER)
    program, walkers = tl.program_id(0).to(NUMBER), tl.cdiv(count, THREADS)
    if program < walkers:
        number = program * THREADS + tl.arange(0, THREADS)[:, None]
        column, chunk, group = number % width, number // width % chunks, number // width // chunks
        item = (group // middle).to(tl.int64)
        origin = offset_of(group, *groups) + offset_of(column, *columns)
        head, wide_group = column // (width // heads), group.to(tl.int64)
        lane = Lane(
            wide_group, column, width, head, heads, choices, item, item * entries, row_count, origin, rows
        )
        real, first = number < count, chunk * chunk_length
        nothing = tl.full((THREADS, VECTOR), _identity(REDUCE, TOTAL), TOTAL)
        pointers = out_ptr, keys_ptr, order_ptr, lengths_ptr
        operands = values_ptr, index_ptr, factors_ptr, x_ptr, weight_ptr, peaks_ptr
        span = real, first, tl.minimum(chunk_length, entries), entries
        parts = _walk(pointers, operands, lane, span, nothing, REDUCE, GATE, TRANSPOSED, LOADS)
        if carried_ptr is not None:
            for side in tl.static_range(2):
                key, total = parts[side]
                place = 2 * chunk + side
                _store(carried_ptr, lane, 2 * chunks, place, total, key < choices)
                is_first = real & (column == 0) & (group % middle == 0)
                store_keys(carried_keys_ptr + item * 2 * chunks + place, key, is_first)
    elif lengths_ptr is not None:
        vectors = (program - walkers) * (THREADS * CLEARED) + tl.arange(0, THREADS * CLEARED)[:, None]
        segment = vectors // width // choices // middle * choices + vectors // width % choices
        is_empty = tl.load(lengths_ptr + segment, vectors < counts[1], 1) == 0
        cells = vectors.to(tl.int64) * VECTOR + tl.arange(0, VECTOR)[None, :]
        tl.store(out_ptr + cells, _identity(REDUCE, TOTAL) if REDUCE == "peak" else 0, is_empty)


@triton.jit
def _walk(
    pointers: tl.tuple,
    operands: tl.tuple,
    lane: Lane,
    span: tl.tuple,
    nothing: tl.tensor,
    REDUCE: tl.constexpr,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    LOADS: tl.constexpr,
) -> tl.tuple:
    """Returns the key and the total of the run that enters the chunk, and of the one that leaves it."""
    out_ptr, keys_ptr, order_ptr, lengths_ptr = pointers
    real, first, steps, entries = span
    keys_ptr, none = keys_ptr + lane.first_entry, lane.choices

    key = load_keys(keys_ptr + first, real, none)
    entering = tl.where(key == load_keys(keys_ptr + first - 1, real & (first > 0), none), key, none)
    leaving, entered, total, has_strayed = key, nothing, nothing, tl.zeros_like(real)
    for step in range(0, steps, LOADS):
        # The loads come first, since the compiler will not move them past the stores.
        loaded: tl.tuple = ()
        for ahead in tl.static_range(LOADS):
            place = first + step + ahead
            entry = place
            if order_ptr is not None:
                entry = tl.load(order_ptr + lane.first_entry + place, real & (place < entries), 0)
            term, strays = load_term(operands, lane, entry, key, key < none, nothing, GATE, TRANSPOSED)
            following = load_keys(keys_ptr + place + 1, real & (place + 1 < entries), none)
            length = (
                tl.load(lengths_ptr + lane.item * none + key, (following != key) & (key < none), 1)
                if REDUCE == "mean"
                else key
            )
            loaded += ((term, key, following != key, length),)
            key, has_strayed = following, has_strayed | strays
        for ahead in tl.static_range(LOADS):
            term, own, ends, length = loaded[ahead]
            total = _combine(total, term, REDUCE)
            is_whole = ends & (own < none) & (own != entering)
            _store(out_ptr, lane, none, own, _finished(total, length, REDUCE), is_whole)
            entered = tl.where(ends & (own == entering), total, entered)
            total, leaving = tl.where(ends, nothing, total), tl.where(ends, none, own)
    tl.device_assert(~has_strayed, "gradops: index out of range")
    return (entering, entered), (leaving, total)


@triton.jit
def _store(
    table_ptr: tl.tensor, lane: Lane, rows: tl.tensor, row: tl.tensor, vector: tl.tensor, mask: tl.tensor
) -> None:
    VECTOR: tl.constexpr = vector.shape[1]
    start = ((lane.group * rows + row) * lane.width + lane.column) * VECTOR
    tl.store(table_ptr + start + tl.arange(0, VECTOR)[None, :], vector, mask)
