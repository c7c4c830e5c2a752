"""A differentiable choice of the k largest entries, by a search for their threshold."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    INTEGERS,
    as_flag,
    as_number,
    as_tensor,
    bounded,
    broadcasting,
    fits,
    widest_float,
)
from gradops._core.distributed.labels import per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real
from gradops._core.layout import without_dim
from gradops.ops.sort.arguments import as_rows, from_last, to_last
from gradops.ops.sort.topk.operator import topk_mask


@shardable(x=rows, k=per_row, strength=rows, mask=rows, out=rows)
def soft_topk_mask(
    x: Tensor,
    k: float | Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor = 1.0,
    mask: Tensor | None = None,
    largest: bool = True,
    hard: bool = False,
) -> Tensor:
    """A differentiable choice of the k largest entries along `dim`, as weights in [0, 1] that sum to k.

    Each weight is `clamp((x - t) / strength, 0, 1)`, with one threshold `t` for each row. That is the
    Euclidean projection of `x / strength` on the set of such weights. Only entries whose weight is strictly
    between 0 and 1 get a gradient.

    Args:
        x: The scores, of any shape.
        k: How many to choose. It is at least 0, may be fractional, and gets no gradient. A tensor gives one
            for each row, and has the shape of `x` without `dim`, or with size 1 there. If a row keeps fewer
            than k entries, each of them gets 1.
        dim: The dimension to choose along.
        strength: A temperature, in the units of `x`. 0 gives the exact choice, in which ties share their
            places equally, and no gradient. A tensor must be positive, and gets a gradient. It is 0-d, or has
            the shape of `x` with size 1 along `dim`.
        mask: True or 1 keeps an entry. Dropped entries get the weight 0. The mask has as many dimensions as
            `x`, each of the same size or 1, or is 1-D along `dim`.
        largest: If False, choose the k smallest. This gives `soft_topk_mask(-x, k)`.
        hard: If True, return the weights of strength 0, but with the derivatives of the soft weights. This is
            the straight-through estimator.

    Returns:
        The weights, in the shape of `x`.

    Examples:
        >>> gradops.soft_topk_mask(torch.tensor([3.0, 1.0, 0.5, -2.0]), 2)
        tensor([1.0000, 0.7500, 0.2500, 0.0000])
    """
    scores, mask, strengths, strength, dim, dtype = as_rows("x", x, dim, strength, mask)
    flags = as_flag("largest", largest), as_flag("hard", hard)
    weights = topk_mask(scores, mask, *_tensor_or_number(x, k, dim), strengths, strength, *flags)[0]
    return from_last(weights, dim, dtype)


def _tensor_or_number(x: Tensor, k: Any, dim: int) -> tuple[Tensor | None, Real]:
    """k as a tensor of x's rank with `dim` last, or else as a number."""
    if not isinstance(k, Tensor):
        return None, bounded("k", as_number("k", k, "a number or a tensor"), 0.0, math.inf, "be at least 0")
    if not (as_tensor("k", k).is_floating_point() or k.dtype in INTEGERS or k.dtype == torch.bool):
        raise TypeError(f"k must be real, got {k.dtype}")
    ks, batch = k, without_dim(x.shape, dim)
    if 0 < k.ndim == len(batch):
        if not fits(k.shape, batch):
            raise ValueError(f"k must have one entry for each row, {batch}, got shape {tuple(k.shape)}")
        ks = k.unsqueeze(dim)
    return to_last(broadcasting(x, "k", ks.detach(), constant_along=dim).to(widest_float(x.device)), dim), 0.0
