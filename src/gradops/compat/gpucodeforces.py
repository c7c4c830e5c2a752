"""The GPUCodeForces histogram loss: `from gradops.compat.gpucodeforces import ModelNew`."""

import torch
from torch import Tensor

from gradops._core.arguments import as_int, as_number
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real
from gradops.ops.histogram.arguments import MOST_BINS, Range, check_range
from gradops.ops.histogram.loss.arguments import as_similarities
from gradops.ops.histogram.loss.sharding import all_dims
from gradops.ops.histogram.loss.shards import inversions
from gradops.ops.histogram.operator import histogram

__all__ = ["ModelNew"]

_inversions = shardable(p="", q="", out="")(inversions)


@shardable(values=all_dims, out="")
def _counts(values: Tensor, bins: int, low: Real, high: Real) -> Tensor:
    """`soft_histogram` would take a late end for a tensor, and wait to copy it to a GPU."""
    return histogram(values.flatten(), None, bins, low, high, False)


class ModelNew(torch.nn.Module):
    """The histogram loss, with the values counted at the centres of equal bins.

    Nothing is clamped, so a value's weight fades to 0 half a bin outside the range.

    Args:
        num_bins: The number of bins, from 1 to 65,534.
        min_val: The lower edge of the first bin.
        max_val: The upper edge of the last bin.
    """

    def __init__(
        self, num_bins: int = 10, min_val: float | Tensor = 0.0, max_val: float | Tensor = 1.0
    ) -> None:
        super().__init__()
        self.num_bins = as_int("num_bins", num_bins)
        self.min_val, self.max_val = as_number("min_val", min_val), as_number("max_val", max_val)
        if not 1 <= self.num_bins <= MOST_BINS - 2:
            raise ValueError(f"num_bins must be from 1 to {MOST_BINS - 2}, got {num_bins}")
        if self.max_val <= self.min_val:
            raise ValueError(f"max_val must be above min_val, got {max_val} and {min_val}")

    def forward(self, pos: Tensor, neg: Tensor) -> Tensor:
        """Returns the loss, as a 0-d tensor.

        Args:
            pos: The similarities of the positive pairs.
            neg: The similarities of the negative pairs.
        """
        nodes = self._outer_nodes()
        pos, neg, dtype = as_similarities({"pos": pos, "neg": neg}, Range(*nodes))
        return _inversions(self._shares(pos, *nodes), self._shares(neg, *nodes)).to(dtype)

    def _shares(self, values: Tensor, low: Real, high: Real) -> Tensor:
        counts = _counts(values, self.num_bins + 2, low, high)[1:-1]
        return counts / (counts.sum() + 1e-8)

    def _outer_nodes(self) -> tuple[Real, Real]:
        """One more node at each end takes the weight that fades."""
        low, high = as_number("min_val", self.min_val), as_number("max_val", self.max_val)
        margin = (high - low) / self.num_bins / 2
        return low - margin, check_range(high + margin, low - margin)
