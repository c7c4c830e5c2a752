"""The operators as `torch.nn` modules."""

from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from gradops._core.arguments import as_choice, as_flag
from gradops._core.distributed.collectives import Group
from gradops.ops.dtw.api import Lengths, Metric, soft_dtw, soft_dtw_divergence
from gradops.ops.histogram.api import embedding_histogram_loss
from gradops.ops.softmax.api import masked_softmax
from gradops.ops.sort.arguments import Regularization
from gradops.ops.sort.spearman import spearman_losses

__all__ = ["HistogramLoss", "MaskedSoftmax", "SoftDTWLoss", "SpearmanLoss"]

Reduction = Literal["mean", "sum", "none"]

_LEAST_STRENGTH = 1e-6


def _hold(module: torch.nn.Module, name: str, value: float | Tensor) -> None:
    """Sets an attribute that follows `.to()` if it is a tensor, and is learned if it is a parameter."""
    if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
        module.register_buffer(name, value, persistent=False)
    else:
        setattr(module, name, value)


def _as_reduction(reduction: Reduction) -> Reduction:
    return as_choice("reduction", reduction, ("mean", "sum", "none"))


def _settings(module: torch.nn.Module, *names: str) -> str:
    """For `extra_repr`. Tensors are left out, as they are by torch's modules."""
    values = {name: getattr(module, name) for name in names}
    return ", ".join(f"{name}={value!r}" for name, value in values.items() if not isinstance(value, Tensor))


def _reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    return losses.mean() if reduction == "mean" else losses.sum()


class HistogramLoss(torch.nn.Module):
    """`gradops.embedding_histogram_loss`. It is one number for the whole batch, so there is no reduction.

    Args:
        bins: The number of nodes from -1 to 1.
        group: The process group whose ranks share the batch, as in `histogram_loss`.

    >>> gradops.nn.HistogramLoss()(torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]]), [0, 0, 1])
    tensor(0.5000)
    """

    group: Group | None = None  # for modules that were pickled without one

    def __init__(self, bins: int = 101, *, group: Group | None = None) -> None:
        super().__init__()
        self.bins = bins
        self.group = group

    def forward(self, embeddings: Tensor, labels: Tensor | Sequence[int]) -> Tensor:
        return embedding_histogram_loss(embeddings, labels, bins=self.bins, group=self.group)

    def extra_repr(self) -> str:
        return _settings(self, "bins")


class MaskedSoftmax(torch.nn.Module):
    """`gradops.masked_softmax`, whose mask and lengths come with each call.

    Args:
        dim, causal, scale: As in `masked_softmax`. A `torch.nn.Parameter` as the scale is learned.

    >>> gradops.nn.MaskedSoftmax(causal=True)(torch.zeros(2, 2))
    tensor([[1.0000, 0.0000],
            [0.5000, 0.5000]])
    """

    scale: float | Tensor

    def __init__(self, dim: int = -1, *, causal: bool = False, scale: float | Tensor = 1.0) -> None:
        super().__init__()
        self.dim = dim
        self.causal = causal
        _hold(self, "scale", scale)

    def forward(
        self, x: Tensor, mask: Tensor | None = None, *, lengths: Tensor | Sequence[int] | None = None
    ) -> Tensor:
        return masked_softmax(x, mask, lengths=lengths, causal=self.causal, scale=self.scale, dim=self.dim)

    def extra_repr(self) -> str:
        return _settings(self, "dim", "causal")


class SoftDTWLoss(torch.nn.Module):
    """`gradops.soft_dtw_divergence` of series (B, N, d) and (B, M, d), whose lengths come with each call.

    Args:
        gamma, metric, band: As in `soft_dtw`.
        divergence: If False, plain `soft_dtw`, which takes a third of the time but can be negative.
        reduction: "mean" or "sum" over the batch, or "none".

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.nn.SoftDTWLoss()(x, y)
    tensor(1.5171)
    """

    def __init__(
        self,
        gamma: float | Tensor = 1.0,
        *,
        metric: Metric = "sqeuclidean",
        band: int | None = None,
        divergence: bool = True,
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        self.gamma = gamma
        self.metric = metric
        self.band = band
        self.divergence = as_flag("divergence", divergence)
        self.reduction = _as_reduction(reduction)

    def forward(self, x: Tensor, y: Tensor, x_lengths: Lengths = None, y_lengths: Lengths = None) -> Tensor:
        function = soft_dtw_divergence if self.divergence else soft_dtw
        losses = function(
            x,
            y,
            gamma=self.gamma,
            metric=self.metric,
            band=self.band,
            x_lengths=x_lengths,
            y_lengths=y_lengths,
        )
        return _reduce(losses, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "gamma", "metric", "band", "divergence", "reduction")


class SpearmanLoss(torch.nn.Module):
    """1 - `gradops.spearman` for each row, from 0 (the same order) to 2 (the reverse).

    A row whose target is constant, or that keeps fewer than two entries, has no order to learn. Its loss is
    0, and the mean leaves it out.

    Args:
        dim, strength, regularization: As in `spearman`. A `torch.nn.Parameter` as the strength is learned,
            and is used by its magnitude, so that no optimiser step can make it invalid.
        reduction: "mean" or "sum" over the rows, or "none".

    >>> gradops.nn.SpearmanLoss(strength=0)(torch.tensor([0.1, 0.9, 0.5]), torch.tensor([1, 2, 3]))
    tensor(0.5000)
    """

    strength: float | Tensor

    def __init__(
        self,
        dim: int = -1,
        *,
        strength: float | Tensor = 1.0,
        regularization: Regularization = "l2",
        reduction: Reduction = "mean",
    ) -> None:
        super().__init__()
        self.dim = dim
        self.regularization = regularization
        self.reduction = _as_reduction(reduction)
        _hold(self, "strength", strength)

    def forward(self, prediction: Tensor, target: Tensor, mask: Tensor | None = None) -> Tensor:
        strength = self.strength
        if isinstance(strength, torch.nn.Parameter) or (
            isinstance(strength, Tensor) and strength.requires_grad
        ):
            strength = strength.abs().clamp(min=_LEAST_STRENGTH)
        losses, counted = spearman_losses(prediction, target, self.dim, strength, self.regularization, mask)
        if self.reduction == "mean":
            return losses.sum() / counted.sum().clamp(min=1)
        return _reduce(losses, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "dim", "strength", "regularization", "reduction")
