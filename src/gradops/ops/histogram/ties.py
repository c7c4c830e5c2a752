"""The values that set an end of a fitted range. The end moves as their mean does."""

from collections.abc import Sequence

from torch import Tensor

from gradops.ops.histogram.nodes import TIES
from gradops.ops.histogram.operator import in_float32, read, spread
from gradops.ops.histogram.values import Values


class Ties:
    """For values in one or more parts, and (..., 2) flags of the ends that follow them.

    With two nodes, a value on an end has its whole share there. So sums over ties are histograms.
    """

    def __init__(self, parts: Sequence[Tensor], mask: Tensor | None, ends: Tensor, moves: Tensor) -> None:
        self._parts = [Values(x.detach(), mask=mask, window=TIES, ends=ends.detach()) for x in parts]
        # What one value's move does to its halved end.
        self._influence = moves / (2 * self._total([None] * len(parts)).clamp(min=1))

    def move_of_ends(self, moves: Sequence[Tensor]) -> Tensor:
        """Of the halved ends."""
        return self._total(moves) * self._influence

    def shares(self, by_ends: Tensor) -> list[Tensor]:
        """Each part's gradient, from that of the halved ends."""
        return [read(in_float32(part), by_ends * self._influence) for part in self._parts]

    def _total(self, weights: Sequence[Tensor | None]) -> Tensor:
        sums = [
            spread(part._replace(weight=each), [2]) for part, each in zip(self._parts, weights, strict=True)
        ]
        return sum(sums[1:], sums[0])
