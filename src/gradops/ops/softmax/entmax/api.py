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
    """Alpha-entmax of scale * x over the kept entries (Peters, Niculae and Martins, 2019).

    Each probability is max((alpha - 1) * scale * x - t, 0) ** (1 / (alpha - 1)), with the t that makes its
    row sum to 1.

    Args:
        x, mask, lengths, causal, scale, dim: As in `masked_softmax`.
        alpha: From 1, which is softmax, to 2, which is sparsemax. A tensor has size 1 along `dim`, and gets
            a gradient.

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
