"""Sorting by keys in plain PyTorch. `arrangement` explains the method.

Keys have the shape (..., n), and values (..., n, features). An arrangement is found from detached keys, so
the primitives that use one also take the `keys` and `strengths` that its derivatives belong to.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.layout import positions_along
from gradops.ops.sort import gaps
from gradops.ops.sort.permutation.arrangement import LEAST_STRENGTH, MARGIN
from gradops.ops.sort.permutation.rows import Row, rows_at, sorted_row, unsorted


def arrange_keys(
    keys: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    in_gaps: bool,
    descending: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The `Arrangement` for a strength that is the typical gap, or else `strengths`, or else `strength`."""
    sign, place = -1 if descending else 1, positions_along(keys, -1).expand_as(keys)
    kept = torch.ones_like(keys, dtype=torch.bool) if mask is None else mask.expand_as(keys)
    order = torch.where(kept, torch.where(keys.isnan(), 0, sign * keys), math.nan).argsort(
        dim=-1, stable=True
    )
    ordered, count = torch.where(kept, keys, 0).gather(-1, order), kept.sum(-1, keepdim=True)
    s = sign * ordered.to(widest_float(keys.device))

    measured, scale = s.new_zeros((*count.shape[:-1], gaps.GAP)), s.new_full(count.shape, strength)
    if in_gaps:
        measured, scale = _typical_gap(s, count)
    elif strengths is not None:
        scale = torch.where((strengths > 0) & strengths.isfinite(), strengths * scale, math.nan)
    rate = 1 / torch.where(scale == 0, 0, scale.clamp(min=LEAST_STRENGTH))
    rate = torch.where(s.isnan().any(-1, keepdim=True), math.nan, rate)
    notes = torch.cat([measured, sign * rate, count.to(s.dtype)], -1)

    def is_near(other: Tensor) -> Tensor:
        key = s.gather(-1, other.clamp(0, s.shape[-1] - 1))
        is_kept = (other >= 0) & (torch.maximum(place, other) < count)
        return is_kept & ((key == s) | ((key - s).abs() * rate < MARGIN))

    row = sorted_row(keys, None, order, notes)
    spans = torch.stack([place + 1 + side * _reach(row, is_near, side) for side in (-1, 1)], -2)
    end, start = (
        torch.searchsorted(each.contiguous(), place.contiguous(), right=True) for each in spans.unbind(-2)
    )
    return ordered, torch.stack([start, end, order], -2).int(), spans.int(), _centres(row, start, end), notes


def sort_by(
    values: Tensor,
    keys: Tensor,
    strengths: Tensor | None,
    ordered: Tensor,
    windows: Tensor,
    spans: Tensor,
    centres: Tensor,
    notes: Tensor,
) -> Tensor:
    """Place r weighs each key by its share under threshold r + 1, less that under threshold r."""
    start, end, order = windows.long().unbind(-2)
    row = sorted_row(keys, strengths, order, notes)
    v, share = rows_at(values, order).to(row.keys.dtype), _first_shares(row, start, end)
    next_start, next_end, next_share = (
        _next(start, start.shape[-1]),
        _next(end, end.shape[-1]),
        _next(share, 0),
    )
    # The weights rise while a key is in the first window alone, stay level, and fall in the second alone.
    low, high = torch.minimum(end, next_start), torch.maximum(end, next_start)
    level = torch.where(next_start < end, next_share - share + row.distance(start, next_start), 1)
    total = (
        _weighted_sums(row, v, start, low, 1 - share, 1.0)
        + _weighted_sums(row, v, low, high, level, 0.0)
        + _weighted_sums(row, v, high, next_end, next_share - row.distance(next_start, high), -1.0)
    )
    return _finished(row, total).to(values.dtype)


def sort_by_backward(
    grad: Tensor,
    values: Tensor,
    keys: Tensor,
    strengths: Tensor | None,
    ordered: Tensor,
    windows: Tensor,
    spans: Tensor,
    centres: Tensor,
    notes: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients by the values, by the keys and by each row's strength.

    As keys move, the sum of the first r places falls by the sum of (value - window r's mean) * move.
    """
    (start, end, order), (first, last) = windows.long().unbind(-2), spans.long().unbind(-2)
    row = sorted_row(keys, strengths, order, notes)
    g, v = grad.to(row.keys.dtype), rows_at(values, order).to(row.keys.dtype)
    place, share, size = (
        positions_along(keys, -1).expand_as(keys),
        _first_shares(row, start, end),
        end - start,
    )
    g_first, g_last = rows_at(g, first - 1), rows_at(g, last - 1)

    def share_under(threshold: Tensor) -> Tensor:
        threshold = threshold.clamp(max=keys.shape[-1] - 1)
        return (share.gather(-1, threshold) - row.distance(start.gather(-1, threshold), place))[..., None]

    level = _next(share, 0) - share + row.distance(start, _next(start, 0))
    ends = _times(share_under(first), g_first) + _times(1 - share_under(last - 1), g_last)
    between = range_sums(_times(level[..., None], g), torch.stack([first, last - 1], -2), windows)
    by_values = _finished(row, torch.where((first < last)[..., None], ends + between, g))

    step, centre = g - g.roll(1, -2), _centres(row, start, end)
    pulls = _times(step, _weighted_sums(row, v, start, end, 1 / size.clamp(min=1).to(v.dtype), 0.0))
    by_u = (_times(g_last - g_first, v) - range_sums(pulls, spans, windows)).sum(-1)
    stretch = _times(step, _weighted_sums(row, v, start, end, -centre, 1.0)).sum(-1)
    by_strength = -_times(row.rate.abs(), torch.where(size > 0, stretch, 0).sum(-1, keepdim=True))
    by_keys = _times(row.rate, torch.where(row.moves & (first < last), by_u, 0)) + _times(
        row.slopes, by_strength
    )
    by_keys = _finished(row, by_keys[..., None]).to(keys.dtype)
    return unsorted(by_values.to(grad.dtype), order), unsorted(by_keys, order)[..., 0], by_strength


def range_sums(values: Tensor, ranges: Tensor, transposed: Tensor) -> Tensor:
    """The sum of the values over each range. `transposed` has the range of the sums that each value is in."""
    start, end = ranges[..., 0, :].long(), ranges[..., 1, :].long()
    total = torch.zeros_like(values)
    while values.shape[-2]:
        for node, is_taken in _loose_ends(start, end):
            total = total + torch.where(is_taken[..., None], rows_at(values, node), 0)
        values, start, end = values[..., :-1:2, :] + values[..., 1::2, :], (start + 1) // 2, end // 2
    return total


def _weighted_sums(
    row: Row, values: Tensor, start: Tensor, end: Tensor, weight: Tensor | float, slope: float
) -> Tensor:
    """The sum over each range of value * (weight + slope * the distance from the range's first key).

    A node of the tree holds its mean value, and the mean of value * the distance from its own first key.
    """
    anchor, total, moments, size = start, torch.zeros_like(values), torch.zeros_like(values), 1
    while values.shape[-2]:
        for node, is_taken in _loose_ends(start, end):
            at_node = size * (weight + slope * row.distance(anchor, node * size))
            term = _times(at_node[..., None], rows_at(values, node))
            term = term + size * slope * rows_at(moments, node) if slope else term
            total = total + torch.where(is_taken[..., None], term, 0)
        apart = (row.keys[..., size :: 2 * size] - row.keys[..., : -size : 2 * size]) * row.rate
        right = values[..., 1::2, :]
        moments = moments[..., :-1:2, :] + moments[..., 1::2, :]
        moments = (moments + _times(apart[..., : right.shape[-2], None], right)) / 2
        values, start, end, size = values[..., :-1:2, :] / 2 + right / 2, (start + 1) // 2, end // 2, 2 * size
    return total


def _loose_ends(start: Tensor, end: Tensor) -> list[tuple[Tensor, Tensor]]:
    """The nodes at a range's two ends, and whether it has them without their siblings."""
    return [(start, (start < end) & (start % 2 == 1)), (end - 1, (start < end) & (end % 2 == 1))]


def _typical_gap(s: Tensor, count: Tensor) -> tuple[Tensor, Tensor]:
    """The window of ascending keys and their gap. It is measured from the largest down, as for ranks."""
    found = gaps.measure(s.gather(-1, (count - 1 - positions_along(s, -1)).clamp(min=0)), count)
    first, length, trimmed, gap = found.split(1, -1)
    window = torch.cat([count - first - length, length, trimmed], -1)
    return torch.where(gap > 0, window, 0), torch.where(gap > 0, gap, 1)


def _reach(row: Row, is_near: Callable[[Tensor], Tensor], side: int) -> Tensor:
    """How far each key's span reaches to one side."""
    place = positions_along(row.keys, -1).expand_as(row.keys)
    near = torch.zeros_like(place)
    for bit in reversed(range(place.shape[-1].bit_length())):
        near = near + 2**bit * is_near(place + side * (near + 2**bit))
    start = place + 1 if side > 0 else place - near
    weight, ones = 1 - row.distance(place, start).abs() / MARGIN, torch.ones_like(row.keys)[..., None]
    closeness = _weighted_sums(row, ones, start, start + near, weight, -side / MARGIN)[..., 0]
    return torch.minimum(closeness.nan_to_num().ceil().long().clamp(min=0), near)


def _centres(row: Row, start: Tensor, end: Tensor) -> Tensor:
    ones = torch.ones_like(row.keys)[..., None]
    return _weighted_sums(row, ones, start, end, 0.0, 1.0)[..., 0] / (end - start).clamp(min=1)


def _first_shares(row: Row, start: Tensor, end: Tensor) -> Tensor:
    """The share of each window's first key."""
    left = (positions_along(start, -1) - start).to(row.keys.dtype)
    return left / (end - start).clamp(min=1) + _centres(row, start, end)


def _next(each: Tensor, last: int) -> Tensor:
    return torch.nn.functional.pad(each, (0, 1), value=last)[..., 1:]


def _times(weight: Tensor, values: Tensor) -> Tensor:
    """A weight of 0 stops even NaN."""
    return weight * torch.where((weight == 0) & ~values.isfinite(), 0, values)


def _finished(row: Row, values: Tensor) -> Tensor:
    return torch.where(row.kept[..., None], torch.where(row.rate.isnan()[..., None], math.nan, values), 0)
