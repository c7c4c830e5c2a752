"""torch-discounted-cumsum's two functions: `from gradops.compat import torch_discounted_cumsum`."""

import numbers
from collections.abc import Sequence

import torch
from torch import Tensor

import gradops
from gradops.kit.arguments import as_float

__all__ = ["discounted_cumsum_left", "discounted_cumsum_right"]


def discounted_cumsum_left(input: Tensor, gamma: float | Sequence[float] | Tensor) -> Tensor:
    """h[t] = gamma * h[t-1] + input[t], for input of shape (B, N) and one gamma, or one for each row."""
    return _discounted_cumsum(input, gamma, reverse=False)


def discounted_cumsum_right(input: Tensor, gamma: float | Sequence[float] | Tensor) -> Tensor:
    """h[t] = gamma * h[t+1] + input[t], for input of shape (B, N) and one gamma, or one for each row."""
    return _discounted_cumsum(input, gamma, reverse=True)


def _discounted_cumsum(input: Tensor, gamma: float | Sequence[float] | Tensor, reverse: bool) -> Tensor:
    input = as_float("input", input)
    if input.ndim != 2:
        raise ValueError(f"input must have shape (B, N), got {tuple(input.shape)}")
    if isinstance(gamma, (float, int, numbers.Real)):
        return gradops.discounted_cumsum(input, gamma, reverse=reverse)
    if not isinstance(gamma, Tensor):
        gamma = torch.tensor(gamma, dtype=input.dtype, device=input.device)
    if gamma.shape not in ((), (1,), input.shape[:1]):
        raise ValueError(f"gamma must be a number or have shape ({len(input)},), got {tuple(gamma.shape)}")
    discount = gamma[:, None] if gamma.ndim else gamma
    return gradops.discounted_cumsum(input, discount, reverse=reverse).to(input.dtype)
