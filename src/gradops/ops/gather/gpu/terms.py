"""Loads an entry's term and its gate, which `gather/terms.py` defines."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of, widened

MINUS_INFINITY = tl.constexpr(float("-inf"))


class Lane(NamedTuple):
    """One vector of every row of one group, which is what a thread works on. Columns count vectors."""

    group: tl.tensor
    column: tl.tensor
    width: tl.tensor
    head: tl.tensor
    heads: tl.tensor
    choices: tl.tensor
    item: tl.tensor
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
def load_term(
    operands: tl.tuple,
    lane: Lane,
    entry: tl.tensor,
    key: tl.tensor,
    real: tl.tensor,
    nothing: tl.tensor,
    GATE: tl.constexpr,
    TRANSPOSED: tl.constexpr,
) -> tl.tuple:
    """One vector of the term, in the type of `nothing`, and whether the entry's index is out of range."""
    values_ptr, index_ptr, factors_ptr, x_ptr, weight_ptr, peaks_ptr = operands
    VECTOR: tl.constexpr = nothing.shape[1]
    cells, row, number = tl.arange(0, VECTOR)[None, :], entry, lane.first_entry + entry
    if index_ptr is not None:
        row = tl.load(index_ptr + number, real, 0)
    strays = (row < 0) | (row >= lane.row_count) if index_ptr is not None else tl.zeros_like(real)
    real &= ~strays

    term = tl.full(nothing.shape, 1, nothing.dtype)
    if values_ptr is not None:
        offset = lane.origin + offset_of(row, *lane.rows)
        term = tl.load(values_ptr + offset * VECTOR + cells, real).to(nothing.dtype)
    if factors_ptr is not None:
        term *= tl.load(factors_ptr + number * lane.heads + lane.head, real).to(nothing.dtype)
    if GATE is not None:
        far = ((lane.group * lane.row_count + row) * lane.width + lane.column) * VECTOR + cells
        near = ((lane.group * lane.choices + key) * lane.width + lane.column) * VECTOR + cells
        x = tl.load(x_ptr + (near if TRANSPOSED else far), real)
        weight, peak = None, None
        if weight_ptr is not None:
            weight = tl.load(weight_ptr + number * lane.heads + lane.head, real)
        if peaks_ptr is not None:
            peak = tl.load(peaks_ptr + (far if TRANSPOSED else near), real)
        term = through(term, opening(x, weight, peak, GATE), nothing)
    return term, strays
