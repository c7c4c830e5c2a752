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
    """Weights in [0, 1] that sum to k: the Euclidean projection of x / strength on that set.

    At strength 0 the k largest get 1, and ties share equally.
    A row with fewer than k kept entries keeps them all.

    Args:
        x: The scores.
        k: A real number >= 0, or a tensor with one for each row:
            of x's shape without `dim`, or with size 1 there.
        dim: The dimension to choose along.
        strength: A temperature, in x's units: a number >= 0, or a positive tensor with size 1 along `dim`.
        mask: True or 1 means keep. Dropped entries get weight 0.
        largest: If False, choose the k smallest. This is `soft_topk_mask(-x, k)`.
        hard: Return the weights of strength 0, with the gradient of the soft ones (straight through).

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
