"""torchsort's two functions: `from gradops.compat import torchsort`."""

from collections.abc import Callable

from torch import Tensor

import gradops
from gradops.ops.sort.arguments import Regularization, as_rows_along

__all__ = ["soft_rank", "soft_sort"]


def soft_rank(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """Differentiable ranks along the last dimension, from 1 for the lowest value.

    Args:
        values: The values, of any shape. Each row along the last dimension is treated separately.
        regularization: `"l2"` or `"kl"`.
        regularization_strength: How soft the result is. A smaller one is closer to the exact ranks.

    Returns:
        The ranks, in the shape of `values`. Unlike those of `gradops.soft_rank`, they are rounded to the type
            of `values` if that is a float type.
    """
    ranks = _call(gradops.soft_rank, values, regularization, regularization_strength)
    return ranks.to(values.dtype) if values.is_floating_point() else ranks


def soft_sort(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """A differentiable ascending sort along the last dimension.

    Args:
        values: The values, of any shape. Each row along the last dimension is treated separately.
        regularization: `"l2"` or `"kl"`.
        regularization_strength: How soft the result is. A smaller one is closer to the exact sort.

    Returns:
        The softly sorted values, in the shape of `values`.
    """
    return _call(gradops.soft_sort, values, regularization, regularization_strength)


def _call(function: Callable[..., Tensor], values: Tensor, regularization: str, strength: float) -> Tensor:
    as_rows_along("values", values, -1)  # so that an error names torchsort's argument
    if strength is None:
        raise TypeError("the regularization strength must be a number or a tensor, got None")
    return function(values, strength=strength, regularization=regularization)
