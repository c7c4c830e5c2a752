"""torch-discounted-cumsum's two functions: `from gradops.compat import torch_discounted_cumsum`."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

import gradops
from gradops._core.arguments import as_float, as_number, as_real, fits, number_on, on_device_of, widest_float

__all__ = ["discounted_cumsum_left", "discounted_cumsum_right"]


def discounted_cumsum_left(input: Tensor, gamma: float | Sequence[float] | Tensor) -> Tensor:
    """Adds the discounted earlier values to each one: `h[t] = gamma * h[t - 1] + input[t]`.

    Args:
        input: The values, of shape (B, N).
        gamma: The discount. It is one number, or one for each row. A tensor gets a gradient.

    Returns:
        The sums `h`, of shape (B, N).
    """
    return _discounted_cumsum(input, gamma, reverse=False)


def discounted_cumsum_right(input: Tensor, gamma: float | Sequence[float] | Tensor) -> Tensor:
    """Adds the discounted later values to each one: `h[t] = gamma * h[t + 1] + input[t]`.

    Args:
        input: The values, of shape (B, N).
        gamma: The discount. It is one number, or one for each row. A tensor gets a gradient.

    Returns:
        The sums `h`, of shape (B, N).
    """
    return _discounted_cumsum(input, gamma, reverse=True)


def _discounted_cumsum(input: Tensor, gamma: float | Sequence[float] | Tensor, reverse: bool) -> Tensor:
    input = as_float("input", input)
    if input.ndim != 2:
        raise ValueError(f"input must have shape (B, N), got {tuple(input.shape)}")
    if isinstance(gamma, np.ndarray) and gamma.ndim:
        gamma = gamma.tolist()
    if isinstance(gamma, (list, tuple)):
        numbers = [each if isinstance(each, Tensor) else as_real("each gamma", each) for each in gamma]
        gamma = torch.tensor(numbers, dtype=widest_float(input.device), device=input.device)
    if not isinstance(gamma, Tensor):
        number = as_number("gamma", gamma, "a number, a sequence or a tensor")
        if not isinstance(number, Tensor):
            return gradops.discounted_cumsum(input, number, reverse=reverse)
        gamma = number_on(input.device, number)
    gamma = on_device_of(input, "gamma", as_float("gamma", gamma))
    if gamma.ndim and not fits(gamma.shape, input.shape[:1]):
        raise ValueError(f"gamma must be a number or have shape ({len(input)},), got {tuple(gamma.shape)}")
    discount = gamma[:, None] if gamma.ndim else gamma
    return gradops.discounted_cumsum(input, discount, reverse=reverse).to(input.dtype)
