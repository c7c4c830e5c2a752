"""The soft histogram and its adjoint in plain PyTorch. Both work along the last dimension."""

import math

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32, widest_float


def histogram(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float) -> Tensor:
    node, fraction, _ = _place(x, bins, low, high)
    mass = torch.ones_like(fraction) if weight is None else weight.to(fraction.dtype)
    counts = fraction.new_zeros(*x.shape[:-1], bins)
    counts = counts.scatter_add(-1, node, mass * (1 - fraction)).scatter_add(-1, node + 1, mass * fraction)
    spoiled = (x.isnan() | ~mass.isfinite()).any(-1, keepdim=True)
    return torch.where(spoiled, math.nan, counts).to(at_least_float32(x.dtype))


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool) -> Tensor:
    """The piecewise linear function with `table` at the nodes, or its slope, at each x."""
    bins = table.shape[-1]
    node, fraction, inside = _place(x, bins, low, high)
    left, right = (table.to(fraction.dtype).gather(-1, each) for each in (node, node + 1))
    if slope:
        result = torch.where(inside, (right - left) * ((bins - 1) / (high - low)), 0)
    else:
        result = left + fraction * (right - left)
    return torch.where(x.isnan(), math.nan, result).to(x.dtype)


def _place(x: Tensor, bins: int, low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each value's left node, how far it lies towards the right one, and whether it is in range."""
    x = x.to(widest_float(x.device))
    inside = (x >= low) & (x <= high)
    position = torch.where(inside, (x - low) * ((bins - 1) / (high - low)), (x > high) * (bins - 1))
    node = position.detach().long().clamp(max=bins - 2)
    return node, position - node, inside
