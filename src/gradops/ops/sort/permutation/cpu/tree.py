"""Sums over ranges of one sorted row, which never subtract and take O(log n) steps.

A node holds the mean value of its leaves, and the mean of value * the distance from its first key. Each
level has only full nodes, and follows the one below it.
"""

from typing import NamedTuple

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import helper, inlined
from gradops.ops.sort.permutation.arrangement import BRANCH_BITS, END, START

MEAN, MOMENT = range(2)
BRANCHES = 1 << BRANCH_BITS


class Tree(NamedTuple):
    leaves: Array
    nodes: Array
    keys: Array
    rate: float


@inlined
def distance(keys: Array, rate: float, first: int, second: int) -> float:
    """Ties are 0 apart, even if they or the rate are infinite."""
    return 0.0 if keys[first] == keys[second] else (keys[second] - keys[first]) * rate


@inlined
def times(weight: float, value: float) -> float:
    """A weight of 0 stops even NaN."""
    return 0.0 if weight == 0 else weight * value


@helper
def grow(leaves: Array, keys: Array, rate: float, longest: int) -> Tree:
    """With the levels that ranges of up to the `longest` length can use."""
    n, features = leaves.shape
    nodes = np.zeros((n // (BRANCHES - 1) if longest >= BRANCHES else 0, 2, features))
    node, size = 0, BRANCHES
    while size <= longest:
        for first in range(0, n - size + 1, size):
            for leaf in range(first, first + size):
                weight = distance(keys, rate, first, leaf) / size
                for feature in range(features):
                    nodes[node, MEAN, feature] += leaves[leaf, feature] * (1 / size)
                    nodes[node, MOMENT, feature] += times(weight, leaves[leaf, feature])
            node += 1
        size *= BRANCHES
    return Tree(leaves, nodes, keys, rate)


@inlined
def add_range(total: Array, tree: Tree, start: int, end: int, weight: float, slope: float) -> None:
    """Adds each value in the range times (weight + slope * its distance from the range's first key)."""
    leaves, nodes, keys, rate = tree
    place = start
    while place < end:
        at_place = weight + slope * distance(keys, rate, start, place) if slope else weight
        bits, level = 0, -len(leaves)
        while place % (BRANCHES << bits) == 0 and place + (BRANCHES << bits) <= end:
            bits, level = bits + BRANCH_BITS, level + (len(leaves) >> bits)
        if bits:
            node, size = level + (place >> bits), 1 << bits
            for feature in range(len(total)):
                total[feature] += times(size * at_place, nodes[node, MEAN, feature])
                total[feature] += times(size * slope, nodes[node, MOMENT, feature])
        elif at_place != 0:
            for feature in range(len(total)):
                total[feature] += at_place * leaves[place, feature]
        place += 1 << bits


@helper
def longest_of(ranges: Array) -> int:
    longest = 0
    for place in range(ranges.shape[1]):
        longest = max(longest, ranges[END, place] - ranges[START, place])
    return longest
