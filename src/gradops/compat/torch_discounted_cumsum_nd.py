"""torch-discounted-cumsum-nd's function: `from gradops.compat import torch_discounted_cumsum_nd`."""

from torch import Tensor

import gradops
from gradops._core.arguments import as_real

__all__ = ["discounted_cumsum"]


def discounted_cumsum(x: Tensor, dim: int = -1, gamma: float = 2) -> Tensor:
    """h[t] = h[t-1] / gamma + x[t]. This gamma is the inverse of the usual discount."""
    if not as_real("gamma", gamma) >= 1:
        raise ValueError(f"gamma must be at least 1, since the discount is 1 / gamma; got {gamma}")
    return gradops.discounted_cumsum(x, 1 / gamma, dim)
