"""The soft histograms in Numba. Work is cut into pieces by size alone, so threads never change a sum's order.

Pairs are met a tile at a time, whose cosines are one float64 matrix product.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows, shared_rows
from gradops._core.cpu import TaskKernel, helper, shared_entry
from gradops._core.layout import cdiv
from gradops.ops.histogram.fit import LARGEST_COSINE
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.spacing import ROUNDING, nodes_a_unit
from gradops.ops.sphere import directions, gradient_through_directions

PIECE = 1 << 16
# Where nothing is summed, threads share out values in spans of this many.
SPAN = 1 << 10
PAIR_TILE = 512
# A tile's rows are dealt to this many histograms, for threads to share out.
BANDS = 16


def histogram(
    x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool, out: Tensor
) -> None:
    with filling_rows(out) as result:
        result[:] = _counts(as_rows(x), bins, low, high, *shared_rows(weight, x, dtype=x.dtype))


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool, out: Tensor) -> None:
    scale = nodes_a_unit(table.shape[-1], low, high, slope)
    with filling_rows(out) as result:
        inputs, tasks = (as_rows(x), as_rows(table)), len(result) * cdiv(x.shape[-1], PIECE)
        _interpolate_pieces(*inputs, low, high, scale, slope, PIECE, result, tasks=tasks, work=x.numel())


def fitted_loss(
    positive: Tensor,
    negative: Tensor,
    bins: int,
    low: float,
    high: float,
    out: Tensor,
    fit: Tensor | None,
    slopes: Tensor | None,
) -> None:
    unweighted = None, np.zeros(1, np.int64)
    for item in np.ndindex(out.shape):
        sides = as_rows(positive[item]), as_rows(negative[item])
        first, last, *moves = _fit_range(sides, low, high)
        if math.isfinite(2 * last - 2 * first):
            counts = [_counts(side, bins, 2 * first, 2 * last, *unweighted) for side in sides]
        else:
            counts = [_counts(side / 2, bins, first, last, *unweighted) for side in sides]
        out[item], found = loss_and_slopes(torch.from_numpy(np.concatenate(counts)))
        if fit is not None and slopes is not None:
            fit.numpy()[item], slopes[item] = (first, last, *moves), found


def fitted_gradient(
    positive: Tensor,
    negative: Tensor,
    low: float,
    high: float,
    fit: Tensor,
    slopes: Tensor,
    grad: Tensor,
    by_positive: Tensor,
    by_negative: Tensor,
) -> None:
    for item in np.ndindex(grad.shape):
        first, last, *moves = fit[item].tolist()
        tables = as_rows(slopes[item] * (grad[item].item() / (last - first)))
        nodes = first, last, nodes_a_unit(slopes.shape[-1] + 1, first, last, True)
        sides = as_rows(positive[item])[0], as_rows(negative[item])[0]
        sums = np.zeros((2, cdiv(max(map(len, sides)), PIECE), 4))
        if any(moves):
            for x, table, partial in zip(sides, tables, sums, strict=True):
                _pull_on_ends(x, table, nodes, PIECE, partial, tasks=len(partial), work=len(x))
        pulls, numbers = sums.sum((0, 1)).reshape(2, 2)
        shares = np.where(moves, pulls / numbers.clip(1), 0)
        for x, table, out in zip(sides, tables, (by_positive, by_negative), strict=True):
            with filling_rows(out[item]) as result:
                _pull_on_values(x, table, nodes, shares, result[0], tasks=cdiv(len(x), SPAN), work=len(x))


def pair_loss(x: Tensor, labels: Tensor, bins: int, out: Tensor, slopes: Tensor | None) -> None:
    unit, _ = directions(x.detach())
    for item in np.ndindex(x.shape[:-2]):
        names, partial = as_rows(labels[item])[0], np.zeros((BANDS, 2, bins))
        for rows, columns, tile in _tiles(unit[item]):
            pairs = tile.numpy(), names[rows], names[columns], rows == columns
            _count_pairs(*pairs, partial, tasks=BANDS, work=tile.numel())
        out[item], found = loss_and_slopes(torch.from_numpy(partial.sum(0)))
        if slopes is not None:
            slopes[item] = found


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, out: Tensor) -> None:
    unit, inverse_length = directions(x.detach())
    pulls = torch.zeros_like(unit)
    for item in np.ndindex(x.shape[:-2]):
        names, table = as_rows(labels[item])[0], as_rows(slopes[item].double() * grad[item])
        for rows, columns, tile in _tiles(unit[item]):
            pairs = tile.numpy(), names[rows], names[columns], rows == columns
            _replace_with_slopes(*pairs, table, tasks=len(tile), work=tile.numel())
            pulls[item][rows].addmm_(tile, unit[item][columns])
            if rows != columns:
                pulls[item][columns].addmm_(tile.T, unit[item][rows])
    out.copy_(gradient_through_directions(pulls, unit, inverse_length))


def _counts(
    rows: Array, bins: int, low: float, high: float, weight: Array | None, weight_row: Array
) -> Array:
    piece, scale = max(PIECE, 16 * bins), nodes_a_unit(bins, low, high)
    pieces = cdiv(rows.shape[1], piece)
    partial, tasks = np.zeros((len(rows), pieces, bins)), len(rows) * pieces
    _count_pieces(rows, weight, weight_row, low, scale, piece, partial, tasks=tasks, work=rows.size)
    return partial.sum(1)


def _fit_range(sides: tuple[Array, Array], low: float, high: float) -> tuple[float, float, bool, bool]:
    """As `fit_range`, whose dozens of tensor operations would take longer than a small call."""
    lows, highs = zip(*map(_finite_extremes, sides), strict=True)
    least, most, open_low, open_high = min(lows), max(highs), low == -math.inf, high == math.inf
    is_own = (open_low and least < -LARGEST_COSINE) or (open_high and most > LARGEST_COSINE)
    is_own = is_own or low >= 1 or high <= -1
    first = ((least if is_own else -1) if open_low else low) / 2
    last = ((most if is_own else 1) if open_high else high) / 2
    if first < last:
        return first, last, is_own and open_low, is_own and open_high
    value = last if open_low else first
    return value - open_low * abs(value), value + open_high * abs(value), False, False


def _finite_extremes(values: Array) -> tuple[float, float]:
    least, most = values.min(), values.max()
    if not (math.isfinite(least) and math.isfinite(most)):  # leaving values out takes a copy
        finite = values[np.isfinite(values)]
        least, most = finite.min(initial=math.inf), finite.max(initial=-math.inf)
    return float(least), float(most)


def _tiles(unit: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """The rows, columns and cosines of each tile on or above the diagonal."""
    blocks = [slice(start, start + PAIR_TILE) for start in range(0, len(unit), PAIR_TILE)]
    for rows, columns in itertools.combinations_with_replacement(blocks, 2):
        yield rows, columns, unit[rows] @ unit[columns].T


@helper
def _place(value: float, bins: int, low: float, scale: float) -> tuple[int, float]:
    """The value's left node and how far it lies towards the right one. A NaN gets node 0."""
    position = (value - low) * scale
    position = min(position, bins - 1.0) if position > 0 else 0.0
    node = min(int(position), bins - 2)
    return node, position - node


@TaskKernel
def _count_pieces(
    task: int,
    x: Array,
    weight: Array | None,
    weight_row: Array,
    low: float,
    scale: float,
    piece: int,
    partial: Array,
) -> None:
    row, part = divmod(task, partial.shape[1])
    start, own_weights, counts, spoiled = part * piece, weight_row[row], partial[row, part], False
    for column, value in enumerate(x[row, start : start + piece]):
        node, fraction = _place(value, len(counts), low, scale)
        mass = 1.0
        if weight is not None:
            mass, slack = shared_entry(weight, own_weights, start + column), (node + fraction) * ROUNDING
            fraction = 0.0 if fraction < slack else 1.0 if 1 - fraction < slack else fraction
        spoiled |= math.isnan(value) or not math.isfinite(mass)
        counts[node] += mass * (1 - fraction)
        counts[node + 1] += mass * fraction
    if spoiled:
        counts[:] = math.nan


@TaskKernel
def _interpolate_pieces(
    task: int,
    x: Array,
    table: Array,
    low: float,
    high: float,
    scale: float,
    slope: bool,
    piece: int,
    out: Array,
) -> None:
    row, part = divmod(task, -(-x.shape[1] // piece))
    start, stop = part * piece, (part + 1) * piece
    lefts, rights, own = table[row], table[row, 1:], out[row, start:stop]
    for column, value in enumerate(x[row, start:stop]):
        node, fraction = _place(value, len(lefts), low, scale)
        left = lefts[np.uint64(node)]  # unsigned, so that Numba need not wrap it round
        rise = rights[np.uint64(node)] - left
        if math.isnan(value):
            own[column] = math.nan
        elif slope:
            own[column] = rise * scale if low <= value <= high else 0
        else:
            own[column] = left + fraction * rise


@helper
def _slope_at(half: float, table: Array, nodes: tuple[float, float, float]) -> tuple[float, float]:
    """The slope at a halved value, which is 0 outside the fitted range, and how far along that it lies."""
    first, last, scale = nodes
    node, fraction = _place(half, len(table) + 1, first, scale)
    return table[node] if first <= half <= last else 0.0, (node + fraction) / len(table)


@TaskKernel
def _pull_on_ends(
    part: int, x: Array, table: Array, nodes: tuple[float, float, float], piece: int, sums: Array
) -> None:
    """For each piece: the gradients of the range's two ends, and the number of values on each."""
    low_pull, high_pull, on_low, on_high = 0.0, 0.0, 0, 0
    for value in x[part * piece : (part + 1) * piece]:
        slope, along = _slope_at(value * 0.5, table, nodes)
        low_pull, high_pull = low_pull - slope * (1 - along), high_pull - slope * along
        on_low, on_high = on_low + (value * 0.5 == nodes[0]), on_high + (value * 0.5 == nodes[1])
    sums[part, 0], sums[part, 1], sums[part, 2], sums[part, 3] = low_pull, high_pull, on_low, on_high


@TaskKernel
def _pull_on_values(
    span: int, x: Array, table: Array, nodes: tuple[float, float, float], shares: Array, out: Array
) -> None:
    x, out = x[span * SPAN : (span + 1) * SPAN], out[span * SPAN :]
    for column in range(len(x)):
        half = x[column] * 0.5
        share = shares[0] if half == nodes[0] else shares[1] if half == nodes[1] else 0.0
        out[column] = math.nan if math.isnan(half) else _slope_at(half, table, nodes)[0] + share


@TaskKernel
def _count_pairs(
    band: int, cosines: Array, row_labels: Array, column_labels: Array, diagonal: bool, partial: Array
) -> None:
    bands, _, bins = partial.shape
    for row in range(band, len(row_labels), bands):
        for column in range(row + 1 if diagonal else 0, len(column_labels)):
            cosine, side = cosines[row, column], int(row_labels[row] != column_labels[column])
            node, fraction = _place(cosine, bins, -1.0, (bins - 1) / 2)
            partial[band, side, node] += math.nan if math.isnan(cosine) else 1 - fraction
            partial[band, side, node + 1] += fraction


@TaskKernel
def _replace_with_slopes(
    row: int, cosines: Array, row_labels: Array, column_labels: Array, diagonal: bool, slopes: Array
) -> None:
    intervals = slopes.shape[1]
    for column in range(len(column_labels)):
        node, _ = _place(cosines[row, column], intervals + 1, -1.0, intervals / 2)
        cosines[row, column] = slopes[int(row_labels[row] != column_labels[column]), node]
    if diagonal:
        cosines[row, row] = 0
