"""Which interval a value on a node belongs to."""

# Rounding can put a value on a node just short of it, as 49 * (2 / 98) is. Its position times this is not.
NUDGE = 1 + 2**-50


def nodes_a_unit(bins: int, low: float, high: float, slope: bool = False) -> float:
    """What turns a distance from `low` into a position. For a slope, a node belongs to the interval above."""
    return (bins - 1) / (high - low) * (NUDGE if slope else 1.0)
