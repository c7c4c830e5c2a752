"""Loads an entry's term and its gate, which `gather/terms.py` defines."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of, widened

MINUS_INFINITY = tl.constexpr(float("-inf"))


class Lane(NamedTuple):
    """The cells of each row that are worked on. Columns count vectors."""

    group: tl.tensor
    column: tl.tensor
    cell: tl.tensor
    """Within a vector."""
    width: tl.tensor
    head: tl.tensor
    heads: tl.tensor
    choices: tl.tensor
    first_entry: tl.tensor
    """Of its item, among those of all items."""
    row_count: tl.tensor
    origin: tl.tensor
    """Where it starts in the values."""
    rows: tl.tuple
    """The sizes and strides of the values' rows."""


@triton.jit
def opening(x: tl.tensor, weight: tl.tensor, peak: tl.tensor, GATE: tl.constexpr) -> tl.tensor:
    """The gate's factor. Launch it without fused products, or a level would miss its own peak."""
    level = x if x.dtype.is_int() else widened(x)
    if weight is not None:
        level *= weight.to(level.dtype)
    if GATE == "tie":
        factor = (level == peak) | (level != level)
    elif GATE == "exp":
        factor = tl.where(level == MINUS_INFINITY, 0, tl.exp(tl.where(level == peak, 0, level - peak)))
    elif GATE == "kept":
        factor = level != MINUS_INFINITY
    else:
        factor = level
    return factor


@triton.jit
def through(term: tl.tensor, factor: tl.tensor, nothing: tl.tensor) -> tl.tensor:
    """What passes a gate: `nothing` where it is closed."""
    if factor.dtype == tl.int1:
        passed = tl.where(factor, term, nothing)
    else:
        passed = tl.where(factor == 0, nothing, term * factor.to(term.dtype))
    return passed


@triton.jit
def cells_of(lane: Lane, row: tl.tensor, VECTOR: tl.constexpr) -> tl.tensor:
    """In a contiguous table, where rows are counted across its groups."""
    return (row.to(tl.int64) * lane.width + lane.column) * VECTOR + lane.cell


@triton.jit
def load_term(
    operands: tl.tuple,
    lane: Lane,
    place: tl.tensor,
    key: tl.tensor,
    masks: tl.tuple,
    nothing: tl.tensor,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    """For a place in the sorted order: the term, like `nothing`, and whether its index is out of range."""
    exists, wanted = masks  # the first does not wait for the key
    order_ptr, values_ptr, index_ptr, factors_ptr, x_ptr, weight_ptr, peaks_ptr = operands
    row = place if order_ptr is None else tl.load(order_ptr + lane.first_entry + place, exists, 0)
    entry, strays = lane.first_entry + row, tl.zeros_like(exists)
    if index_ptr is not None:
        row = tl.load(index_ptr + entry, exists, 0)
        strays = exists & ((row < 0) | (row >= lane.row_count))
        wanted &= ~strays

    term = tl.full(nothing.shape, 1, nothing.dtype)
    if values_ptr is not None:
        offset = lane.origin + offset_of(row, *lane.rows)
        term = tl.load(values_ptr + offset * VECTOR + lane.cell, wanted).to(nothing.dtype)
    if factors_ptr is not None:
        term *= tl.load(factors_ptr + entry * lane.heads + lane.head, wanted).to(nothing.dtype)
    if GATE is not None:
        far = cells_of(lane, lane.group * lane.row_count + row, VECTOR)
        near = cells_of(lane, lane.group * lane.choices + key, VECTOR)
        x = tl.load(x_ptr + (near if TRANSPOSED else far), wanted)
        weight, peak = None, None
        if weight_ptr is not None:
            weight = tl.load(weight_ptr + entry * lane.heads + lane.head, wanted)
        if peaks_ptr is not None:
            peak = tl.load(peaks_ptr + (far if TRANSPOSED else near), wanted)
        term = through(term, opening(x, weight, peak, GATE), nothing)
    return term, strays
