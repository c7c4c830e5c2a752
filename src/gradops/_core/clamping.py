"""A clamp whose gradient is the same in every version of torch."""

import torch
from torch import Tensor


def clamped(x: Tensor, low: float | None = None, high: float | None = None) -> Tensor:
    """A value that equals a bound keeps its gradient, which `torch.clamp` drops in newer versions."""
    bounded = x.detach().clamp(low, high)
    return torch.where(bounded == x, x, bounded)
