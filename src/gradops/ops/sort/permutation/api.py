"""Sorting one thing by another, with gradients for the keys."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import MOST_DIMENSIONS, as_flag, as_float, at_least_float32, on_device_of
from gradops._core.distributed.labels import Call, Labels, rows
from gradops._core.distributed.sharding import shardable
from gradops.ops.sort.arguments import Rows, as_rows
from gradops.ops.sort.permutation.operator import arrange_keys, sort_by


def _batch(call: Call, first: Tensor, tensor: Tensor | None) -> Labels:
    return rows({"dim": -1}, first, tensor)


@shardable(keys=_batch, strength=_batch, mask=_batch, out=_batch)
def soft_permutation(
    keys: Tensor,
    *,
    strength: float | Tensor | None = None,
    descending: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """The doubly stochastic matrix that sorts the last dimension of `keys`, with a gradient.

    Row r says which entries fill place r of the order. The first r rows sum to the `soft_topk_mask` of the r
    smallest keys. To apply the matrix without forming it, use `soft_sort_by`.

    Args:
        keys: What to sort by, of shape `(..., n)`.
        strength: Keys that lie less than this apart are mixed. By default it is each row's typical gap, as in
            `soft_rank`. 0 gives the exact permutation, in which ties share their places equally. A tensor
            must be positive, and gets a gradient. It is 0-d, or has the shape `(..., 1)`.
        descending: Whether the largest key comes first.
        mask: True or 1 keeps a key. Each dropped key has a column of zeros, and makes one of the last rows
            zero. It has as many dimensions as `keys`, each of the same size or 1, or has the shape `(n,)`.

    Returns:
        The matrices, of shape `(..., n, n)`.

    Examples:
        >>> gradops.soft_permutation(torch.tensor([5.0, 1.0, 1.5]), strength=1.0)
        tensor([[0.0000, 0.7500, 0.2500],
                [0.0000, 0.2500, 0.7500],
                [1.0000, 0.0000, 0.0000]])
    """
    given = as_rows("keys", keys, -1, 1.0 if strength is None else strength, mask)
    n = keys.shape[-1]
    identity = torch.eye(n, dtype=at_least_float32(given.dtype), device=keys.device)
    matrix = _sorted_by(given, identity.expand(*keys.shape, n), strength is None, descending)
    # At a kink, rounding can leave a weight just below 0. It keeps its gradient.
    return (matrix - matrix.detach().clamp(max=0)).to(given.dtype)


@shardable(keys=rows, values=rows, strength=rows, mask=rows, out=rows)
def soft_sort_by(
    keys: Tensor,
    values: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor | None = None,
    descending: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """Sorts `values` by `keys`, with gradients for both.

    It applies the matrix of `soft_permutation` without forming it, in O(n log n) time and linear memory.

    Args:
        keys: What to sort by, of any shape.
        values: What to sort. It has the shape of `keys`, and may have further dimensions after those.
        dim: The dimension to sort along, counted in the shape of `keys`.
        strength: The values of keys that lie less than this apart are mixed. By default it is each row's
            typical gap, as in `soft_rank`. 0 gives the exact order, in which ties share their places equally.
            A tensor must be positive, and gets a gradient. It is 0-d, or has the shape of `keys` with size 1
            along `dim`.
        descending: Whether the value of the largest key comes first.
        mask: True or 1 keeps an entry. The kept values come first, followed by a zero for each dropped one.
            The mask has as many dimensions as `keys`, each of the same size or 1, or is 1-D along `dim`.

    Returns:
        The sorted values, in the shape of `values`, and in the type that keys and values promote to.

    Examples:
        >>> keys, values = torch.tensor([5.0, 1.0, 1.5]), torch.tensor([10.0, 20.0, 40.0])
        >>> gradops.soft_sort_by(keys, values, strength=1.0)
        tensor([25., 35., 10.])
    """
    given = as_rows("keys", keys, dim, 1.0 if strength is None else strength, mask)
    dtype = torch.promote_types(given.dtype, _checked_values(keys, values).dtype)
    source, last = keys.ndim + given.dim, keys.ndim - 1
    moved = values.to(at_least_float32(dtype)).movedim(source, last)
    features = moved.reshape(*given.x.shape, math.prod(values.shape[keys.ndim :]))
    result = _sorted_by(given, features, strength is None, descending)
    return result.reshape(moved.shape).to(dtype).movedim(last, source)


def _sorted_by(given: Rows, values: Tensor, in_gaps: bool, descending: Any) -> Tensor:
    keys, strengths = given.x.to(at_least_float32(given.x.dtype)), given.strengths
    options = given.strength, in_gaps, as_flag("descending", descending)
    found = arrange_keys(
        keys.detach(), given.mask, None if strengths is None else strengths.detach(), *options
    )
    return sort_by(values, keys, strengths, *found)


def _checked_values(keys: Tensor, values: Any) -> Tensor:
    floats = on_device_of(keys, "values", as_float("values", values))
    if values.shape[: keys.ndim] != keys.shape:
        raise ValueError(
            f"values must have the keys' shape {tuple(keys.shape)}, or that and further trailing dimensions; "
            f"got shape {tuple(values.shape)}"
        )
    if values.ndim > MOST_DIMENSIONS:
        raise ValueError(f"values must have at most {MOST_DIMENSIONS} dimensions, got {values.ndim}")
    return floats
