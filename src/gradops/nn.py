"""The operators as `torch.nn` modules."""

import warnings
from typing import Literal

import torch
from torch import Tensor

from gradops.ops.sort.api import Regularization
from gradops.ops.sort.spearman import spearman

__all__ = ["SpearmanLoss"]


class SpearmanLoss(torch.nn.Module):
    """1 - `gradops.spearman` for each row, from 0 (the same order) to 2 (the reverse).

    Args:
        dim, strength, regularization: As in `spearman`. A `torch.nn.Parameter` as the strength is learned.
        reduction: "mean" or "sum" over the rows, or "none".

    >>> gradops.nn.SpearmanLoss(strength=0)(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([1, 2, 3]))
    tensor(0.5000)
    """

    def __init__(
        self,
        dim: int = -1,
        *,
        strength: float | Tensor = 1.0,
        regularization: Regularization = "l2",
        reduction: Literal["mean", "sum", "none"] = "mean",
    ) -> None:
        super().__init__()
        if reduction not in ("mean", "sum", "none"):
            raise ValueError(f"reduction must be 'mean', 'sum' or 'none', got {reduction!r}")
        self.dim = dim
        self.regularization = regularization
        self.reduction = reduction
        is_plain_tensor = isinstance(strength, Tensor) and not isinstance(strength, torch.nn.Parameter)
        if is_plain_tensor:
            self.register_buffer("strength", torch.as_tensor(strength), persistent=False)  # to follow `.to()`
        else:
            self.strength = strength

    def forward(self, prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        loss = 1 - spearman(
            prediction,
            target,
            self.dim,
            strength=self.strength,
            regularization=self.regularization,
            mask=mask,
        )
        if prediction.shape[self.dim] == 1 and not torch.compiler.is_compiling():
            message = f"SpearmanLoss has no gradient: shape {tuple(prediction.shape)} has one entry along dim"
            warnings.warn(f"{message} {self.dim}. For a column of scores, pass dim=0.", stacklevel=2)
        if self.reduction == "none":
            return loss
        return loss.mean() if self.reduction == "mean" else loss.sum()
