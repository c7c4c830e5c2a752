"""The two steps of the histogram loss, between which the counts of several ranks can be added."""

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.late_numbers import Real
from gradops.ops.histogram.operator import histogram
from gradops.ops.scan.api import discounted_cumsum


def wide_counts(values: Tensor, bins: int, low: Real, high: Real, wanted: bool) -> Tensor:
    """Wide, since with many bins the gradient is a small difference of long sums.

    Unless `wanted` they are zeros, with zero gradients, whatever the values.
    """
    values = values.flatten()
    return histogram(values if wanted else values[:0], None, bins, low, high, True)


def share_inverted(p: Tensor, q: Tensor, comparisons: int | Tensor, dtype: torch.dtype) -> Tensor:
    return (inversions(p, q) / comparisons).to(at_least_float32(dtype))


def inversions(p: Tensor, q: Tensor) -> Tensor:
    """sum(q * cumsum(p)). Unlike torch.cumsum on a GPU, our scan gives the same bits every time."""
    return (q * discounted_cumsum(p, 1.0)).sum()
