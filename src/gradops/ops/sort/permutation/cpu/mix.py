"""Moves values to their places, and gradients back. The reference explains the sums."""

import math

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, inlined
from gradops.ops.sort.cpu.gaps import gap_weight
from gradops.ops.sort.permutation.arrangement import COUNT, END, FIRST, LENGTH, ORDER, RATE, START, TRIMMED
from gradops.ops.sort.permutation.cpu.tree import Tree, add_range, distance, grow, longest_of, times


@inlined
def _window(windows: Array, centres: Array, place: int) -> tuple[int, int, float]:
    """Its start, its end and its first key's share."""
    start, end, centre = place, place, 0.0
    if place < len(centres):
        start, end, centre = windows[START, place], windows[END, place], centres[place]
    return start, end, (place - start) / max(end - start, 1) + centre


@inlined
def _share(windows: Array, centres: Array, tree: Tree, window: int, place: int) -> float:
    """That of a key in one of its windows."""
    start, _, share = _window(windows, centres, window)
    return share - distance(tree.keys, tree.rate, start, place)


@inlined
def _clear(total: Array, rate: float) -> None:
    """Sums start from NaN in a spoiled row."""
    for feature in range(len(total)):
        total[feature] = math.nan if math.isnan(rate) else 0.0


@helper
def _sorted_tree(values: Array, ordered: Array, windows: Array, rate: float) -> Tree:
    leaves, s = np.empty(values.shape), np.empty(len(values))
    for place in range(len(values)):
        s[place] = ordered[place]
        for feature in range(values.shape[1]):
            leaves[place, feature] = values[windows[ORDER, place], feature]
    return grow(leaves, s, rate, longest_of(windows))


@TaskKernel
def mix_rows(
    row: int, values: Array, ordered: Array, windows: Array, centres: Array, notes: Array, out: Array
) -> None:
    windows, centres, rate = windows[row], centres[row], notes[row, RATE]
    tree, total = _sorted_tree(values[row], ordered[row], windows, rate), np.empty(values.shape[2])
    s, (start, end, share) = tree.keys, _window(windows, centres, 0)
    for place in range(len(s)):
        next_start, next_end, next_share = _window(windows, centres, place + 1)
        low, high = min(end, next_start), max(end, next_start)
        level = next_share - share + distance(s, rate, start, next_start) if next_start < end else 1.0
        _clear(total, rate)
        add_range(total, tree, start, low, 1 - share, 1.0)
        add_range(total, tree, low, high, level, 0.0)
        if high < next_end:
            add_range(total, tree, high, next_end, next_share - distance(s, rate, next_start, high), -1.0)
        for feature in range(len(total)):
            out[row, place, feature] = total[feature] if place < notes[row, COUNT] else 0
        start, end, share = next_start, next_end, next_share


@helper
def _window_terms(tree: Tree, grad: Array, windows: Array, centres: Array) -> tuple[Array, Array, float]:
    """What each window adds to the gradients of its keys and of its values, and the sum for the strength."""
    leaves, _, s, rate = tree
    pulls, levels, moments, stretch = (
        np.zeros(leaves.shape),
        np.zeros(leaves.shape),
        np.empty(grad.shape[1]),
        0.0,
    )
    for place in range(len(s)):
        start, end, share = _window(windows, centres, place)
        if start == end:
            continue
        next_start, _, next_share = _window(windows, centres, place + 1)
        level = next_share - share + distance(s, rate, start, next_start) if next_start < end else 0.0
        _clear(moments, rate)
        add_range(moments, tree, start, end, -centres[place], 1.0)
        add_range(pulls[place], tree, start, end, 1 / (end - start), 0.0)
        for feature in range(len(moments)):
            step = np.float64(grad[place, feature]) - grad[place - 1, feature]
            pulls[place, feature] = times(step, pulls[place, feature])
            levels[place, feature] = times(level, grad[place, feature])
            stretch += times(step, moments[feature])
    return pulls, levels, stretch


@TaskKernel
def pull_rows(
    row: int,
    grad: Array,
    values: Array,
    ordered: Array,
    windows: Array,
    spans: Array,
    centres: Array,
    notes: Array,
    by_values: Array,
    by_keys: Array,
    by_strength: Array,
) -> None:
    grad, windows, spans, centres, rate = grad[row], windows[row], spans[row], centres[row], notes[row, RATE]
    tree, longest = _sorted_tree(values[row], ordered[row], windows, rate), longest_of(spans)
    leaves, s, gain = tree.leaves, tree.keys, 0.0 if math.isinf(rate) else rate
    pulls, levels, stretch = _window_terms(tree, grad, windows, centres)
    pull_tree, level_tree = grow(pulls, s, rate, longest), grow(levels, s, rate, longest)
    by_strength[row, 0] = -times(abs(gain), stretch)
    between, pull = np.empty(grad.shape[1]), np.empty(grad.shape[1])
    measured = notes[row, FIRST], notes[row, LENGTH], notes[row, TRIMMED]
    for place in range(len(s)):
        first, last, source = spans[START, place], spans[END, place], windows[ORDER, place]
        is_kept, head, tail, by_u = place < notes[row, COUNT], 1.0, 0.0, 0.0
        _clear(between, rate)
        if first < last:
            head = _share(windows, centres, tree, first, place)
            tail = 1 - _share(windows, centres, tree, last - 1, place)
            _clear(pull, rate)
            add_range(between, level_tree, first, last - 1, 1.0, 0.0)
            add_range(pull, pull_tree, first, last, 1.0, 0.0)
        for feature in range(len(pull)):
            g_first, g_last = np.float64(grad[first - 1, feature]), np.float64(grad[last - 1, feature])
            by_value = times(head, g_first) + between[feature] + times(tail, g_last)
            by_values[row, source, feature] = by_value if is_kept else 0
            if first < last and math.isfinite(s[place]):
                by_u += times(g_last - g_first, leaves[place, feature]) - pull[feature]
        slope = math.copysign(1, rate) * (gap_weight(place, *measured) - gap_weight(place + 1, *measured))
        by_keys[row, source] = times(gain, by_u) + times(slope, by_strength[row, 0]) if is_kept else 0


@TaskKernel
def sum_rows(row: int, values: Array, ranges: Array, out: Array) -> None:
    ranges, out = ranges[row], out[row]
    tree = grow(values[row], np.zeros(len(out)), 0.0, longest_of(ranges))
    for place in range(len(out)):
        _clear(out[place], 0.0)
        add_range(out[place], tree, ranges[START, place], ranges[END, place], 1.0, 0.0)
