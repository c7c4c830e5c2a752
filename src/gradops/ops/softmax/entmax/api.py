"""Alpha-entmax: a softmax whose small probabilities are exactly 0."""

from collections.abc import Sequence

from torch import Tensor

from gradops.kit import bounded, number_or_tensor
from gradops.ops.softmax.arguments import as_causal, as_float_along, as_scores
from gradops.ops.softmax.entmax.operator import entmax
from gradops.ops.softmax.sharding import shardable_queries


@shardable_queries("alpha")
def masked_entmax(
    x: Tensor,
    mask: Tensor | None = None,
    *,
    alpha: float | Tensor = 1.5,
    lengths: Tensor | Sequence[int] | None = None,
    causal: bool = False,
    scale: float | Tensor = 1.0,
    dim: int = -1,
) -> Tensor:
    """A sparse softmax, which gives low scores a probability of exactly 0.

    This is alpha-entmax (Peters, Niculae and Martins, 2019) over the entries that are kept. Each probability
    is `max((alpha - 1) * scale * x - t, 0) ** (1 / (alpha - 1))`, where `t` is the threshold that makes its
    row sum to 1. An entry whose probability is 0 gets no gradient.

    Args:
        x: The scores, of any shape.
        mask: Which entries to keep. True or 1 keeps. It is shaped as in `masked_softmax`.
        alpha: How sparse the result is, from 1 for the softmax to 2 for sparsemax. A tensor is 0-d, or has as
            many dimensions as `x` and size 1 along `dim`. It gets a gradient.
        lengths: How many leading entries of each row to keep. It is shaped as in `masked_softmax`.
        causal: Whether each query keeps only the keys up to its own place, as in `masked_softmax`.
        scale: What the scores are multiplied by. A tensor has size 1 along `dim`, and gets a gradient.
        dim: The dimension along which the probabilities sum to 1.

    Returns:
        The probabilities, in the shape of `x`. A row with nothing kept is all 0. The type is that of `x`,
            promoted with those of a tensor `alpha` or `scale`.

    Examples:
        >>> gradops.masked_entmax(torch.tensor([1.0, 0.5, -2.0]), alpha=2)
        tensor([0.7500, 0.2500, 0.0000])
    """
    if isinstance(mask, Tensor) and mask.is_floating_point():
        raise TypeError(
            f"mask must be bool or integer, got {mask.dtype}. If it is alpha, pass that by name. "
            "If 1 keeps and 0 drops, pass `mask.bool()`. If it is additive, with 0 for keep, pass `mask == 0`"
        )
    promoted, dim = as_float_along(x, dim)
    causal = as_causal(x, causal, dim)
    promoted, constant, alphas = number_or_tensor(promoted, "alpha", alpha, constant_along=dim)
    constant = bounded("alpha", constant, 1.0, 2.0, "be from 1 to 2")
    scores, dtype = as_scores(x, mask, lengths, scale, dim, promoted)
    return entmax(*scores, alphas, constant, causal, dim).to(dtype)
