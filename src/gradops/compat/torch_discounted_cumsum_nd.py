"""torch-discounted-cumsum-nd's function: `from gradops.compat import torch_discounted_cumsum_nd`."""

import math

from torch import Tensor

import gradops
from gradops._core.arguments import as_real, as_tensor, bounded, number_on

__all__ = ["discounted_cumsum"]


def discounted_cumsum(x: Tensor, dim: int = -1, gamma: float | Tensor = 2) -> Tensor:
    """h[t] = h[t-1] / gamma + x[t]. This gamma is the inverse of the usual discount."""
    gamma = bounded(
        "gamma", as_real("gamma", gamma), 1.0, math.inf, "be at least 1, since the discount is 1 / gamma"
    )
    discount = number_on(as_tensor("x", x).device, 1 / gamma) if isinstance(gamma, Tensor) else 1 / gamma
    return gradops.discounted_cumsum(x, discount, dim)
