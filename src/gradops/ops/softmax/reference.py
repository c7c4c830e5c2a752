"""Masked softmax and its backward pass in plain PyTorch."""

import math

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
) -> Tensor:
    """The scale is `scales`, or else `scale`."""
    kept = x != -math.inf
    position = torch.arange(x.shape[dim], device=x.device).reshape([x.shape[dim]] + [1] * (-dim - 1))
    if mask is not None:
        kept = kept & mask
    if lengths is not None:
        kept = kept & (position < lengths)
    if causal:
        queries, keys = x.shape[-2:]
        kept = kept & (position <= torch.arange(queries, device=x.device)[:, None] + keys - queries)

    scores = torch.where(kept, torch.where(x == math.inf, math.nan, x), 0).to(at_least_float32(x.dtype))
    factor = scores.new_full((), scale) if scales is None else scales.to(scores.dtype)
    # Shift before scaling, or large scores lose their differences to rounding.
    sign = torch.where(factor < 0, -1, 1)
    peak = sign * torch.where(kept, sign * scores.detach(), -math.inf).amax(dim, keepdim=True)
    weights = torch.where(kept, (factor * torch.where(kept, scores - peak, 0)).exp(), 0)
    return torch.where(kept, weights / torch.where(kept, weights.sum(dim, keepdim=True), 1), 0).to(x.dtype)


def softmax_backward(grad: Tensor, probabilities: Tensor, scale: float, dim: int) -> Tensor:
    """Where a probability is 0 its gradient is ignored, since a logarithm downstream makes it infinite."""
    kept = probabilities != 0
    p = probabilities.to(at_least_float32(grad.dtype))
    g = torch.where(kept, grad, 0).to(p.dtype)
    return torch.where(kept, scale * p * (g - (g * p).sum(dim, keepdim=True)), 0).to(grad.dtype)
