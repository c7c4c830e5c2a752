"""Spearman's rank correlation, composed from soft and hard ranks."""

import math

import torch
from torch import Tensor

from gradops.kit.arguments import (
    INTEGERS,
    as_float,
    as_tensor,
    at_least_float32,
    broadcasting,
    number_or_tensor,
    widest_float,
)
from gradops.kit.masks import as_mask
from gradops.kit.sharding import shardable
from gradops.ops.rows import rows_to_numbers
from gradops.ops.sort.api import Regularization, as_rows_along, soft_rank

# Above this strength, ranks crowd so closely round their mean that float32 would blur them.
_FLOAT32_STRENGTH = 30.0


@shardable(rows_to_numbers)
def spearman(
    prediction: Tensor,
    target: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor = 1.0,
    regularization: Regularization = "l2",
    mask: Tensor | None = None,
) -> Tensor:
    """The Pearson correlation of the prediction's soft ranks with the target's hard ranks, along `dim`.

    Each row of the prediction is first centred and scaled to the standard deviation of 1, ..., n, so the
    strength depends on neither its scale nor its length. 0 is exactly Spearman's coefficient, and large
    values tend to the Pearson correlation of the prediction itself with those ranks.
    A constant row gives 0, with zero gradient. Half-precision inputs give float32.

    Args:
        prediction: The scores, which get a gradient.
        target: The true values, of the prediction's rank with sizes equal or 1. Only their order counts.
        dim: The dimension that is removed.
        strength, regularization, mask: As in `soft_rank`.

    >>> gradops.spearman(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([1, 2, 3]), strength=0)
    tensor(0.5000)
    """
    x, dim = as_rows_along("prediction", prediction, dim)
    x, constant, strengths = number_or_tensor(x, "strength", strength, constant_along=dim)
    target = broadcasting(x, "target", as_tensor("target", target)).detach()
    if target.dtype in INTEGERS or target.dtype == torch.bool:
        result_type = at_least_float32(x.dtype)
        target = target.to(widest_float(x.device))  # float32 would tie large integers
    else:
        result_type = at_least_float32(torch.promote_types(x.dtype, as_float("target", target).dtype))
    mask = as_mask(x, mask, dim)
    kept = (x.new_ones((), dtype=torch.bool) if mask is None else mask).expand_as(x)

    x = x.to(result_type if strengths is None and constant <= _FLOAT32_STRENGTH else widest_float(x.device))
    if constant > 0:
        count = kept.sum(dim, keepdim=True).to(x.dtype)
        x = _direction(x, kept, dim) * (count * (count * count - 1) / 12).sqrt()
    soft = soft_rank(x, dim, strength=strength, regularization=regularization, mask=mask)
    hard = soft_rank(target.expand_as(x), dim, strength=0, mask=mask)
    return (_direction(soft, kept, dim) * _direction(hard.to(soft.dtype), kept, dim)).sum(dim).to(result_type)


def _direction(x: Tensor, kept: Tensor, dim: int) -> Tensor:
    """Each row's kept entries, centred and scaled to length 1. A constant row gives zeros."""
    if x.shape[dim] == 0:
        return x
    # Mapping to [0, 1] first makes a constant row exactly 0, and keeps squares from overflowing.
    low = torch.where(kept, x.detach(), math.inf).amin(dim, keepdim=True)
    x = torch.where(kept, x / 2 - low / 2, 0)
    span = x.detach().amax(dim, keepdim=True)
    varies = span != 0
    x = x / torch.where(varies, span, 1)
    x = torch.where(kept & varies, x - x.sum(dim, keepdim=True) / kept.sum(dim, keepdim=True).clamp(min=1), 0)
    return torch.where(kept, x * torch.where(varies, x.square().sum(dim, keepdim=True), 1).rsqrt(), 0)
