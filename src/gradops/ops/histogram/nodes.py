"""How a value is shared among the nodes around it."""

import functools
import math

# Rounding can put a value on a node this far from it, relative to its position, as 49 * (2 / 98) is.
# That much of a huge weight would swamp the next bin, so such a share is dropped.
ROUNDING = 2**-50
# A position on a node, times this, is not short of it.
NUDGE = 1 + ROUNDING

# A narrower range would have more nodes in a unit than float64 can say.
LEAST_WIDTH = 1e-300

WINDOWS = ("linear", "cubic")
# Ours alone: it is linear, but only the values on an end of the range take part.
TIES = "ties"
DEGREES = {"linear": 1, "cubic": 3, TIES: 1}
# The shares of the nodes on one side of a value, outwards, times the degree's factorial. Each is a
# polynomial of how far the value lies towards that side of its interval, with the highest power first.
_PIECES = {1: ((1, 0),), 3: ((-3, 3, 3, 1), (1, 0, 0, 0))}

Pieces = tuple[tuple[int, ...], ...]


@functools.cache
def pieces_of(window: str, order: int) -> tuple[Pieces, int]:
    """A derivative of each node's share by the position, from left to right, and their common divisor."""
    right = _PIECES[DEGREES[window]]
    for _ in range(order):
        right = tuple(
            (0, *[each * (len(piece) - n) for n, each in enumerate(piece[:-1], 1)]) for piece in right
        )
    left = tuple(tuple((-1) ** order * each for each in piece) for piece in reversed(right))
    return left + right, math.factorial(DEGREES[window])


def nodes_a_unit(bins: int, low: float, high: float) -> float:
    """What turns a distance from `low` into a position."""
    return (bins - 1) / (high - low)


def bad_range(low: float, high: float) -> ValueError:
    return ValueError(
        f"high must be above low, by a finite amount over {LEAST_WIDTH}, got low={low} and high={high}"
    )
