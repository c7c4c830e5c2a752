"""The correlation of soft ranks with a target's hard ranks, in plain PyTorch."""

import torch
from torch import Tensor

from gradops.ops.sort.reference import kept_count, rank


def correlate(ranks: Tensor, target: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
    """The correlation's gradient by the ranks, the correlation, and whether the target has an order."""
    hard = rank(target.detach().expand_as(ranks), mask, None, None, 0.0, False, False)[0]
    soft, hard = centred_ranks(ranks, mask), centred_ranks(hard.to(ranks.dtype), mask)
    soft_square, hard_square = (each.square().sum(-1, keepdim=True) for each in (soft, hard))
    # A constant prediction takes the gradient that one with a standard deviation of 1 would get.
    soft_square = torch.where(soft_square != 0, soft_square, kept_count(ranks, mask).clamp(min=1))
    is_ordered = hard_square != 0
    hard = hard * (soft_square.rsqrt() * torch.where(is_ordered, hard_square, 1).rsqrt())
    correlation = (soft * hard).sum(-1, keepdim=True)
    slopes = hard - soft * (correlation / soft_square)
    return slopes if mask is None else torch.where(mask, slopes, 0), correlation[..., 0], is_ordered[..., 0]


def centred_ranks(ranks: Tensor, mask: Tensor | None) -> Tensor:
    """Less their mean, and 0 where dropped. Equal ranks give exact zeros."""
    middle = (kept_count(ranks, mask).to(ranks.dtype) + 1) / 2  # their mean, but for their rounding
    return without_mean(ranks - middle, mask)


def without_mean(values: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return values - values.mean(-1, keepdim=True)
    total = torch.where(mask, values, 0).sum(-1, keepdim=True)
    return torch.where(mask, values - total / kept_count(values, mask).clamp(min=1), 0)
