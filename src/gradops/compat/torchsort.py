"""torchsort's two functions: `from gradops.compat import torchsort`."""

from collections.abc import Callable

from torch import Tensor

import gradops
from gradops.ops.sort.arguments import Regularization, as_rows_along

__all__ = ["soft_rank", "soft_sort"]


def soft_rank(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_rank` along the last dimension, rounded to the input's type if that is a float."""
    ranks = _call(gradops.soft_rank, values, regularization, regularization_strength)
    return ranks.to(values.dtype) if values.is_floating_point() else ranks


def soft_sort(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_sort` along the last dimension."""
    return _call(gradops.soft_sort, values, regularization, regularization_strength)


def _call(function: Callable[..., Tensor], values: Tensor, regularization: str, strength: float) -> Tensor:
    as_rows_along("values", values, -1)  # so that an error names torchsort's argument
    if strength is None:
        raise TypeError("the regularization strength must be a number or a tensor, got None")
    return function(values, strength=strength, regularization=regularization)
