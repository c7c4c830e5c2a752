"""The values that set an end of a fitted range. The end moves as their mean does."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradops.ops.histogram.operator import in_float32, read, spread
from gradops.ops.histogram.values import Values


class Ties:
    """For values in one or more parts, and (..., 2) flags of the ends that follow them.

    With two nodes, a value on an end has its whole share there. So sums over ties are histograms.
    """

    def __init__(self, parts: Sequence[Tensor], mask: Tensor | None, ends: Tensor, moves: Tensor) -> None:
        ends, self._parts = ends.detach(), []
        extremes = torch.where(moves & ends.isfinite(), 2 * ends, math.nan)
        for x in map(Tensor.detach, parts):
            least, most = extremes.to(x.dtype).split(1, -1)
            tied = (x == least) | (x == most)
            self._parts.append(in_float32(Values(x, mask=tied if mask is None else tied & mask, ends=ends)))
        self._numbers = self._total([None] * len(parts)).clamp(min=1)

    def move_of_ends(self, moves: Sequence[Tensor]) -> Tensor:
        """Of the halved ends."""
        return self._total(moves) / (2 * self._numbers)

    def shares(self, by_ends: Tensor) -> list[Tensor]:
        """Each part's gradient, from that of the halved ends."""
        table = by_ends / (2 * self._numbers)
        return [read(part, table) for part in self._parts]

    def _total(self, weights: Sequence[Tensor | None]) -> Tensor:
        sums = [
            spread(part._replace(weight=each), [2]) for part, each in zip(self._parts, weights, strict=True)
        ]
        return sum(sums[1:], sums[0])
