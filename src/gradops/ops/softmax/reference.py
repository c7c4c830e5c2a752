"""Masked softmax and its backward pass in plain PyTorch.

With a `fill` the result is the logarithm, and dropped entries hold the fill. No kept entry has the fill's
bits, so the result alone tells the backward pass what was dropped. A logarithm too low for its type becomes
the type's least number, and keeps its derivatives.

Scores are subtracted as halves, since the difference of two finite numbers can overflow.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gradops.kit import at_least_float32, number_on, positions_along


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
    return softmax_by(filled, x, mask, lengths, scales, scale, causal, dim, fill)


def softmax_by(
    filling: Callable[[Tensor, Tensor, float, torch.dtype], Tensor],
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
) -> Tensor:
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
    factor = (number_on(x.device, scale) if scales is None else scales).to(scores.dtype)
    # Shift before scaling, or large scores lose their differences to rounding.
    exponents = _twice_product(torch.where(kept, factor, 0), _half_gaps(scores, kept, factor, dim))
    weights = exponents.exp()
    weights = torch.where(kept & (weights != 0), weights, 0)  # else a tangent could be 0 times infinity
    total = torch.where(kept, weights.sum(dim, keepdim=True), 1)
    if fill is None:
        return torch.where(kept, weights / total, 0).to(x.dtype)
    return filling(exponents - total.log(), kept, fill, x.dtype)


def _half_gaps(scores: Tensor, kept: Tensor, factor: Tensor, dim: int) -> Tensor:
    """Half of how far each kept score is from the likeliest one, and 0 for the others."""
    sign = torch.where(factor < 0, -1, 1)
    peak = sign * torch.where(kept, sign * scores.detach(), -math.inf).amax(dim, keepdim=True)
    return torch.where(kept, scores / 2 - peak / 2, 0)


def _twice_product(a: Tensor, b: Tensor) -> Tensor:
    """It stops at the least finite number, but has all the derivatives of 2ab there too."""
    fixed_a, fixed_b = a.detach(), b.detach()
    value = _above_minus_infinity(fixed_a * fixed_b * 2)
    return value + (fixed_a * (b - fixed_b) + (a - fixed_a) * b) * 2


def _above_minus_infinity(values: Tensor) -> Tensor:
    least = number_on(values.device, torch.finfo(values.dtype).min)  # ONNX would round a float to -inf
    return torch.where(values == -math.inf, least.to(values.dtype), values)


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
    p = result.to(dtype) if fill is None else torch.where(kept, result, -math.inf).to(dtype).exp()
    terms = g * p if fill is None else g
    total = terms.sum(dim, keepdim=True)
    by_score = torch.where(kept, p * (g - total) if fill is None else g - p * total, 0)
    factor = g.new_full((), scale) if scales is None else scales
    by_x = (by_score * torch.where(kept, factor, 0)).to(grad.dtype)
    if x is None or x.shape[dim] == 0:
        return by_x, total.narrow(dim, 0, int(x is not None)).clone()
    # Rounded probabilities miss a sum of 1. Mended, a row sums to 0, so x may be shifted.
    mass = torch.where(kept, p.sum(dim, keepdim=True), 1)
    balanced = torch.where(kept, terms - p * (total / mass), 0)
    gaps = _half_gaps(torch.where(kept, x, 0).to(dtype), kept, factor, dim)
    return by_x, (balanced * gaps).sum(dim, keepdim=True) * 2


def fill_and_stand_in(fill: float, dtype: torch.dtype, device: torch.device) -> tuple[Tensor, Tensor]:
    """The fill in this type, and what a kept entry of that value becomes: the next number up, or -0 for 0."""
    rounded = number_on(device, fill).to(dtype) + 0.0
    return rounded, -torch.nextafter(rounded.abs(), torch.zeros_like(rounded))


def filled(logs: Tensor, kept: Tensor, fill: float, dtype: torch.dtype) -> Tensor:
    """Finite logarithms rounded to this type, with the fill where they are not kept."""
    rounded, stand_in = fill_and_stand_in(fill, dtype, logs.device)
    zero_with_tangent = (logs.detach() - logs).to(dtype)
    logs = logs.detach().to(dtype).clamp(min=torch.finfo(dtype).min)
    return torch.where(kept, torch.where(logs == rounded, stand_in, logs) - zero_with_tangent, rounded)


def plainly_filled(logs: Tensor, kept: Tensor, fill: float, dtype: torch.dtype) -> Tensor:
    """Without the stand-in, which ONNX cannot work out and only `softmax_backward` needs."""
    rounded = _above_minus_infinity(logs.detach().to(dtype)) - (logs.detach() - logs).to(dtype)
    return torch.where(kept, rounded, number_on(logs.device, fill).to(dtype))


def is_fill(result: Tensor, fill: float) -> Tensor:
    rounded, _ = fill_and_stand_in(fill, result.dtype, result.device)
    return (result == rounded) & (result.signbit() == rounded.signbit())
