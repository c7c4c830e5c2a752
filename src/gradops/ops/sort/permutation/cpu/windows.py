"""Finds the arrangement of each row, once its order is known."""

import math

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper
from gradops.ops.sort.cpu.gaps import measure
from gradops.ops.sort.gaps import FIELDS, GAP
from gradops.ops.sort.permutation.arrangement import (
    COUNT,
    END,
    FIRST,
    LEAST_STRENGTH,
    LENGTH,
    MARGIN,
    ORDER,
    RATE,
    START,
    TRIMMED,
)
from gradops.ops.sort.permutation.cpu.tree import Tree, add_range, distance, grow


@TaskKernel
def arrange_rows(
    row: int,
    keys: Array,
    order: Array,
    counts: Array,
    strengths: Array,
    in_gaps: bool,
    sign: int,
    ordered: Array,
    windows: Array,
    spans: Array,
    centres: Array,
    notes: Array,
) -> None:
    n, count, windows, spans, notes = keys.shape[1], counts[row], windows[row], spans[row], notes[row]
    s, strength, is_spoiled = np.empty(n), strengths[row], False
    for place in range(n):
        windows[ORDER, place] = source = order[row, place] & 0xFFFFFFFF
        s[place] = ordered[row, place] = keys[row, source] if place < count else 0
        is_spoiled |= math.isnan(s[place])
    notes[FIRST] = notes[LENGTH] = notes[TRIMMED] = 0
    if in_gaps and not is_spoiled:
        strength = _typical_gap(s, count, sign, notes)
    rate = sign * (math.inf if strength == 0 else 1 / max(strength, LEAST_STRENGTH))
    rate = math.nan if is_spoiled or math.isnan(strength) else rate
    notes[RATE], notes[COUNT] = rate, count

    longest = _note_near_keys(s, count, rate, spans)  # a window's keys are all near each other
    tree, total = grow(np.ones((n, 1)), s, rate, longest), np.empty(1)
    for place in range(n):
        start, end = spans[START, place], spans[END, place]
        spans[START, place] = place + 1 - _reach(total, tree, place, start, place)
        spans[END, place] = place + 1 + _reach(total, tree, place, place + 1, end)
    start = end = 0
    for place in range(n):
        while start < place and spans[END, start] <= place:
            start += 1
        while end < n and spans[START, end] <= place:
            end += 1
        windows[START, place], windows[END, place], total[0] = start, end, 0
        add_range(total, tree, start, end, 0.0, 1.0)
        centres[row, place] = total[0] / max(end - start, 1)


@helper
def _typical_gap(s: Array, count: int, sign: int, notes: Array) -> float:
    """Also notes its window. It is measured from the last key back, as for ranks."""
    backwards, found = np.empty(count), np.empty(FIELDS)
    for place in range(count):
        backwards[place] = sign * s[count - 1 - place]
    measure(backwards, found)
    if found[GAP] == 0:
        return 1.0
    notes[FIRST] = count - found[FIRST] - found[LENGTH]
    notes[LENGTH], notes[TRIMMED] = found[LENGTH], found[TRIMMED]
    return found[GAP]


@helper
def _note_near_keys(s: Array, count: int, rate: float, ranges: Array) -> int:
    """Fills in the range of the keys that are near each one, and returns the longest's length."""
    start = end = longest = 0
    for place in range(len(s)):
        while start < place and not (place < count and distance(s, rate, start, place) < MARGIN):
            start += 1
        while end <= place or (end < count and distance(s, rate, place, end) < MARGIN):
            end += 1
        ranges[START, place], ranges[END, place], longest = start, end, max(longest, end - start)
    return longest


@helper
def _reach(total: Array, tree: Tree, place: int, start: int, end: int) -> int:
    """How far a key's span reaches to the side on which these are the near keys."""
    if start == end:
        return 0
    total[0], weight = 0, 1 - abs(distance(tree.keys, tree.rate, place, start)) / MARGIN
    add_range(total, tree, start, end, weight, (1 if start < place else -1) / MARGIN)
    return min(math.ceil(total[0]), end - start) if total[0] > 0 else 0
