"""One pass that pools adjacent violators, and the results that follow from its blocks.

A block is held as a total and a weight, both relative to its first element, so large values never cancel.
In l2 its value is level + total / weight. In kl total and weight are the sums of exp(a) and exp(b).
"""

import math

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, shared_entry
from gradops.ops.sort.cpu.gaps import finite_range, measure, unit
from gradops.ops.sort.ranges import LARGEST, LARGEST_FLOAT, SHRINK
from gradops.ops.sort.reference import END, ORDER, START

RANK, RANK_IN_GAPS, TOP_K, SORT = range(4)


@helper
def _pool(
    a: Array,
    b: Array,
    kl: bool,
    by_means: bool,
    rate: float,
    total: Array,
    weight: Array,
    starts: Array,
    first: int,
    last: int,
) -> int:
    """Pools the one-element blocks from `first` to `last` in place, and returns where the list now ends.

    In l2, `a` holds the levels. In kl the exponents are rate * a and b. `by_means` is slower, but
    multiplies no two weights, which could underflow.
    """
    top = first
    for position in range(first, last):
        start, own_total, own_weight = position, total[position], weight[position]
        while top > first:
            before = starts[top - 1]
            if kl:
                up, across = (a[start] - a[before]) * rate, b[start] - b[before]
                rise = math.exp(up - across)
                if not own_total * weight[top - 1] * rise >= total[top - 1] * own_weight:
                    break
                own_total *= math.exp(up) if across else rise
                own_weight *= math.exp(across) if across else 1.0
            elif by_means:
                if not own_total / own_weight >= total[top - 1] / weight[top - 1]:
                    break
            else:
                moved = own_total + own_weight * (a[start] - a[before])
                if not moved * weight[top - 1] >= total[top - 1] * own_weight:
                    break
                own_total = moved
            top -= 1
            start, own_total, own_weight = before, total[top] + own_total, weight[top] + own_weight
        starts[top], total[top], weight[top] = start, own_total, own_weight
        top += 1
    starts[top] = last
    return top


@helper
def _mean_target(mode: int, count: int, k: float, start: int, end: int) -> float:
    if mode == TOP_K:
        return min(max(k - start, 0), end - start) / (end - start)
    return count - (start + end - 1) / 2


@TaskKernel
def project_rows(
    row: int,
    mode: int,
    kl: bool,
    x: Array,
    order: Array,
    sign: int,
    counts: Array,
    sizes: Array,
    strengths: Array,
    out: Array,
    blocks: Array,
    gaps: Array,
) -> None:
    x, order, out, blocks, gaps = x[row], order[row], out[row], blocks[row], gaps[row]
    count, k, strength = counts[row], sizes[row], strengths[row]
    s = np.empty(count)
    spoiled = math.isnan(strength + k)
    for position in range(len(x)):
        blocks[START, position], blocks[END, position] = position, position + 1
        blocks[ORDER, position] = order[position] & 0xFFFFFFFF
        out[position] = 0
    for position in range(count):
        s[position] = sign * x[blocks[ORDER, position]]
        spoiled |= math.isnan(s[position])
    if mode == RANK_IN_GAPS:
        measure(s, gaps)
        strength = min(max(strength * unit(gaps, kl), 1e-300), LARGEST_FLOAT)
    if spoiled:
        s[:] = math.nan
        for position in range(len(x)):
            blocks[END, position] = position
    elif mode == SORT:
        _sort_sorted(kl, s, strength, blocks)
    else:
        _rank_sorted(mode, kl, s, k, strength, blocks)
    for position in range(count):
        if mode == SORT:
            out[position] = sign * s[position]
        else:
            out[blocks[ORDER, position]] = s[position]


@helper
def _rank_sorted(mode: int, kl: bool, s: Array, k: float, strength: float, blocks: Array) -> None:
    """Replaces descending values with their ranks."""
    if strength > LARGEST:
        strength *= SHRINK
        for position in range(len(s)):
            s[position] *= SHRINK
    count, rate = len(s), 1 / max(strength, 1e-300)
    total, weight, starts = np.empty(count), np.empty(count), np.empty(count + 1, np.int64)
    for position in range(count):
        target = _mean_target(mode, count, k, position, position + 1)
        total[position], weight[position] = (1.0, target) if kl else (-strength * target, 1.0)
    first, last = finite_range(s)
    for block in range(first, _pool(s, np.zeros(count), kl, False, rate, total, weight, starts, first, last)):
        start, end = starts[block], starts[block + 1]
        level, mean, all_tied = s[start], total[block] / weight[block], s[start] == s[end - 1]
        for position in range(start, end):
            blocks[START, position], blocks[END, position] = start, end
            offset = s[position] - level
            if all_tied:
                s[position] = _mean_target(mode, count, k, start, end)
            else:
                s[position] = math.exp(offset * rate) / mean if kl else (offset - mean) / strength
    for start, end in ((0, first), (last, count)):
        for position in range(start, end):
            s[position] = _mean_target(mode, count, k, start, end)


@helper
def _sort_sorted(kl: bool, s: Array, strength: float, blocks: Array) -> None:
    """Softens descending values in place."""
    first, last = finite_range(s)
    if strength == 0 or first == last:
        return
    if not kl:
        strength = min(strength, LARGEST / max(abs(s[first]), abs(s[last - 1])))
    count, rate = len(s), 1 / max(strength, 1e-300)
    a, total, weight, starts = np.empty(count), np.empty(count), np.ones(count), np.empty(count + 1, np.int64)
    for position in range(count):
        a[position], total[position] = (
            (-1.0 * position, 1.0) if kl else (-strength * s[position], -1.0 * position)
        )
    for block in range(first, _pool(a, s, kl, False, rate, total, weight, starts, first, last)):
        start, end = starts[block], starts[block + 1]
        if end - start > 1:
            mean = total[block] / weight[block]
            top = s[start] - (math.log(mean) if kl else (mean + start) * rate)
            for position in range(start, end):
                blocks[START, position], blocks[END, position] = start, end
                s[position] = top - (position - start) * rate


@helper
def _weight_at(weights: Array | None, row: int, column: int) -> float:
    if weights is None:
        return 1.0
    return shared_entry(weights, row, column)


@TaskKernel
def fit_rows(
    row: int, y: Array, weights: Array | None, weights_rows: Array, sign: int, out: Array, blocks: Array
) -> None:
    y, weights_row, out, blocks = y[row], weights_rows[row], out[row], blocks[row]
    total, weight, places = np.empty(len(y)), np.empty(len(y)), np.empty(len(y) + 1, np.int64)
    count, spoiled = 0, False
    for position in range(len(y)):
        weight[count] = _weight_at(weights, weights_row, position)
        if weight[count] != 0:
            total[count], places[count] = sign * weight[count] * y[position], position
            spoiled |= not math.isfinite(total[count])
            count += 1
    if count == 0 or spoiled:
        for position in range(len(y)):
            out[position], blocks[START, position] = math.nan if spoiled else 0.0, position
            blocks[END, position] = position if spoiled else position + 1
        return
    # An entry of weight 0 joins the block before it, or else the first.
    level, starts, places[0], places[count] = np.zeros(count), np.empty(count + 1, np.int64), 0, len(y)
    for block in range(_pool(level, level, False, weights is not None, 1.0, total, weight, starts, 0, count)):
        start, end, value = places[starts[block]], places[starts[block + 1]], total[block] / weight[block]
        for position in range(start, end):
            out[position], blocks[START, position], blocks[END, position] = sign * value, start, end


@TaskKernel
def spread_rows(
    row: int,
    values: Array,
    weights: Array | None,
    weights_rows: Array,
    blocks: Array,
    scale: float,
    centre: bool,
    out: Array,
) -> None:
    values, weights_row, blocks, out = values[row], weights_rows[row], blocks[row], out[row]
    is_sorted = len(blocks) > ORDER
    start = 0
    while start < len(values):
        end = blocks[END, start]
        if end <= start:
            out[:] = math.nan
            return
        total, weight = 0.0, 0.0
        for position in range(start, end):
            source = blocks[ORDER, position] if is_sorted and centre else position
            own = _weight_at(weights, weights_row, source)
            total, weight = total + (own * values[source] if centre else values[source]), weight + own
        mean = total / weight
        for position in range(start, end):
            place = blocks[ORDER, position] if is_sorted else position
            source = place if centre else position
            if end - start == 1:
                out[place] = 0 if centre else scale * values[source]
            else:
                out[place] = (
                    scale
                    * _weight_at(weights, weights_row, source)
                    * (values[source] - mean if centre else mean)
                )
        start = end
