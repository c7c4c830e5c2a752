"""What is known of a row of keys before any values are moved.

Let u be the sorted keys over the strength. The first r places together take the share clamp(t_r - u_j, 0, 1)
of key j, where the threshold t_r makes those shares sum to r. The keys whose share is neither 0 nor 1 are
neighbours: they are *window* r. The windows that hold key j are neighbours too: they are its *span*.

Key j is in window r if j - before < r < j + 1 + after, where `before` and `after` sum 1 - distance over the
keys on that side that are less than 1 away. So no threshold has to be searched for.

Only distances between such near keys are ever used, and no sum reaches outside a window or a span. So neither
an offset nor an outlier costs digits, and a value reaches only the places that give it weight.
"""

from typing import NamedTuple

from torch import Tensor

START, END, ORDER = range(3)
# A row's notes are float64. The first three are the `gaps.Window` of a default strength, and otherwise 0.
# The rate turns a difference of keys into a distance: it is 1 / strength, negative for descending keys,
# infinite at strength 0, and NaN in a spoiled row. The count is that of the kept keys.
FIRST, LENGTH, TRIMMED, RATE, COUNT = range(5)
NOTES = 5
# Evenly spaced keys lie exactly on a kink. Windows are those of a strength that is larger by this factor, so
# that rounding neither takes their gradient nor makes backends differ.
MARGIN = 1 + 2**-40
# Keeps the rate of a positive strength finite.
LEAST_STRENGTH = 1e-300
# Long ranges are summed through a tree, whose nodes have 2^this children.
BRANCH_BITS = 4


class Arrangement(NamedTuple):
    ordered: Tensor
    """The sorted keys, with the kept ones first."""
    windows: Tensor
    """int32 of shape (..., 3, n): where window r starts, where it ends, and which input sorts to place r."""
    spans: Tensor
    """int32 of shape (..., 2, n): where each sorted key's span starts and ends."""
    centres: Tensor
    """float64: the mean distance of each window's keys from its first."""
    notes: Tensor
