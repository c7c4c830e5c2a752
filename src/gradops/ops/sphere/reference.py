"""Scaling vectors to length 1, and the chain rule through it."""

import math

import torch
from torch import Tensor

from gradops._core.arguments import widest_float


def directions(x: Tensor) -> tuple[Tensor, Tensor]:
    """The unit vectors and the inverse lengths, in the widest type. A zero vector gives zeros for both."""
    x = x.to(widest_float(x.device))
    # Dividing by the largest entry first keeps the squares in range.
    peak = x.detach().abs().amax(-1, keepdim=True) if x.shape[-1] else x.new_zeros(())
    peak = torch.where(peak == 0, 1, peak)
    scaled = x / peak
    squares = scaled.square().sum(-1, keepdim=True)
    shrink = torch.where(squares == 0, math.inf, squares).rsqrt()
    return scaled * shrink, shrink / peak


def gradient_through_directions(grad: Tensor, unit: Tensor, inverse_length: Tensor) -> Tensor:
    """A vector's length does not move its direction, so the part of the gradient along it goes."""
    return (grad - unit * (grad * unit).sum(-1, keepdim=True)) * inverse_length


def unit_vectors(x: Tensor) -> Tensor:
    return directions(x)[0].to(x.dtype)


def unit_vectors_jacobian(move: Tensor, x: Tensor) -> Tensor:
    """It is symmetric, so it serves both modes."""
    return gradient_through_directions(move, *directions(x)).to(x.dtype)
