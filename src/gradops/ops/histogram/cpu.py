"""The histograms in Numba. Work is cut into pieces by size alone, so threads never change a sum's order."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows, shared_rows
from gradops._core.cpu import TaskKernel, inlined, shared_entry
from gradops._core.layout import cdiv
from gradops.ops.histogram.nodes import NUDGE, ROUNDING, TIES, pieces_of
from gradops.ops.histogram.values import NO_RANGE, Values, to_count, to_read

PIECE = 1 << 16
_ALL, _INSIDE, _ON_ENDS = range(3)

Shared = tuple[Array, Array]
"""The rows of a tensor that broadcasts, and which of them each histogram uses."""
Axis = tuple[float, float, float, int]
"""Half of each end, the nodes in a unit of those halves, and the number of nodes."""


def histogram(*arguments: Any) -> None:
    *given, out = arguments
    out.copy_(torch.from_numpy(counts_of(*to_count(*given))).view_as(out))


def interpolate(*arguments: Any) -> None:
    *given, out = arguments
    with filling_rows(out) as result:
        fill_with_table(*to_read(*given), result)


def counts_of(values: Values, bins: Sequence[int]) -> Array:
    """In float64, with a row for each histogram."""
    rows, cells = math.prod(values.x.shape[:-1]), math.prod(bins)
    piece = max(PIECE, 16 * cells)
    partial = np.zeros((rows, cdiv(values.x.shape[-1], piece), cells))
    _count_pieces(
        *_operands(values, bins), piece, partial, tasks=rows * partial.shape[1], work=_effort(values)
    )
    counts = partial[:, 0] if partial.shape[1] == 1 else partial.sum(1)
    return counts * values.steepness(bins) if values.order or values.y_order else counts


def fill_with_table(values: Values, table: Tensor, out: Array) -> None:
    bins = values.table_shape(table)
    entries, tasks = as_rows(table.flatten(-len(bins))), len(out) * cdiv(out.shape[-1], PIECE)
    _interpolate_pieces(
        *_operands(values, bins),
        entries,
        values.steepness(bins),
        PIECE,
        out,
        tasks=tasks,
        work=_effort(values),
    )


def shared(tensor: Tensor | None, x: Tensor, dtype: torch.dtype | None = None) -> Any:
    return None if tensor is None else shared_rows(tensor, x, dtype=dtype)


def finite_extremes(x: Tensor, mask: Tensor | None) -> tuple[Array, Array]:
    """Of each row's kept values, in float64. With no finite one they are inf and -inf."""
    rows = as_rows(x)
    partial = np.full((len(rows), max(cdiv(rows.shape[1], PIECE), 1), 2), NO_RANGE)
    _find_extremes(rows, shared(mask, x), PIECE, partial, tasks=partial.size // 2, work=rows.size)
    return partial[..., 0].min(1), partial[..., 1].max(1)


def _effort(values: Values) -> int:
    return values.x.numel() * (1 if values.y is None else 4)


def _operands(values: Values, bins: Sequence[int]) -> tuple[Any, ...]:
    x = values.x
    y = None if values.y is None else (shared(values.y, x), _nodes(values.swapped(), bins[1]))
    return as_rows(x), _nodes(values, bins[0]), y, shared(values.weight, x, x.dtype), shared(values.mask, x)


def _nodes(values: Values, bins: int) -> tuple[Any, ...]:
    """A row of ends for each histogram or one for all, the bins, the pieces, and which values take part."""
    if values.ends is None:
        ends = np.array([[values.low / 2, values.high / 2]])
    else:
        ends = as_rows(values.ends.expand(*values.x.shape[:-1], 2))
    return (
        ends,
        bins,
        _polynomials(values.window, values.order),
        _ON_ENDS if values.window == TIES else _INSIDE if values.order else _ALL,
    )


@functools.cache
def _polynomials(window: str, order: int) -> tuple[tuple[float, ...], ...]:
    """Tuples, whose lengths Numba compiles in."""
    pieces, divisor = pieces_of(window, order)
    return tuple(tuple(each / divisor for each in piece) for piece in pieces)


@inlined
def axis_between(first: float, last: float, bins: int) -> Axis:
    return first, last, (bins - 1) / (last - first), bins


@inlined
def _axis_of(nodes: Any, row: int) -> Axis:
    ends, own = nodes[0], min(row, len(nodes[0]) - 1)
    return axis_between(ends[own, 0], ends[own, 1], nodes[1])


@inlined
def place(value: float, axis: Axis) -> tuple[int, float]:
    """The value's left node and how far it lies towards the right one. A NaN gets node 0."""
    first, _, scale, bins = axis
    position = (value * 0.5 - first) * scale
    position = min(position, bins - 1.0) if position > 0 else 0.0
    node = min(int(position * NUDGE), bins - 2)
    fraction, slack = position - node, position * ROUNDING
    return node, 0.0 if fraction < slack else 1.0 if 1 - fraction < slack else fraction


@inlined
def is_inside(value: float, axis: Axis) -> bool:
    return (axis[0] <= value * 0.5) & (value * 0.5 <= axis[1])


@inlined
def _takes_part(value: float, axis: Axis, which: int) -> bool:
    if which == _ON_ENDS:
        return (value * 0.5 == axis[0]) | (value * 0.5 == axis[1])
    return which == _ALL or is_inside(value, axis)


@inlined
def is_kept(mask: Any, row: int, column: int) -> bool:
    if mask is None:
        return True
    return shared_entry(mask[0], mask[1][row], column)


@inlined
def _term(step: int, placed: tuple[int, float], pieces: Any, bins: int) -> tuple[Any, float]:
    """A node that a value reaches, and its share. Unsigned, so that Numba need not wrap it round."""
    reach, (node, fraction) = len(pieces) // 2, placed
    nearness, share = fraction if step >= reach else 1 - fraction, pieces[step][0]
    for power in range(1, len(pieces)):
        share = share * nearness + pieces[step][power]
    node += step + 1 - reach
    return np.uint64(node if reach == 1 else min(max(node, 0), bins - 1)), share


@TaskKernel
def _count_pieces(
    task: int, x: Array, nodes: Any, y: Any, weight: Any, mask: Any, piece: int, partial: Array
) -> None:
    row, part = divmod(task, partial.shape[1])
    _, bins, pieces, which = nodes
    start, axis, counts, spoiled = part * piece, _axis_of(nodes, row), partial[row, part], False
    if y is not None:
        (y_rows, y_row), (_, y_bins, y_pieces, y_which) = y[0], y[1]
        y_axis = _axis_of(y[1], row)
    for column, value in enumerate(x[row, start : start + piece], start):
        if not is_kept(mask, row, column):
            continue
        spoiled |= math.isnan(value)
        mass, takes_part, placed = 1.0, _takes_part(value, axis, which), place(value, axis)
        if y is not None:
            other = shared_entry(y_rows, y_row[row], column)
            spoiled |= math.isnan(other)
            takes_part &= _takes_part(other, y_axis, y_which)
            y_placed = place(other, y_axis)
        if not takes_part:
            continue
        if weight is not None:
            mass = shared_entry(weight[0], weight[1][row], column)
            spoiled |= not math.isfinite(mass)
        for step in range(len(pieces)):
            node, share = _term(step, placed, pieces, bins)
            if y is None:
                counts[node] += mass * share
            else:
                for y_step in range(len(y_pieces)):
                    y_node, y_share = _term(y_step, y_placed, y_pieces, y_bins)
                    counts[node * np.uint64(y_bins) + y_node] += mass * share * y_share
    if spoiled:
        counts[:] = math.nan


@TaskKernel
def _interpolate_pieces(
    task: int,
    x: Array,
    nodes: Any,
    y: Any,
    weight: Any,
    mask: Any,
    tables: Array,
    steepness: float,
    piece: int,
    out: Array,
) -> None:
    row, part = divmod(task, -(-x.shape[1] // piece))
    _, bins, pieces, which = nodes
    start, axis, table = part * piece, _axis_of(nodes, row), tables[row]
    own = out[row, start : start + piece]
    if y is not None:
        (y_rows, y_row), (_, y_bins, y_pieces, y_which) = y[0], y[1]
        y_axis = _axis_of(y[1], row)
    for step_along, value in enumerate(x[row, start : start + piece]):
        column, is_nan, total = start + step_along, math.isnan(value), 0.0
        takes_part, placed = _takes_part(value, axis, which), place(value, axis)
        if y is not None:
            other = shared_entry(y_rows, y_row[row], column)
            is_nan |= math.isnan(other)
            takes_part &= _takes_part(other, y_axis, y_which)
            y_placed = place(other, y_axis)
        for step in range(len(pieces)):
            node, share = _term(step, placed, pieces, bins)
            if y is None:
                total += share * table[node]
            else:
                along_y = 0.0
                for y_step in range(len(y_pieces)):
                    y_node, y_share = _term(y_step, y_placed, y_pieces, y_bins)
                    along_y += y_share * table[node * np.uint64(y_bins) + y_node]
                total += share * along_y
        if weight is not None:
            total *= shared_entry(weight[0], weight[1][row], column)
        result = math.nan if is_nan else total * steepness if takes_part else 0.0
        own[step_along] = result if is_kept(mask, row, column) else 0.0


@TaskKernel
def _find_extremes(task: int, x: Array, mask: Any, piece: int, partial: Array) -> None:
    row, part = divmod(task, partial.shape[1])
    least, most = math.inf, -math.inf
    for column, value in enumerate(x[row, part * piece : (part + 1) * piece], part * piece):
        if math.isfinite(value) and is_kept(mask, row, column):
            least, most = min(least, value), max(most, value)
    partial[row, part, 0], partial[row, part, 1] = least, most
