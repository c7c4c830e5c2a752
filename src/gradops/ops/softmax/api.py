"""Softmax over the entries that masks, lengths, causality and a window keep."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit import as_real, number_on
from gradops.ops.softmax.arguments import as_causal, as_float_along, as_scores, as_window, with_bias
from gradops.ops.softmax.operator import softmax
from gradops.ops.softmax.reference import plainly_filled
from gradops.ops.softmax.sharding import shardable_queries


@shardable_queries("bias")
def masked_softmax(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    causal: bool = False,
    scale: float | Tensor = 1.0,
    dim: int = -1,
    bias: Tensor | None = None,
    window: int | None = None,
) -> Tensor:
    """Softmax of scale * x + bias over the kept entries. Dropped entries are exactly 0 and get gradient 0.

    The ways to mask combine. An entry of -inf in x or the bias counts as dropped, +inf makes the kept
    entries of its row NaN, and a row with nothing kept is all 0.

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
        bias: A floating tensor, shaped as a mask may be, that is added after the scale. It gets a gradient.
        window: Query i keeps the keys less than this far from its own place, i + K - Q.

    >>> gradops.masked_softmax(torch.zeros(2, 3), lengths=[2, 1])
    tensor([[0.5000, 0.5000, 0.0000],
            [1.0000, 0.0000, 0.0000]])
    """
    return _softmax(x, mask, lengths, causal, scale, dim, bias, window, None)


@shardable_queries("bias")
def masked_log_softmax(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    lengths: Tensor | Sequence[int] | None = None,
    causal: bool = False,
    scale: float | Tensor = 1.0,
    dim: int = -1,
    bias: Tensor | None = None,
    window: int | None = None,
    fill_value: float | Tensor = -math.inf,
) -> Tensor:
    """The logarithm of `masked_softmax`, which stays finite where a probability would round to 0.

    A kept entry too low for the result's type becomes the type's least number, and keeps its gradient.

    Args:
        x, mask, lengths, causal, scale, dim, bias, window: As in `masked_softmax`.
        fill_value: What dropped entries hold. They get gradient 0. Only with the default is the result a
            distribution that can be sampled.

    >>> gradops.masked_log_softmax(torch.zeros(3), torch.tensor([1, 0, 1]))
    tensor([-0.6931,    -inf, -0.6931])
    """
    fill = as_real("fill_value", fill_value)
    if not isinstance(fill, Tensor) and fill == fill:
        return _softmax(x, mask, lengths, causal, scale, dim, bias, window, fill)
    # It is NaN, or may turn out to be, which the backward pass could not tell from a spoiled row.
    logs = _softmax(x, mask, lengths, causal, scale, dim, bias, window, -math.inf)
    return torch.where(logs == -math.inf, number_on(logs.device, fill).to(logs.dtype), logs)


def _softmax(
    x: Any,
    mask: Any,
    lengths: Any,
    causal: Any,
    scale: Any,
    dim: Any,
    bias: Any,
    window: Any,
    fill: float | None,
) -> Tensor:
    promoted, dim = as_float_along(x, dim)
    causal, window = as_causal(x, causal, dim), as_window(x, window, dim)
    promoted, bias = with_bias(promoted, bias, dim)
    scores, dtype = as_scores(x, mask, lengths, scale, dim, promoted)
    if scores.x.dtype == dtype:
        return softmax(*scores, causal, dim, fill, bias, window)
    # Until it is rounded the fill is 1, which no logarithm can be.
    wide = softmax(*scores, causal, dim, None if fill is None else 1.0, bias, window)
    return wide.to(dtype) if fill is None else plainly_filled(wide, wide != 1, fill, dtype)
