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
    """The softmax of `scale * x + bias`, over only the entries that are kept.

    An entry is kept if `mask`, `lengths`, `causal` and `window` all keep it, and neither its score nor its
    bias is `-inf`. The others get a probability of 0 and a gradient of 0. A kept `+inf` or NaN makes the kept
    entries of its row NaN.

    Args:
        x: The scores, of any shape. For `causal` or `window` the shape is (..., Q, K), with Q queries and K
            keys, and `dim` must be the last.
        mask: Bools, or the integers 0 and 1. True or 1 keeps an entry. It has as many dimensions as `x`, and
            each size is the same or 1. It may also be 0-d, or 1-D along `dim`.
        lengths: How many leading entries of each row to keep, as an integer tensor or a sequence. It has the
            shape of `x` without `dim`, and any size may be 1. Or else it is 1-D, with a length for each item
            of the first dimension. Lengths are clamped to between 0 and the size of `dim`.
        causal: Whether query i keeps only the keys up to i + K - Q. So the last query keeps them all. If Q
            and K differ, this is not what `scaled_dot_product_attention` does.
        scale: What the scores are multiplied by, which may be 0 or negative. A number must fit in float32,
            unless `x` is float64. A tensor is 0-d, or has as many dimensions as `x` and size 1 along `dim`.
            It gets a gradient.
        dim: The dimension along which the probabilities sum to 1.
        bias: A float tensor that is added to the scaled scores. It may have any shape that a mask may have,
            and gets a gradient.
        window: If given, query i keeps only the keys less than this far from key i + K - Q. That is up to
            `2 * window - 1` keys, or up to `window` keys with `causal`. It must be at least 1.

    Returns:
        The probabilities, in the shape of `x`. A row with nothing kept is all 0. The type is that of `x`,
            promoted with those of `bias` and a tensor `scale`.

    Examples:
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

    A kept entry that is too low for the result's type becomes the lowest finite number of that type, and
    keeps its gradient. Dropped entries get a gradient of 0.

    Args:
        x: The scores, of any shape.
        mask: Which entries to keep. True or 1 keeps. It is shaped as in `masked_softmax`.
        lengths: How many leading entries of each row to keep. It is shaped as in `masked_softmax`.
        causal: Whether each query keeps only the keys up to its own place, as in `masked_softmax`.
        scale: What the scores are multiplied by. A tensor has size 1 along `dim`, and gets a gradient.
        dim: The dimension along which the probabilities sum to 1.
        bias: A float tensor that is added to the scaled scores. It is shaped as a mask is, and gets a
            gradient.
        window: If given, each query keeps only the keys less than this far from its own place.
        fill_value: The number that dropped entries hold. Only with the default does the result describe a
            distribution that you can sample from.

    Returns:
        The log-probabilities, in the shape and type that `masked_softmax` would return.

    Examples:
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
