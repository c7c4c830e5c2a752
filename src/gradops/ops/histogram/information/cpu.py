"""Mutual information in Numba."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_array, as_rows, filling_rows, for_each_row
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.layout import cdiv
from gradops.ops.histogram import cpu
from gradops.ops.histogram.cpu import is_kept
from gradops.ops.histogram.information.reference import EMPTY_COUNT, LEAST_COUNT, both_vary
from gradops.ops.histogram.values import NO_RANGE, Values


def own_ends(x: Tensor, mask: Tensor | None, given: Tensor | None, moving: int, out: Tensor) -> None:
    ends = np.stack(cpu.finite_extremes(x, mask), -1) / 2
    if given is not None:
        ends = np.where(_flags_of(moving), ends, as_rows(given.expand_as(out)))
    out.numpy().reshape(-1, 2)[:] = np.where(ends[:, :1] >= ends[:, 1:], NO_RANGE, ends)


def fitted_histogram(
    x: Tensor, y: Tensor, mask: Tensor | None, ends: Tensor, y_ends: Tensor, *others: Any
) -> None:
    *_, bins, y_bins, window, out = others
    values = Values(x, mask=mask, window=window, ends=ends, y=y, y_ends=y_ends)
    out.copy_(torch.from_numpy(cpu.counts_of(values, (bins, y_bins))).view_as(out))


def fitted_pull(
    x: Tensor, y: Tensor, mask: Tensor | None, ends: Tensor, y_ends: Tensor, *others: Any
) -> None:
    moving, _, table, window, by_x, by_ends = others
    values = Values(x, mask=mask, window=window, ends=ends, order=1, y=y, y_ends=y_ends)
    rows, kept, own = as_rows(x), cpu.shared(mask, x), as_rows(ends.expand_as(by_ends))
    sums = np.zeros((len(rows), cdiv(rows.shape[1], cpu.PIECE), 4))
    sharing = {"tasks": sums.size // 4, "work": rows.size}
    with filling_rows(by_x) as pulls:
        cpu.fill_with_table(values, table * (0.5 / ends.diff()[..., None]), pulls)
        _sum_on_ends(rows, kept, own, pulls, cpu.PIECE, sums, **sharing)
        on_ends, numbers = np.split(sums.sum(1), 2, -1)
        if moving:
            shares = np.where(_flags_of(moving), on_ends / (2 * numbers.clip(1)), 0)
            _share_out(rows, kept, own, shares, cpu.PIECE, pulls, **sharing)
    by_ends.numpy().reshape(-1, 2)[:] = on_ends


def information(
    counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, wide: bool, out: Tensor
) -> None:
    results = _of_each_table(counts, ends, y_ends, normalized, None)
    out.copy_(torch.from_numpy(results).view_as(out))


def information_gradient(
    counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, grad: Tensor, out: Tensor
) -> None:
    _of_each_table(counts, ends, y_ends, normalized, (as_array(grad, torch.float64).ravel(), _tables(out)))


def _flags_of(moving: int) -> Array:
    return np.array([moving & 1, moving & 2], bool)


def _tables(counts: Tensor) -> Array:
    return as_array(counts).reshape(-1, *counts.shape[-2:])


def _of_each_table(counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, backward: Any) -> Array:
    tables = _tables(counts)
    rows, columns, results = tables.sum(2), tables.sum(1), np.empty(len(tables))
    varies = for_each_row(both_vary(ends, y_ends)[..., 0], counts[..., 0])
    _entropies(
        tables, rows, columns, varies, normalized, results, backward, tasks=len(tables), work=8 * tables.size
    )
    return results


@TaskKernel
def _sum_on_ends(task: int, x: Array, mask: Any, ends: Array, pulls: Array, piece: int, sums: Array) -> None:
    """For each piece: the gradients by the two halved ends, and the number of values on each."""
    row, part = divmod(task, sums.shape[1])
    first, last = ends[row, 0], ends[row, 1]
    inverse_width, low_pull, high_pull, on_low, on_high = 1 / (last - first), 0.0, 0.0, 0, 0
    for column in range(part * piece, min((part + 1) * piece, x.shape[1])):
        half, pull = x[row, column] * 0.5, -2 * pulls[row, column]
        along = (half - first) * inverse_width if first <= half <= last else 0.0
        low_pull, high_pull = low_pull + pull * (1 - along), high_pull + pull * along
        if is_kept(mask, row, column):
            on_low, on_high = on_low + (half == first), on_high + (half == last)
    sums[row, part, 0], sums[row, part, 1] = low_pull, high_pull
    sums[row, part, 2], sums[row, part, 3] = on_low, on_high


@TaskKernel
def _share_out(task: int, x: Array, mask: Any, ends: Array, shares: Array, piece: int, pulls: Array) -> None:
    row, part = divmod(task, -(-x.shape[1] // piece))
    first, last, low_share, high_share = ends[row, 0], ends[row, 1], shares[row, 0], shares[row, 1]
    for column in range(part * piece, min((part + 1) * piece, x.shape[1])):
        half = x[row, column] * 0.5
        share = low_share if half == first else high_share if half == last else 0.0
        pulls[row, column] += share if is_kept(mask, row, column) else 0.0


@inlined
def _filled(count: float) -> float:
    return EMPTY_COUNT if count < LEAST_COUNT else count


@inlined
def _logarithms(count: float, row: float, column: float, total: float) -> tuple[float, float]:
    """A cell's mutual information, and its -log p."""
    count = _filled(count)
    return math.log(count / _filled(row)) - math.log(_filled(column) / total), math.log(total / count)


@TaskKernel
def _entropies(
    item: int,
    tables: Array,
    rows: Array,
    columns: Array,
    varies: Array,
    normalized: bool,
    out: Array,
    backward: Any,
) -> None:
    """`backward` is None, or the gradient of each result and the tables to fill."""
    counts, total, mutual, entropy = tables[item], 0.0, 0.0, 0.0
    for each in rows[item]:
        total += each
    total = _filled(total)
    for row, column in np.ndindex(counts.shape):
        pointwise, surprise = _logarithms(counts[row, column], rows[item, row], columns[item, column], total)
        mutual, entropy = mutual + counts[row, column] * pointwise, entropy + counts[row, column] * surprise
    mutual, entropy = mutual / total * varies[item], entropy / total if entropy > 0 else 1.0
    mutual = 0.0 if mutual <= 0 else mutual
    out[item] = 1 + mutual / entropy if normalized else mutual
    if backward is not None:
        factor = backward[0][item] * varies[item] / total
        for row, column in np.ndindex(counts.shape):
            pointwise, surprise = _logarithms(
                counts[row, column], rows[item, row], columns[item, column], total
            )
            slope = (pointwise - mutual / entropy * surprise) / entropy if normalized else pointwise - mutual
            backward[1][item, row, column] = slope * factor
