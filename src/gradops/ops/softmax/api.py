"""Softmax over the entries that masks, lengths and causality keep."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit import (
    as_flag,
    as_float,
    as_lengths,
    as_mask,
    as_real,
    bounded,
    from_end,
    number_on,
    number_or_tensor,
    widest_float,
)
from gradops.ops.softmax.operator import softmax
from gradops.ops.softmax.reference import plainly_filled
from gradops.ops.softmax.sharding import shardable_rows

_LARGEST = torch.finfo(torch.float32).max


@shardable_rows
def masked_softmax(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    causal: bool = False,
    scale: float | Tensor = 1.0,
    dim: int = -1,
) -> Tensor:
    """Softmax of scale * x over the kept entries. Dropped entries are exactly 0 and get gradient 0.

    The three ways to mask combine. An entry of -inf counts as dropped, +inf makes the kept entries of
    its row NaN, and a row with nothing kept is all 0.

    Args:
        x: The scores.
        mask: Bools, or integers 0 and 1; True or 1 keeps. 1-D along `dim`, or of x's rank with sizes equal
            or 1.
        lengths: Keeps a prefix, clamped to [0, n]. Has x's shape without `dim`, any size of which may be 1;
            failing that it is 1-D, with one length for each item of x's first dimension.
        causal: Of Q queries and K keys in the last two dimensions, query i keeps keys up to i + K - Q.
            This aligns at the bottom right, unlike `scaled_dot_product_attention`.
        scale: A number, or a tensor that broadcasts against x with size 1 along `dim`. It gets a gradient.
        dim: The dimension that sums to 1.

    >>> gradops.masked_softmax(torch.zeros(2, 3), lengths=[2, 1])
    tensor([[0.5000, 0.5000, 0.0000],
            [1.0000, 0.0000, 0.0000]])
    """
    return _softmax(x, mask, lengths, causal, scale, dim, None)


@shardable_rows
def masked_log_softmax(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    causal: bool = False,
    scale: float | Tensor = 1.0,
    dim: int = -1,
    fill_value: float | Tensor = -math.inf,
) -> Tensor:
    """The logarithm of `masked_softmax`, which stays finite where a probability would round to 0.

    A kept entry too low for the result's type becomes the type's least number, and keeps its gradient.

    Args:
        x, mask, lengths, causal, scale, dim: As in `masked_softmax`.
        fill_value: What dropped entries hold. They get gradient 0. Only with the default is the result a
            distribution that can be sampled.

    >>> gradops.masked_log_softmax(torch.zeros(3), torch.tensor([1, 0, 1]))
    tensor([-0.6931,    -inf, -0.6931])
    """
    fill = as_real("fill_value", fill_value)
    if not isinstance(fill, Tensor) and fill == fill:
        return _softmax(x, mask, lengths, causal, scale, dim, fill)
    # It is NaN, or may turn out to be, which the backward pass could not tell from a spoiled row.
    logs = _softmax(x, mask, lengths, causal, scale, dim, -math.inf)
    return torch.where(logs == -math.inf, number_on(logs.device, fill).to(logs.dtype), logs)


def _softmax(
    x: Any, mask: Any, lengths: Any, causal: Any, scale: Any, dim: Any, fill: float | None
) -> Tensor:
    given_x, x = x, as_float("x", x)
    given_dim, dim = dim, from_end(dim, x)
    causal = as_flag("causal", causal)
    if causal and (dim != -1 or x.ndim < 2):
        raise ValueError(
            f"causal needs dim=-1 and x of shape (..., Q, K), got dim={given_dim} and {tuple(x.shape)}"
        )
    x, constant, scales = number_or_tensor(x, "scale", scale, constant_along=dim)
    if x.dtype != torch.float64:
        constant = bounded("scale", constant, -_LARGEST, _LARGEST, "fit in float32 unless x is float64")
    kept_lengths = None if lengths is None else as_lengths(x, lengths, dim)
    mask = as_mask(x, mask, dim)
    if given_x.is_floating_point() or given_x.dtype == torch.bool:
        return softmax(x, mask, kept_lengths, scales, constant, causal, dim, fill)
    # float32 would round large integers together. The fill is 1 at first, which no logarithm can be.
    exact, marker = given_x.to(widest_float(x.device)), None if fill is None else 1.0
    wide = softmax(exact, mask, kept_lengths, scales, constant, causal, dim, marker)
    return wide.to(x.dtype) if fill is None else plainly_filled(wide, wide != marker, fill, x.dtype)
