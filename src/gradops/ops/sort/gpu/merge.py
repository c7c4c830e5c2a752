"""The non-increasing fit of rows that lie in registers.

Each lane fits a short run by a formula. Then fitted halves merge, level by level. A merge pools all that lies
below some value t on the left with all that lies above it on the right, so it only clamps both halves at t.
That t is the value of the pool that it makes, and Newton's method finds it in about three rounds.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops.ops.sort.gpu import pools
from gradops.ops.sort.gpu.lanes import blocks_from, group_max, group_sums, lane_numbers, runs_of, tile_of
from gradops.ops.sort.gpu.pools import BEYOND, ROUNDING, beyond, is_pooled, kl_value, other_sum
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, RANK, SORT, Mode
from gradops.ops.sort.gpu.shuffle import before

# Heights that span more than this have no common lead: their exponentials would underflow.
WIDE = tl.constexpr(600)


class _Exponentials(NamedTuple):
    heights: tl.tuple
    lead: tl.tensor
    terms: tl.tuple
    """Relative to the row's lead."""
    are_wide: tl.tensor
    parameter: tl.tensor


@triton.jit
def fit(
    y: tl.tensor, extra: tl.tensor, first: tl.tensor, last: tl.tensor, MODE: Mode, RUN: tl.constexpr
) -> tl.tuple:
    """Each position's block's start, end and value, where each row is fitted from `first` to `last`.

    In l2, `extra` is the weights or None. In kl it is `other_sum`'s parameter, and y is the heights.
    """
    runs, weights, kl = runs_of(y, min(RUN, y.shape[1])), None, None
    first, last = tl.maximum(first, 0), tl.minimum(last, y.shape[1])
    given = _padded(runs, first, last)
    if MODE == KL_RANK or MODE == KL_SORT:
        kl = _exponentials(runs, given, extra)
    elif extra is not None:
        weights = runs_of(extra, len(runs))

    values, is_fitted = given, False
    if MODE == RANK or MODE == SORT:
        values, is_fitted = _pooled_whole(values, first, last)
    if not is_fitted:
        values, span = _fit_runs(values, weights, kl, MODE), 2
        while span <= values[0].shape[1]:
            values = _merged(values, values if pools.sums_fits(MODE) else given, span, weights, kl, MODE)
            span *= 2

    opens: tl.tuple = ()
    previous = before(values[-1])
    for place in tl.static_range(len(values)):
        size = tl.abs(values[place])
        opens += ((previous - values[place] > size * ROUNDING) | (size == beyond()),)
        previous = values[place]
    start, end = blocks_from(opens)
    return start, end, tile_of(values)


@triton.jit
def _padded(y: tl.tuple, first: tl.tensor, last: tl.tensor) -> tl.tuple:
    origin = lane_numbers(y[0]) * len(y)
    padded: tl.tuple = ()
    for place in tl.static_range(len(y)):
        value = tl.where(origin + place < last, y[place].to(tl.float64), -beyond())
        padded += (tl.where(origin + place < first, beyond(), value),)
    return padded


@triton.jit
def _exponentials(heights: tl.tuple, padded: tl.tuple, parameter: tl.tensor) -> _Exponentials:
    highest, lowest = -beyond(), beyond()
    for place in tl.static_range(len(heights)):
        is_real = tl.abs(padded[place]) < beyond()
        highest = tl.where(is_real, tl.maximum(highest, heights[place]), highest)
        lowest = tl.where(is_real, heights[place], lowest)
    lead = tl.max(highest, 1, keep_dims=True)
    return _Exponentials(heights, lead, _terms(heights, lead), any_lane(lowest < lead - WIDE), parameter)


@triton.jit
def _terms(heights: tl.tuple, lead: tl.tensor) -> tl.tuple:
    terms: tl.tuple = ()
    for place in tl.static_range(len(heights)):
        terms += (tl.exp(tl.minimum(heights[place] - lead, 0)),)
    return terms


@triton.jit
def _pooled_whole(y: tl.tuple, first: tl.tensor, last: tl.tensor) -> tl.tuple:
    """The fit and True if every row is one block, as under a large strength. Otherwise y and False."""
    origin, total = lane_numbers(y[0]) * len(y), tl.zeros_like(y[0])
    for place in tl.static_range(len(y)):
        total += tl.where(tl.abs(y[place]) < beyond(), y[place], 0)
    mean = tl.sum(total, 1, keep_dims=True) / tl.maximum(last - first, 1)
    excess, splits = tl.cumsum(total, 1) - total - mean * tl.maximum(origin - first, 0), origin < 0
    for place in tl.static_range(len(y)):
        excess += tl.where(origin + place < first, 0, y[place] - mean)
        splits |= (excess > 0) & (origin + place + 1 < last)
    is_whole = not any_lane(splits)
    pooled: tl.tuple = ()
    for place in tl.static_range(len(y)):
        pooled += (tl.where(is_whole & (tl.abs(y[place]) < beyond()), mean, y[place]),)
    return pooled, is_whole


@triton.jit
def _fit_runs(y: tl.tuple, weights: tl.tuple, kl: _Exponentials, MODE: Mode) -> tl.tuple:
    """Fit i is the least, over starts up to i, of the greatest value of a pool that starts there."""
    fits: tl.tuple = ()
    for start in tl.static_range(len(y)):
        value = _greatest_mean(y, start, weights) if kl is None else _greatest_kl_value(y, start, kl, MODE)
        fits += (tl.where(fits[-1] < value, fits[-1], value) if start else value,)
    return fits


@triton.jit
def _greatest_mean(y: tl.tuple, START: tl.constexpr, weights: tl.tuple) -> tl.tensor:
    greatest, total, weight = y[START], y[START], None
    if weights is not None:
        total, weight = total * weights[START], weights[START]
    for end in tl.static_range(START + 1, len(y)):
        if weights is None:
            total += y[end]
            mean = total * tl.full((), 1 / (end + 1 - START), tl.float64)
        else:
            total, weight = total + y[end] * weights[end], weight + weights[end]
            mean = total / weight
        greatest = tl.where(mean > greatest, mean, greatest)
    return greatest


@triton.jit
def _greatest_kl_value(y: tl.tuple, START: tl.constexpr, kl: _Exponentials, MODE: Mode) -> tl.tensor:
    start, term = lane_numbers(y[0]) * len(y) + START, tl.zeros_like(y[0]) + 1
    total, best_total, best_other = term, term, other_sum(start, 1, kl.parameter, MODE) * term
    for end in tl.static_range(START + 1, len(y)):
        term *= tl.exp(tl.minimum(kl.heights[end] - kl.heights[end - 1], 0))  # the starts share these factors
        total, other = total + term, other_sum(start, end + 1 - START, kl.parameter, MODE)
        own, best = total * best_other, best_total * other
        is_better = (own > best if MODE == KL_RANK else own < best) & (y[end] > -beyond())
        best_total, best_other = (
            tl.where(is_better, total, best_total),
            tl.where(is_better, other, best_other),
        )
    value = kl_value(kl.heights[START], best_total, best_other, start, kl.parameter, MODE)
    return tl.where(tl.abs(y[START]) < beyond(), value, y[START])


@triton.jit
def _merged(
    values: tl.tuple, terms: tl.tuple, span: tl.tensor, weights: tl.tuple, kl: _Exponentials, MODE: Mode
) -> tl.tuple:
    """Merges the two halves of each `span` lanes."""
    lane = lane_numbers(values[0])
    past_middle = (lane & span - 1) - span // 2
    is_right = past_middle >= 0
    edge = tl.where(past_middle == -1, values[-1], tl.where(past_middle == 0, values[0], 0))
    t = group_sums(edge, lane, span)[0] / 2
    low, high = tl.full(t.shape, -BEYOND, tl.float64), tl.full(t.shape, BEYOND, tl.float64)
    searching = True
    while searching:
        pooled = _pooled(values, t, is_right)
        if kl is None:
            value = _mean_of(pooled, terms, weights, span)
        else:
            value = _kl_value_of(pooled, is_right, span, (lane - past_middle) * len(values), kl, MODE)
        t, low, high, moves = pools.newton_step(t, value, low, high)
        searching = any_lane(moves)
    pooled = _pooled(values, t, is_right)
    clamped: tl.tuple = ()
    for place in tl.static_range(len(values)):
        clamped += (tl.where(pooled[place], t, values[place]),)
    return clamped


@triton.jit
def _pooled(values: tl.tuple, t: tl.tensor, is_right: tl.tensor) -> tl.tuple:
    bound = pools.bound_of(t, is_right)
    pooled: tl.tuple = ()
    for place in tl.static_range(len(values)):
        pooled += (is_pooled(values[place], bound, is_right),)
    return pooled


@triton.jit
def _sum_of(pooled: tl.tuple, terms: tl.tuple, factors: tl.tuple = None) -> tl.tensor:
    """In each lane. Without terms, it counts."""
    total = tl.zeros(pooled[0].shape, tl.int32 if terms is None else tl.float64)
    for place in tl.static_range(len(pooled)):
        term = 1 if terms is None else terms[place] if factors is None else terms[place] * factors[place]
        total += tl.where(pooled[place], term, 0)
    return total


@triton.jit
def _mean_of(pooled: tl.tuple, values: tl.tuple, weights: tl.tuple, span: tl.tensor) -> tl.tensor:
    """An empty pool gives NaN, which takes no step. So would 0 / 0, but slowly."""
    total, weight = group_sums(_sum_of(pooled, values, weights), _sum_of(pooled, weights), span)
    return tl.where(weight > 0, tl.where(weight > 0, total, 1) / tl.where(weight > 0, weight, 1), math.nan)


@triton.jit
def _kl_value_of(
    pooled: tl.tuple, is_right: tl.tensor, span: tl.tensor, middle: tl.tensor, kl: _Exponentials, MODE: Mode
) -> tl.tensor:
    lead, total = kl.lead.broadcast_to(middle.shape), _sum_of(pooled, kl.terms)
    if kl.are_wide:
        lead = tl.full(middle.shape, -BEYOND, tl.float64)
        for place in tl.static_range(len(pooled) - 1, -1, -1):
            lead = tl.where(pooled[place], kl.heights[place], lead)
        lead = group_max(lead, span)
        total = _sum_of(pooled, _terms(kl.heights, lead))
    size = _sum_of(pooled, None)
    total, sizes = group_sums(total, tl.where(is_right, size, size << 16 | size), span)  # and its left part's
    start, size = middle - (sizes >> 16), tl.maximum(sizes & 0xFFFF, 1)
    other = other_sum(start, size, kl.parameter, MODE)
    value = kl_value(lead, tl.where(sizes > 0, total, 1), other, start, kl.parameter, MODE)
    return tl.where(sizes > 0, value, math.nan)
