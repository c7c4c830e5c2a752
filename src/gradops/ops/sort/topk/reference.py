"""Top-k weights in plain PyTorch, along the last dimension.

An entry's *distance* is how far it lies above a pivot, in strengths. Its weight is that plus the weight at
the pivot, cut to [0, 1]. The pivot is the ceil(k)-th largest entry, or close to it, so the distances that
matter are exact whatever the row's offset. A row's `threshold` holds the pivot and the weight there, which
is NaN in a spoiled row. The entries whose weights lie strictly between 0 and 1 are *active*.

k is `ks`, or else `k`. The strength is `strengths`, or else `strength`.
"""

import math

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float


def topk_mask(
    x: Tensor,
    mask: Tensor | None,
    ks: Tensor | None,
    k: float,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
    hard: bool,
) -> tuple[Tensor, Tensor]:
    """With `hard` the weights are those of strength 0, while `threshold` and the gradient stay soft."""
    dtype, sign, kept = at_least_float32(x.dtype), 1 if largest else -1, _kept(x, mask)
    if not x.shape[-1]:
        return x.clone(), x.new_zeros((*x.shape[:-1], 2), dtype=dtype)
    scores, unit = sign * x.to(widest_float(x.device)), _for_rows(x, strengths, strength)
    size = _for_rows(x, ks, k)
    is_valid = (size >= 0) & ~(kept & x.isnan()).any(-1, keepdim=True)
    if strengths is not None:
        is_valid = is_valid & (unit > 0) & (unit < math.inf)
    size = torch.where(is_valid, size, 0).minimum(kept.sum(-1, keepdim=True))
    ordered = torch.where(kept, scores.detach(), -math.inf).sort(descending=True).values
    pivot = ordered.gather(-1, (size.ceil().long() - 1).clamp(min=0))

    def project(unit: Tensor) -> tuple[Tensor, Tensor]:
        distances = _distances(scores, pivot, unit)
        at_pivot = torch.where(is_valid, _weight_at_pivot(distances.detach(), kept, size), math.nan)
        levels = distances.detach() + at_pivot
        active = kept & (levels > 0) & (levels < 1) & scores.isfinite() & (unit > 0)
        # The second term is 0, and carries the gradient.
        weights = levels.clamp(0, 1) + _centred(distances - distances.detach(), active)
        return torch.where(kept, weights, 0), at_pivot

    weights, at_pivot = project(unit)
    if hard:
        weights = project(torch.zeros_like(unit))[0].detach() + (weights - weights.detach())
    return weights.to(x.dtype), torch.cat([sign * pivot, at_pivot], -1).to(dtype)


def topk_mask_jacobian(
    values: Tensor,
    x: Tensor,
    mask: Tensor | None,
    threshold: Tensor,
    strengths: Tensor | None,
    strength: float,
    largest: bool,
) -> Tensor:
    """The weights' Jacobian by x, which is symmetric, times the values. It centres the active ones."""
    sign, kept, unit = 1 if largest else -1, _kept(x, mask), _for_rows(x, strengths, strength)
    pivot, at_pivot = threshold.detach().split(1, -1)
    distances = _distances(x.detach().to(unit.dtype), pivot.to(unit.dtype), unit.detach())
    levels = sign * distances.to(threshold.dtype) + at_pivot
    active = kept & (levels > 0) & (levels < 1) & x.isfinite() & (unit > 0)
    result = sign * _centred(values.to(unit.dtype), active) / torch.where(unit > 0, unit, 1)
    return torch.where(kept & at_pivot.isnan(), math.nan, result).to(values.dtype)


def _kept(x: Tensor, mask: Tensor | None) -> Tensor:
    return torch.ones_like(x, dtype=torch.bool) if mask is None else mask.expand_as(x)


def _for_rows(x: Tensor, tensor: Tensor | None, number: float) -> Tensor:
    dtype = widest_float(x.device)
    return x.new_full((), number, dtype=dtype) if tensor is None else tensor.to(dtype)


def _distances(scores: Tensor, pivot: Tensor, unit: Tensor) -> Tensor:
    """Beyond one strength only the side matters. Equal infinities are ties."""
    shrink = torch.where(unit > 1, 0.5, 1)  # so that no difference within a strength overflows
    gaps, unit = scores * shrink - pivot * shrink, unit * shrink
    gaps = torch.where(scores.isinf() & (scores == pivot), 0, gaps)
    is_near = gaps.abs() < unit
    return torch.where(is_near, torch.where(is_near, gaps, 0) / torch.where(unit > 0, unit, 1), gaps.sign())


def _weight_at_pivot(distances: Tensor, kept: Tensor, size: Tensor) -> Tensor:
    """As it rises from 0 to 1, each entry above the pivot reaches 1, and each one below it leaves 0."""
    distances = torch.where(kept, distances, -1)
    bends = torch.where(distances > 0, 1 - distances, -distances).sort()
    turns = torch.where(distances > 0, -1, 1).gather(-1, bends.indices)
    slopes = (distances > 0).sum(-1, keepdim=True) + turns.cumsum(-1) - turns  # before each bend
    rises = slopes * bends.values.diff(prepend=torch.zeros_like(size))
    sums = distances.clamp(min=0).sum(-1, keepdim=True) + rises.cumsum(-1)
    start = torch.where((sums < size) & (bends.values < 1), bends.values, 0).amax(-1, keepdim=True)
    # The sum is linear from there to k, and solving it afresh leaves a weight of 1 exact.
    full = (distances > 0) & (1 - distances <= start)
    active = ~full & (-distances <= start)
    left = size - full.sum(-1, keepdim=True) - torch.where(active, distances, 0).sum(-1, keepdim=True)
    is_whole = (distances + 1).clamp(0, 1).sum(-1, keepdim=True) <= size
    return torch.where(size > 0, torch.where(is_whole, 1, left / active.sum(-1, keepdim=True)), 0)


def _centred(values: Tensor, active: Tensor) -> Tensor:
    values = torch.where(active, values, 0)
    mean = values.sum(-1, keepdim=True) / active.sum(-1, keepdim=True).clamp(min=1)
    return torch.where(active, values - mean, 0)
