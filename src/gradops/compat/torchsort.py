"""torchsort's two functions: `from gradops.compat import torchsort`."""

from torch import Tensor

import gradops
from gradops.ops.sort.api import Regularization

__all__ = ["soft_rank", "soft_sort"]


def soft_rank(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_rank` along the last dimension, rounded to the input's type if that is a float."""
    ranks = gradops.soft_rank(values, strength=regularization_strength, regularization=regularization)
    return ranks.to(values.dtype) if values.is_floating_point() else ranks


def soft_sort(
    values: Tensor, regularization: Regularization = "l2", regularization_strength: float = 1.0
) -> Tensor:
    """`gradops.soft_sort` along the last dimension."""
    return gradops.soft_sort(values, strength=regularization_strength, regularization=regularization)
