"""Masked softmax in plain PyTorch.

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

# Biased scores are measured in twice the scale, but in at least 2 and at most twice this.
LARGEST_UNIT = 2.0**120


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    bias: Tensor | None = None,
    window: int | None = None,
) -> Tensor:
    """The scale is `scales`, or else `scale`."""
    return softmax_by(filled, x, mask, lengths, scales, scale, causal, dim, fill, bias, window)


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
    bias: Tensor | None,
    window: int | None,
) -> Tensor:
    if x.shape[dim] == 0:
        return x.clone()
    kept = kept_entries(x, mask, lengths, dim, causal, window)
    kept = kept if bias is None else kept & (bias != -math.inf)
    scores, factor = kept_scores(x, kept), factor_of(x, scales, scale)
    if bias is not None:
        unit = 2 * factor.detach().abs().clamp(min=1).clamp(max=LARGEST_UNIT)
        scores = scores * torch.where(kept, factor / unit, 0) + kept_scores(bias, kept).to(unit.dtype) / unit
        factor = unit
    exponents = exponents_of(scores, kept, factor, dim)
    weights = weights_of(exponents, kept)
    total = torch.where(kept, weights.sum(dim, keepdim=True), 1)
    if fill is None:
        return torch.where(kept, weights / total, 0).to(x.dtype)
    return filling(exponents - total.log(), kept, fill, x.dtype)


def kept_entries(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    dim: int,
    causal: bool = False,
    window: int | None = None,
) -> Tensor:
    kept, position = x != -math.inf, positions_along(x, dim)
    if mask is not None:
        kept = kept & mask
    if lengths is not None:
        kept = kept & (position < lengths)
    if causal:
        kept = kept & (position <= places_of_queries(x)[:, None])
    if window is not None:
        kept = kept & ((position - places_of_queries(x)[:, None]).abs() < window)
    return kept


def places_of_queries(x: Tensor) -> Tensor:
    """The key at which each stands. The last query stands at the last key."""
    queries, keys = x.shape[-2:]
    return torch.arange(queries, device=x.device) + (keys - queries)


def kept_scores(x: Tensor, kept: Tensor) -> Tensor:
    """In at least float32, with 0 for the others. An infinite one is NaN, whatever the scale's sign."""
    return torch.where(kept, torch.where(x == math.inf, math.nan, x), 0).to(at_least_float32(x.dtype))


def factor_of(x: Tensor, tensor: Tensor | None, number: float) -> Tensor:
    """The tensor, or else the number, in the type in which to compute with x."""
    return (number_on(x.device, number) if tensor is None else tensor).to(at_least_float32(x.dtype))


def exponents_of(scores: Tensor, kept: Tensor, factor: Tensor, dim: int) -> Tensor:
    # Shift before scaling, or large scores lose their differences to rounding.
    return _twice_product(torch.where(kept, factor, 0), half_gaps(scores, kept, factor, dim))


def weights_of(exponents: Tensor, kept: Tensor) -> Tensor:
    weights = exponents.exp()
    return torch.where(kept & (weights != 0), weights, 0)  # else a tangent could be 0 times infinity


def peak_of(scores: Tensor, kept: Tensor, factor: Tensor, dim: int) -> Tensor:
    """The score of the likeliest kept entry. It carries no gradient."""
    sign = torch.where(factor < 0, -1, 1)
    return sign * torch.where(kept, sign * scores.detach(), -math.inf).amax(dim, keepdim=True)


def half_gaps(scores: Tensor, kept: Tensor, factor: Tensor, dim: int) -> Tensor:
    """Half of how far each kept score is from the likeliest one, and 0 for the others."""
    return torch.where(kept, scores / 2 - peak_of(scores, kept, factor, dim) / 2, 0)


def _twice_product(a: Tensor, b: Tensor) -> Tensor:
    """It stops at the least finite number, but has all the derivatives of 2ab there too."""
    fixed_a, fixed_b = a.detach(), b.detach()
    value = _above_minus_infinity(fixed_a * fixed_b * 2)
    return value + (fixed_a * (b - fixed_b) + (a - fixed_a) * b) * 2


def _above_minus_infinity(values: Tensor) -> Tensor:
    least = number_on(values.device, torch.finfo(values.dtype).min)  # ONNX would round a float to -inf
    return torch.where(values == -math.inf, least.to(values.dtype), values)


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
    """Without the stand-in, which ONNX cannot work out and only the backward pass needs."""
    rounded = _above_minus_infinity(logs.detach().to(dtype)) - (logs.detach() - logs).to(dtype)
    return torch.where(kept, rounded, number_on(logs.device, fill).to(dtype))


def is_fill(result: Tensor, fill: float) -> Tensor:
    rounded, _ = fill_and_stand_in(fill, result.dtype, result.device)
    return (result == rounded) & (result.signbit() == rounded.signbit())
