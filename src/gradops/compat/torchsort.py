"""torchsort's two functions: `from gradops.compat import torchsort`."""

from torch import Tensor

import gradops
from gradops.ops.sort.api import Regularization, as_rows_along

__all__ = ["soft_rank", "soft_sort"]


def soft_rank(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_rank` along the last dimension, rounded to the input's type if that is a float."""
    rows, dim = as_rows_along("values", values, -1)
    ranks = gradops.soft_rank(rows, dim, strength=regularization_strength, regularization=regularization)
    return ranks.to(values.dtype) if values.is_floating_point() else ranks


def soft_sort(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_sort` along the last dimension."""
    rows, dim = as_rows_along("values", values, -1)
    return gradops.soft_sort(rows, dim, strength=regularization_strength, regularization=regularization)
