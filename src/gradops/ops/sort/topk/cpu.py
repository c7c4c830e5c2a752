"""Top-k weights in Numba, by the search that `gpu/search.py` describes. Every loop over a row vectorises."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows, for_each_row, shared_rows
from gradops._core.cpu import TaskKernel, inlined, summing
from gradops.ops.threshold_cpu import narrowed

# The bits of float64's infinity, and its sign bit.
INFINITY, SIGN = 0x7FF << 52, -(1 << 63)


def topk_mask(
    x: Tensor,
    mask: Tensor | None,
    ks: Tensor | None,
    k: float,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
    hard: bool,
    out: Tensor,
    threshold: Tensor | None,
) -> None:
    rows, sizes = _rows(x, mask, strengths, strength, largest), for_each_row(k if ks is None else ks, x)
    with filling_rows(out) as result:
        found = np.empty((len(result), 2), result.dtype) if threshold is None else as_rows(threshold)
        _weigh_rows(*rows, sizes, hard, result, found, tasks=len(result), work=4 * x.numel())


def topk_mask_jacobian(
    values: Tensor,
    x: Tensor,
    mask: Tensor | None,
    threshold: Tensor,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
    out: Tensor,
) -> None:
    inputs = *_rows(x, mask, strengths, strength, largest), as_rows(threshold), as_rows(values)
    with filling_rows(out) as result:
        _centre_rows(*inputs, result, tasks=len(result), work=x.numel())


def _rows(x: Tensor, mask: Tensor | None, strengths: Tensor | None, strength: float, largest: bool) -> Any:
    units = for_each_row(strength if strengths is None else strengths, x)
    return as_rows(x), *shared_rows(mask, x), 1.0 if largest else -1.0, units


@TaskKernel
def _weigh_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    sign: float,
    strengths: Array,
    ks: Array,
    hard: bool,
    out: Array,
    threshold: Array,
) -> None:
    scores, strength = out[row], strengths[row]
    count, has_nan = _fill_scores(x[row], mask, mask_rows[row], sign, scores)
    is_spoiled = has_nan or math.isnan(ks[row] + strength)
    size = 0.0 if is_spoiled else min(ks[row], count)
    pivot = _kth_largest(scores, max(math.ceil(size), 1))
    _to_distances(scores, pivot, strength)
    weight = math.nan if is_spoiled else _weight_at_pivot(scores, size)
    threshold[row, 0], threshold[row, 1] = sign * pivot, weight
    if hard:
        _fill_scores(x[row], mask, mask_rows[row], sign, scores)
        _to_distances(scores, pivot, 0.0)
        weight = math.nan if is_spoiled else _weight_at_pivot(scores, size)
    _to_weights(scores, out.dtype.type(weight))


@TaskKernel
def _centre_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    sign: float,
    strengths: Array,
    threshold: Array,
    values: Array,
    out: Array,
) -> None:
    scores, strength, pivot, weight = out[row], strengths[row], sign * threshold[row, 0], threshold[row, 1]
    _fill_scores(x[row], mask, mask_rows[row], sign, scores)
    _to_distances(scores, pivot, strength)
    if math.isnan(weight):
        _to_weights(scores, weight)
    elif strength > 0 and math.isfinite(pivot):
        _centre(scores, weight, values[row], sign * strength)
    else:
        scores[:] = 0


@inlined
def _fill_scores(x: Array, mask: Array | None, mask_row: int, sign: float, scores: Array) -> tuple[int, bool]:
    """How many entries are kept, and whether one is NaN. From here on NaN marks the dropped ones alone."""
    real, count, nans = scores.dtype.type, 0, 0
    for column in range(len(x)):
        kept = True if mask is None else mask[mask_row, column if mask.shape[1] > 1 else 0]
        is_nan = math.isnan(x[column])
        score = real(0) if is_nan else real(sign) * x[column]
        scores[column] = score if kept else real(math.nan)
        count += kept
        nans += kept & is_nan
    return count, nans > 0


@inlined
def _kth_largest(scores: Array, place: int) -> float:
    """Its key is a float64's for either type, with only as many bits as the type has."""
    real, key = scores.dtype.type, -INFINITY
    for bit in range(63, 51 - np.finfo(scores.dtype).nmant, -1):
        probe, count = real(_value_of(key + (1 << bit))), np.int32(0)
        for column in range(len(scores)):
            count = np.int32(count + (scores[column] >= probe))
        key += int(count >= place) << bit
        if count == place:
            break
    floor, least = real(_value_of(key)), INFINITY
    for column in range(len(scores)):  # in keys, since a minimum of floats does not vectorise
        least = min(least, _key_of(scores[column]) if scores[column] >= floor else INFINITY)
    return _value_of(least)


@inlined
def _key_of(value: Any) -> Any:
    bits = np.float64(value).view(np.int64)
    return SIGN - bits if bits < 0 else bits


@inlined
def _value_of(key: Any) -> Any:
    """A key that has wrapped around past infinity is NaN, which no score reaches."""
    return math.nan if key == SIGN else np.int64(SIGN - key if key < 0 else key).view(np.float64)


@inlined
def _to_distances(scores: Array, pivot: float, strength: float) -> None:
    shrink = 0.5 if strength > 1 else 1.0  # so that no difference within a strength overflows
    unit = strength * shrink if strength > 0 else 0.0  # a NaN would make every entry look dropped
    for column in range(len(scores)):
        distance = (scores[column] * shrink - pivot * shrink) / unit
        scores[column] = 0 if scores[column] == pivot else distance


@inlined
def _weight_at_pivot(distances: Array, size: float) -> float:
    real = distances.dtype.type
    lower, attempt, is_open = real(0), 0, True
    weight = upper = real(size > 0)
    while is_open:
        solution = real(_solution_near(distances, weight, size))
        weight, lower, upper, is_open = narrowed(weight, lower, upper, solution, attempt)
        attempt += 1
    return weight


@summing
def _solution_near(distances: Array, weight: Any, size: float) -> float:
    """The weight at the pivot for which the sum is k, if the entries active just below this one stay so."""
    top, full, positive, total = distances.dtype.type(1) - weight, np.int32(0), np.int32(0), 0.0
    for column in range(len(distances)):
        is_full, is_positive = distances[column] > top, distances[column] > -weight
        full, positive = np.int32(full + is_full), np.int32(positive + is_positive)
        total += distances[column] if is_positive != is_full else 0
    return _solved(size, full, total, positive - full)


@inlined
def _solved(size: float, full: Any, total: float, active: Any) -> float:
    """Apart from the sums, so that it is not regrouped with them."""
    return (size - full - total) / active


@inlined
def _to_weights(distances: Array, weight: Any) -> None:
    zero, one = distances.dtype.type(0), distances.dtype.type(1)
    for column in range(len(distances)):
        level = distances[column] + weight
        level = zero if level < zero else one if level > one else level
        distances[column] = zero if math.isnan(distances[column]) else level


@summing
def _centre(distances: Array, weight: Any, values: Array, unit: float) -> None:
    count, total = 0, 0.0
    for column in range(len(values)):
        is_active = _is_active(distances[column], weight)
        count += is_active
        total += values[column] if is_active else 0
    for column in range(len(values)):
        centred = (values[column] - total / count) / unit
        distances[column] = centred if _is_active(distances[column], weight) else 0


@inlined
def _is_active(distance: Any, weight: Any) -> Any:
    return (distance + weight > 0) & (distance + weight < 1)
