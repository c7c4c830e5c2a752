"""Differentiable sorting and ranking (Blondel, Teboul, Berthet and Djolonga, 2020).

Each function is a projection that comes down to one sort and one isotonic fit.
A NaN makes its row NaN. Infinities stay at the ends and pool with nothing.
"""

import math
from typing import Any, Literal

import torch
from torch import Tensor

from gradops.kit.arguments import (
    INTEGERS,
    MOST_DIMENSIONS,
    as_choice,
    as_flag,
    as_float,
    as_number,
    as_tensor,
    at_least_float32,
    broadcasting,
    float_parameter,
    from_any_device,
    from_end,
    number_or_tensor,
    widest_float,
)
from gradops.kit.masks import as_mask
from gradops.kit.operator import is_inspectable
from gradops.kit.replay import replayable
from gradops.kit.sharding import shardable
from gradops.ops.gather.api import gather
from gradops.ops.rows import rows_to_rows
from gradops.ops.sort.operator import isotonic, rank, sort
from gradops.ops.sort.reference import kept_count
from gradops.ops.sort.sharding import rows_to_quantiles

Regularization = Literal["l2", "kl"]

LONGEST_ROW = 2**30


@shardable(rows_to_rows)
@replayable
def soft_rank(
    x: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor = 1.0,
    regularization: Regularization = "l2",
    descending: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """Differentiable ranks along `dim`: the projection of x / strength on the permutahedron.

    As the strength goes to 0, the smallest value has rank 1 and ties have their mean rank. Values that lie
    less than about `strength` apart are pooled, and only pooled values have a gradient.
    Half-precision inputs give float32.

    Args:
        x: The values.
        dim: The dimension to rank along.
        strength: A number >= 0, or a positive tensor with size 1 along `dim`, which gets a gradient.
        regularization: "l2" or "kl".
        descending: Give the largest value rank 1. This is `soft_rank(-x)`.
        mask: True or 1 means keep. Each row is ranked as its kept entries alone; the others get rank 0.

    >>> gradops.soft_rank(torch.tensor([5.0, 1.0, 1.5]))
    tensor([3.0000, 1.2500, 1.7500])
    """
    x, dim, constant, strengths, mask = _rows(x, dim, strength, mask)
    kl = _is_kl(regularization, constant)
    return _from_last(rank(x, mask, None, strengths, constant, kl, as_flag("descending", descending))[0], dim)


@shardable(rows_to_rows)
@replayable
def soft_sort(
    x: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor = 1.0,
    regularization: Regularization = "l2",
    descending: bool = False,
    mask: Tensor | None = None,
) -> Tensor:
    """Differentiable sorted values along `dim`.

    Gaps between neighbours are capped near 1 / strength, so here the strength is an inverse scale.

    Args:
        x: The values.
        dim: The dimension to sort along.
        strength: A number >= 0, or a positive tensor with size 1 along `dim`, which gets a gradient.
        regularization: "l2" or "kl".
        descending: This is `-soft_sort(-x)`, which for "kl" is not the ascending result flipped.
        mask: True or 1 means keep. The kept values come first, and zeros after them.

    >>> gradops.soft_sort(torch.tensor([200.0, 0.0, 100.0]))
    tensor([ 99., 100., 101.])
    """
    x, dim, constant, strengths, mask = _rows(x, dim, strength, mask)
    kl = _is_kl(regularization, constant)
    return _from_last(sort(x, mask, strengths, constant, kl, as_flag("descending", descending))[0], dim)


@shardable(rows_to_quantiles)
def soft_quantile(
    x: Tensor,
    q: float | Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor,
    regularization: Regularization = "l2",
    mask: Tensor | None = None,
) -> Tensor:
    """`soft_sort` interpolated linearly at q * (n - 1), for the n kept entries of each row.

    A row with nothing kept gives NaN. "kl" quantiles are biased towards the row's minimum.

    Args:
        x: The values.
        q: A number, or a 0-d or 1-D tensor, in [0, 1]. A 1-D q adds a first dimension to the result.
        dim: The dimension that is removed.
        strength, regularization, mask: As in `soft_sort`. No strength suits every scale, so it is required.

    >>> gradops.soft_quantile(torch.tensor([0.0, 1.0, 9.0]), 0.5, strength=0.25)
    tensor(3.)
    """
    x, dim, constant, strengths, mask = _rows(x, dim, strength, mask)
    levels = _quantile_levels(x, q)
    kl = _is_kl(regularization, constant)
    values = sort(x.to(at_least_float32(x.dtype)), mask, strengths, constant, kl, False)[0]
    count = kept_count(x, mask)
    position = levels.reshape(-1) * (count - 1)
    valid = (levels >= 0) & (levels <= 1) & (count > 0)
    below, above = (
        gather(
            values, torch.where(valid, place, -1).long(), dim=-1, batch_dims=x.ndim - 1, fill_value=math.nan
        )
        for place in (position.floor(), position.ceil())
    )
    fraction = torch.where(valid, position.frac(), 0).to(values.dtype)
    # Written as two terms, so that an infinite neighbour gives infinity and not NaN.
    result = ((1 - fraction) * below + fraction * torch.where(fraction > 0, above, 0)).to(x.dtype)
    return result.movedim(-1, 0) if levels.ndim else result.squeeze(-1)


@shardable(rows_to_rows)
def soft_topk_mask(
    x: Tensor, k: float | Tensor, dim: int = -1, *, strength: float | Tensor = 1.0, mask: Tensor | None = None
) -> Tensor:
    """Weights in [0, 1] that sum to k: the Euclidean projection of x / strength on that set.

    At strength 0 the k largest get 1, and ties share equally.
    A row with fewer than k kept entries keeps them all.

    Args:
        x: The scores.
        k: A real number >= 0, or a tensor with one for each row:
            of x's shape without `dim`, or with size 1 there.
        dim: The dimension to choose along.
        strength, mask: As in `soft_rank`. Dropped entries get weight 0.

    >>> gradops.soft_topk_mask(torch.tensor([3.0, 1.0, 0.5, -2.0]), 2)
    tensor([1.0000, 0.7500, 0.2500, 0.0000])
    """
    rows, dim, constant, strengths, mask = _rows(x, dim, strength, mask)
    weights = rank(rows, mask, _to_last(_row_sizes(x, k, dim), dim), strengths, constant, False, False)[0]
    # Ties are pooled even where they are all saturated, and there the true gradient is 0.
    saturated = (weights <= 0) | (weights >= 1)
    return _from_last(torch.where(saturated, weights.detach().clamp(0, 1), weights).to(rows.dtype), dim)


@shardable(rows_to_rows)
@replayable
def isotonic_regression(
    y: Tensor, dim: int = -1, *, weight: Tensor | None = None, increasing: bool = True
) -> Tensor:
    """The monotone sequence closest to y in weighted least squares, as `scipy.optimize.isotonic_regression`.

    A value that is not finite makes its row NaN.

    Args:
        y: The values.
        dim: The dimension along which the result is monotone.
        weight: Positive; 0-d, or of y's rank with sizes equal or 1. It gets a gradient.
        increasing: Whether the result is non-decreasing or non-increasing.

    >>> gradops.isotonic_regression(torch.tensor([1.0, 3.0, 2.0, 4.0]))
    tensor([1.0000, 2.5000, 2.5000, 4.0000])
    """
    y, dim = as_rows_along("y", y, dim)
    if weight is not None:
        y, weight = float_parameter(y, "weight", weight)
    return _from_last(
        isotonic(_to_last(y, dim), _to_last(weight, dim), as_flag("increasing", increasing))[0], dim
    )


def as_rows_along(name: str, value: Any, dim: Any) -> tuple[Tensor, int]:
    """The floating tensor and its negative dim. The limits come first, since converting allocates."""
    dim = from_end(dim, as_tensor(name, value), MOST_DIMENSIONS - 1)  # the blocks have one more
    if value.shape[dim] > LONGEST_ROW:
        raise ValueError(f"dim must have at most {LONGEST_ROW} entries, got {value.shape[dim]} in {name}")
    return as_float(name, value), dim


def _rows(
    x: Any, dim: Any, strength: Any, mask: Any
) -> tuple[Tensor, int, float, Tensor | None, Tensor | None]:
    """Checks the shared arguments, and moves `dim` last in each tensor."""
    x, dim = as_rows_along("x", x, dim)
    x, constant, strengths = number_or_tensor(x, "strength", strength, constant_along=dim)
    if constant < 0:
        raise ValueError(f"strength must be at least 0, got {constant}")
    return _to_last(x, dim), dim, constant, _to_last(strengths, dim), _to_last(as_mask(x, mask, dim), dim)


def _to_last(tensor: Any, dim: int) -> Any:
    return tensor if dim == -1 or tensor is None else tensor.movedim(dim, -1)


def _from_last(tensor: Tensor, dim: int) -> Tensor:
    return tensor if dim == -1 else tensor.movedim(-1, dim)


def _is_kl(regularization: Any, strength: float) -> bool:
    """At strength 0 both are the hard operator."""
    return as_choice("regularization", regularization, ("l2", "kl")) == "kl" and strength > 0


def _quantile_levels(x: Tensor, q: Any) -> Tensor:
    dtype = widest_float(x.device)
    if not isinstance(q, Tensor):
        if not 0 <= (level := as_number("q", q, "a number or a tensor")) <= 1:
            raise ValueError(f"q must be in [0, 1], got {q}")
        return torch.full((), level, dtype=dtype, device=x.device)
    levels = as_float("q", q).detach()
    if q.ndim > 1:
        raise ValueError(f"q must be a number, or a 0-d or 1-D tensor, got shape {tuple(q.shape)}")
    if is_inspectable(levels) and not ((levels >= 0) & (levels <= 1)).all():
        raise ValueError(
            f"q must be in [0, 1], got values from {levels.min().item()} to {levels.max().item()}"
        )
    return from_any_device(x, "q", levels, dtype)


def _row_sizes(x: Tensor, k: Any, dim: int) -> Tensor:
    """k as a tensor of x's rank."""
    dtype = widest_float(x.device)
    if not isinstance(k, Tensor):
        if (size := as_number("k", k, "a number or a tensor")) < 0:
            raise ValueError(f"k must be at least 0, got {k}")
        return torch.full([1] * x.ndim, size, dtype=dtype, device=x.device)
    if not (as_tensor("k", k).is_floating_point() or k.dtype in INTEGERS or k.dtype == torch.bool):
        raise TypeError(f"k must be real, got {k.dtype}")
    sizes = k.unsqueeze(dim) if 0 < k.ndim == x.ndim - 1 else k
    return broadcasting(x, "k", sizes.detach(), constant_along=dim).to(dtype)
