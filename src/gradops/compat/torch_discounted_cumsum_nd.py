"""torch-discounted-cumsum-nd's function: `from gradops.compat import torch_discounted_cumsum_nd`."""

import math

from torch import Tensor

import gradops
from gradops._core.arguments import as_real, as_tensor, bounded, number_on

__all__ = ["discounted_cumsum"]


def discounted_cumsum(x: Tensor, dim: int = -1, gamma: float | Tensor = 2) -> Tensor:
    """Adds the discounted earlier values to each one: `h[t] = h[t - 1] / gamma + x[t]`.

    Args:
        x: The values, of any shape.
        dim: The dimension to sum along.
        gamma: The inverse of the usual discount. It must be at least 1.

    Returns:
        The sums `h`, in the shape of `x`.
    """
    gamma = bounded(
        "gamma", as_real("gamma", gamma), 1.0, math.inf, "be at least 1, since the discount is 1 / gamma"
    )
    discount = number_on(as_tensor("x", x).device, 1 / gamma) if isinstance(gamma, Tensor) else 1 / gamma
    return gradops.discounted_cumsum(x, discount, dim)
