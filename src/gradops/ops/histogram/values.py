"""What the two primitives are given: values in one variable or two, and how they meet the nodes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from gradops.ops.histogram.nodes import nodes_a_unit

# The ends of a variable that is constant or has no values. All its values count at the first node.
NO_RANGE = (math.inf, -math.inf)


class Values(NamedTuple):
    """Each histogram's values lie along the last dimension. The fields are in the primitives' order."""

    x: Tensor
    low: float = 0.0
    high: float = 1.0
    weight: Tensor | None = None
    mask: Tensor | None = None
    window: str = "linear"
    ends: Tensor | None = None
    """(..., 2): half of each end of a range, whose difference cannot overflow.

    If they are given, x is rescaled so that this range runs from `low` = 0 to `high` = 1.
    """
    order: int = 0
    """Which derivative of the shares takes their place, by the rescaled x. Counting one needs a weight."""
    y: Tensor | None = None
    """A second variable, of x's shape and type. Both then have `ends`."""
    y_ends: Tensor | None = None
    y_order: int = 0

    def swapped(self) -> "Values":
        """With y first, for a transposed table."""
        assert self.y is not None
        first = self._replace(x=self.y, ends=self.y_ends, order=self.y_order)
        return first._replace(y=self.x, y_ends=self.ends, y_order=self.order)

    def between_ends(self) -> "Values":
        """x alone. With two nodes, its shares are how far it lies towards each end."""
        return Values(self.x, mask=self.mask, ends=self.ends)

    def table_shape(self, table: Tensor) -> tuple[int, ...]:
        return table.shape[-1:] if self.y is None else table.shape[-2:]

    def steepness(self, bins: Sequence[int]) -> float:
        """What turns derivatives by the positions into those by the values."""
        factors = [nodes_a_unit(bins[0], self.low, self.high)] * self.order + [bins[-1] - 1] * self.y_order
        return math.prod(factors, start=1.0)


def to_count(*arguments: Any) -> tuple[Values, tuple[int, int]]:
    """The values and the bins, from the arguments of `histogram`."""
    x, weight, bins, low, high, _wide, y_bins, *others = arguments
    return Values(x, low, high, weight, *others), (bins, y_bins)


def to_read(*arguments: Any) -> tuple[Values, Tensor]:
    """The values and the table, from the arguments of `interpolate`."""
    x, table, low, high, slope, weight, mask, window, ends, order, *others = arguments
    return Values(x, low, high, weight, mask, window, ends, order + slope, *others), table
