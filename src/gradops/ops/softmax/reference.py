"""Masked softmax and its backward pass in plain PyTorch.

With a `fill` the result is the logarithm, and dropped entries hold the fill. No kept entry has the fill's
bits, so the result alone tells the backward pass what was dropped.
"""

import math

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32, widest_float
from gradops.kit.layout import positions_along


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
) -> Tensor:
    """The scale is `scales`, or else `scale`."""
    kept = x != -math.inf
    position = positions_along(x, dim)
    if mask is not None:
        kept = kept & mask
    if lengths is not None:
        kept = kept & (position < lengths)
    if causal:
        queries, keys = x.shape[-2:]
        kept = kept & (position <= torch.arange(queries, device=x.device)[:, None] + keys - queries)
    if x.shape[dim] == 0:
        return x.clone()

    scores = torch.where(kept, torch.where(x == math.inf, math.nan, x), 0).to(at_least_float32(x.dtype))
    factor = scores.new_full((), scale) if scales is None else scales.to(scores.dtype)
    # Shift before scaling, or large scores lose their differences to rounding.
    sign = torch.where(factor < 0, -1, 1)
    peak = sign * torch.where(kept, sign * scores.detach(), -math.inf).amax(dim, keepdim=True)
    exponents = torch.where(kept, factor, 0) * torch.where(kept, scores - peak, 0)
    weights = torch.where(kept, exponents.exp(), 0)
    total = torch.where(kept, weights.sum(dim, keepdim=True), 1)
    if fill is None:
        return torch.where(kept, weights / total, 0).to(x.dtype)
    return filled(exponents - total.log(), kept, fill, x.dtype)


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
) -> tuple[Tensor, Tensor]:
    """The gradients of x and, given x, of each row's scale (else it is empty). `causal` only saves reads.

    Where a probability is 0 its gradient is ignored, since a logarithm downstream makes it infinite.
    """
    dtype = at_least_float32(grad.dtype)
    kept = result != 0 if fill is None else ~is_fill(result, fill)
    g = torch.where(kept, grad, 0).to(dtype)
    if fill is None:
        p = result.to(dtype)
        by_score = torch.where(kept, p * (g - (g * p).sum(dim, keepdim=True)), 0)
    else:
        p = torch.where(kept, result, -math.inf).to(dtype).exp()
        by_score = torch.where(kept, g - p * g.sum(dim, keepdim=True), 0)
    by_x = (by_score * (scale if scales is None else torch.where(kept, scales, 0))).to(grad.dtype)
    if x is None:
        return by_x, by_score.narrow(dim, 0, 0).clone()
    # A row of by_score sums to 0, so centring x changes nothing but the rounding error.
    x = torch.where(kept, x, 0).to(dtype)
    centre = ((x * p).sum(dim, keepdim=True) / p.sum(dim, keepdim=True)).detach()
    return by_x, (by_score * torch.where(kept, x - centre, 0)).sum(dim, keepdim=True)


def fill_and_stand_in(fill: float, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The fill in this type, and what a kept entry of that value becomes: the next number up, or -0 for 0."""
    rounded = torch.full((), fill, dtype=widest_float(device), device=device).to(dtype) + 0.0
    return rounded, -torch.nextafter(rounded.abs(), torch.zeros_like(rounded))


def filled(logs: Tensor, kept: Tensor, fill: float, dtype: torch.dtype) -> Tensor:
    rounded, stand_in = fill_and_stand_in(fill, dtype, logs.device)
    zero_with_tangent = (logs.detach() - logs).nan_to_num().to(dtype)
    logs = logs.to(dtype)
    return torch.where(kept, torch.where(logs == rounded, stand_in - zero_with_tangent, logs), rounded)


def is_fill(result: Tensor, fill: float) -> Tensor:
    rounded, _ = fill_and_stand_in(fill, result.dtype, result.device)
    return (result == rounded) & (result.signbit() == rounded.signbit())
