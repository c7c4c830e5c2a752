"""Which interval a value on a node belongs to."""

# Rounding can put a value on a node this far from it, relative to its position, as 49 * (2 / 98) is.
# That much of a huge weight would swamp the next bin, so such a share is dropped.
ROUNDING = 2**-50
# A position on a node, times this, is not short of it.
NUDGE = 1 + ROUNDING


def nodes_a_unit(bins: int, low: float, high: float, slope: bool = False) -> float:
    """What turns a distance from `low` into a position. For a slope, a node belongs to the interval above."""
    return (bins - 1) / (high - low) * (NUDGE if slope else 1.0)
