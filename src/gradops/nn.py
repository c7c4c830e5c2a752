"""The operators as `torch.nn` modules."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor

from gradops._core.arguments import as_choice, as_flag, as_int
from gradops._core.distributed.collectives import Group
from gradops.ops.dtw.api import Lengths, Metric, Steps, soft_dtw, soft_dtw_divergence
from gradops.ops.histogram.pairs.api import embedding_histogram_loss
from gradops.ops.retrieval.api import average_precision_losses, ndcg_losses
from gradops.ops.softmax.api import masked_softmax
from gradops.ops.sort.arguments import Regularization
from gradops.ops.sort.spearman import spearman_losses

__all__ = [
    "AveragePrecisionLoss",
    "HistogramLoss",
    "MaskedSoftmax",
    "NDCGLoss",
    "SoftDTWLoss",
    "SpearmanLoss",
]

Reduction = Literal["mean", "sum", "none"]

_LEAST_LEARNED = 1e-6


def _hold(module: torch.nn.Module, name: str, value: float | Tensor) -> None:
    """Sets an attribute that follows `.to()` if it is a tensor, and is learned if it is a parameter."""
    if isinstance(value, Tensor) and not isinstance(value, torch.nn.Parameter):
        module.register_buffer(name, value, persistent=False)
    else:
        setattr(module, name, value)


def _kept_positive(module: torch.nn.Module, name: str) -> float | Tensor:
    """A learned value by its magnitude, so that no optimiser step can make it invalid."""
    value = getattr(module, name)
    # `torch.func.functional_call` puts plain tensors in the parameters' places.
    if isinstance(value, Tensor) and (value.requires_grad or name in dict(module.named_parameters())):
        return value.abs().clamp(min=_LEAST_LEARNED)
    return value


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


def _reduce_counted(losses: Tensor, counted: Tensor, reduction: Reduction) -> Tensor:
    """The mean is over the counted rows. The others' losses are 0."""
    return losses.sum() / counted.sum().clamp(min=1) if reduction == "mean" else _reduce(losses, reduction)


class AveragePrecisionLoss(torch.nn.Module):
    """1 - the mean `gradops.soft_average_precision` of each embedding as a query against the others.

    The scores are cosines, and the relevant embeddings are those with the query's label. Classes may have any
    sizes: an embedding that is alone in its class is no query, but is still ranked by the others. A zero
    vector has similarity 0 to everything, and gradient 0.

    Args:
        temperature: In units of cosine. A `torch.nn.Parameter` is learned, and is used by its magnitude.

    >>> embeddings = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]])
    >>> gradops.nn.AveragePrecisionLoss()(embeddings, [0, 0, 1])
    tensor(0.2500)
    """

    temperature: float | Tensor

    def __init__(self, *, temperature: float | Tensor = 0.01) -> None:
        super().__init__()
        _hold(self, "temperature", temperature)

    def forward(self, embeddings: Tensor, labels: Tensor | Sequence[int]) -> Tensor:
        losses, counted = average_precision_losses(embeddings, labels, _kept_positive(self, "temperature"))
        return _reduce_counted(losses, counted, "mean")

    def extra_repr(self) -> str:
        return _settings(self, "temperature")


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

    def forward(
        self,
        embeddings: Tensor,
        labels: Tensor | Sequence[int],
        references: Tensor | None = None,
        reference_labels: Tensor | Sequence[int] | None = None,
    ) -> Tensor:
        return embedding_histogram_loss(
            embeddings,
            labels,
            bins=self.bins,
            group=self.group,
            references=references,
            reference_labels=reference_labels,
        )

    def extra_repr(self) -> str:
        return _settings(self, "bins")


class MaskedSoftmax(torch.nn.Module):
    """`gradops.masked_softmax`, whose mask, lengths and bias come with each call.

    Args:
        dim, causal, scale, window: As in `masked_softmax`. A `torch.nn.Parameter` as the scale is learned.

    >>> gradops.nn.MaskedSoftmax(causal=True)(torch.zeros(2, 2))
    tensor([[1.0000, 0.0000],
            [0.5000, 0.5000]])
    """

    scale: float | Tensor
    window: int | None = None  # which a pickle may lack

    def __init__(
        self, dim: int = -1, *, causal: bool = False, scale: float | Tensor = 1.0, window: int | None = None
    ) -> None:
        super().__init__()
        self.dim = dim
        self.causal = causal
        self.window = None if window is None else as_int("window", window)
        _hold(self, "scale", scale)

    def forward(
        self,
        x: Tensor,
        mask: Tensor | None = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        return masked_softmax(
            x,
            mask,
            lengths=lengths,
            causal=self.causal,
            scale=self.scale,
            dim=self.dim,
            bias=bias,
            window=self.window,
        )

    def extra_repr(self) -> str:
        return _settings(self, "dim", "causal", "window")


class NDCGLoss(torch.nn.Module):
    """1 - `gradops.soft_ndcg` for each list along the last dimension.

    A list with nothing relevant has no order to learn. Its loss is 0, and the mean leaves it out.

    Args:
        k, temperature: As in `soft_ndcg`. A `torch.nn.Parameter` as the temperature is learned, and is used
            by its magnitude.
        reduction: "mean" or "sum" over the lists, or "none".

    >>> gradops.nn.NDCGLoss(temperature=0.01)(torch.tensor([2.0, 1.0, 0.0]), torch.tensor([1, 2, 0]))
    tensor(0.2033)
    """

    temperature: float | Tensor

    def __init__(
        self, k: int | None = None, *, temperature: float | Tensor = 1.0, reduction: Reduction = "mean"
    ) -> None:
        super().__init__()
        self.k = k
        self.reduction = _as_reduction(reduction)
        _hold(self, "temperature", temperature)

    def forward(
        self, scores: Tensor, relevance: Tensor | Sequence[float], mask: Tensor | None = None
    ) -> Tensor:
        temperature = _kept_positive(self, "temperature")
        losses, counted = ndcg_losses(scores, relevance, -1, self.k, temperature, mask)
        return _reduce_counted(losses, counted, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "k", "temperature", "reduction")


class SoftDTWLoss(torch.nn.Module):
    """`gradops.soft_dtw_divergence` of series (B, N, d) and (B, M, d), whose lengths come with each call.

    Args:
        gamma, metric, band, steps, warp_penalty, subsequence: As in `soft_dtw`. A `torch.nn.Parameter` as
            gamma or the penalty is learned. gamma is then used by its magnitude, so that no optimiser step
            can make it invalid.
        divergence: If False, plain `soft_dtw`, which takes a third of the time but can be negative.
            Monotonic steps and subsequences need that.
        reduction: "mean" or "sum" over the batch, or "none".

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.nn.SoftDTWLoss()(x, y)
    tensor(1.5171)
    """

    gamma: float | Tensor
    warp_penalty: float | Tensor

    def __init__(
        self,
        gamma: float | Tensor = 1.0,
        *,
        metric: Metric = "sqeuclidean",
        band: int | None = None,
        divergence: bool = True,
        reduction: Reduction = "mean",
        steps: Steps = "dtw",
        warp_penalty: float | Tensor = 0.0,
        subsequence: bool = False,
    ) -> None:
        super().__init__()
        _hold(self, "gamma", gamma)
        _hold(self, "warp_penalty", warp_penalty)
        self.steps = steps
        self.subsequence = subsequence
        self.metric = metric
        self.band = band
        self.divergence = as_flag("divergence", divergence)
        self.reduction = _as_reduction(reduction)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A pickle from release 0.1.0 lacks three options."""
        super().__setstate__(state)
        if "steps" not in state:
            self.steps, self.warp_penalty, self.subsequence = "dtw", 0.0, False

    def forward(self, x: Tensor, y: Tensor, x_lengths: Lengths = None, y_lengths: Lengths = None) -> Tensor:
        function = soft_dtw_divergence if self.divergence else soft_dtw
        losses = function(
            x,
            y,
            gamma=_kept_positive(self, "gamma"),
            metric=self.metric,
            band=self.band,
            x_lengths=x_lengths,
            y_lengths=y_lengths,
            steps=self.steps,
            warp_penalty=self.warp_penalty,
            subsequence=self.subsequence,
        )
        return _reduce(losses, self.reduction)

    def extra_repr(self) -> str:
        return _settings(
            self, "gamma", "metric", "band", "divergence", "reduction", "steps", "warp_penalty", "subsequence"
        )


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

    def forward(
        self, prediction: Tensor, target: Tensor | Sequence[float], mask: Tensor | None = None
    ) -> Tensor:
        strength = _kept_positive(self, "strength")
        losses, counted = spearman_losses(prediction, target, self.dim, strength, self.regularization, mask)
        return _reduce_counted(losses, counted, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "dim", "strength", "regularization", "reduction")
