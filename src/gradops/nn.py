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
    """One minus the mean `gradops.soft_average_precision` of each embedding as a query against the others.

    The scores are cosines, and the relevant embeddings are those with the query's label. Classes may have any
    sizes: an embedding that is alone in its class is no query, but is still ranked by the others. A zero
    vector has similarity 0 to everything, and gradient 0.

    Args:
        temperature: How soft the ranks are, in units of cosine. A `torch.nn.Parameter` is learned. Its
            magnitude is used, so that no optimiser step can make it invalid.

    Examples:
        >>> embeddings = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]])
        >>> gradops.nn.AveragePrecisionLoss()(embeddings, [0, 0, 1])
        tensor(0.2500)
    """

    temperature: float | Tensor

    def __init__(self, *, temperature: float | Tensor = 0.01) -> None:
        super().__init__()
        _hold(self, "temperature", temperature)

    def forward(self, embeddings: Tensor, labels: Tensor | Sequence[int]) -> Tensor:
        """The loss of a batch, as one number.

        Args:
            embeddings: Of shape (B, d). They need not be normalised.
            labels: Each embedding's class, of shape (B,).
        """
        losses, counted = average_precision_losses(embeddings, labels, _kept_positive(self, "temperature"))
        return _reduce_counted(losses, counted, "mean")

    def extra_repr(self) -> str:
        return _settings(self, "temperature")


class HistogramLoss(torch.nn.Module):
    """`gradops.embedding_histogram_loss` as a module.

    The loss is one number for the whole batch, so there is no reduction.

    Args:
        bins: The number of histogram nodes from -1 to 1.
        group: The process group whose ranks share the batch, as in `histogram_loss`.

    Examples:
        >>> gradops.nn.HistogramLoss()(torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]]), [0, 0, 1])
        tensor(0.5000)
    """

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
        """The loss of all pairs of embeddings, or of each embedding with each reference.

        Args:
            embeddings: Of shape (B, d). They need not be normalised.
            labels: Each embedding's class, of shape (B,).
            references: Of shape (M, d), such as a memory bank or a second modality.
            reference_labels: Each reference's class, of shape (M,).
        """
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
    """`gradops.masked_softmax` as a module. The mask, lengths and bias come with each call.

    Args:
        dim: The dimension that sums to 1.
        causal: Whether each query drops the keys after its own place. The last query is at the last key.
        scale: Multiplies the scores. A `torch.nn.Parameter` is learned.
        window: Each query keeps only the keys that are less than this far from its own place.

    Examples:
        >>> gradops.nn.MaskedSoftmax(causal=True)(torch.zeros(2, 2))
        tensor([[1.0000, 0.0000],
                [0.5000, 0.5000]])
    """

    scale: float | Tensor
    window: int | None = None  # a module saved by release 0.1.0 lacks it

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
        """The probabilities, in the shape of `x`. `masked_softmax` says which shapes the others may have.

        Args:
            x: The scores.
            mask: True or 1 keeps an entry.
            lengths: How many entries each row keeps, from its start.
            bias: Is added to the scores after the scale.
        """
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
    """One minus `gradops.soft_ndcg`, for each list along the last dimension.

    A list with nothing relevant has no order to learn. Its loss is 0, and the mean leaves it out.

    Args:
        k: Counts only the first `k` places. By default all places count.
        temperature: How soft the ranks are, in the scores' units. A `torch.nn.Parameter` is learned. Its
            magnitude is used, so that no optimiser step can make it invalid.
        reduction: `"mean"` or `"sum"` over the lists, or `"none"` for each list's loss.

    Examples:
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
        """The loss of the lists, reduced as `reduction` says.

        Args:
            scores: The model's scores. The highest ranks first.
            relevance: Each entry's grade, which is at least 0 and gets no gradient.
            mask: True or 1 keeps an entry. Each list is scored as its kept entries alone.
        """
        temperature = _kept_positive(self, "temperature")
        losses, counted = ndcg_losses(scores, relevance, -1, self.k, temperature, mask)
        return _reduce_counted(losses, counted, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "k", "temperature", "reduction")


class SoftDTWLoss(torch.nn.Module):
    """`gradops.soft_dtw_divergence` as a loss between two batches of series.

    `gradops.soft_dtw` describes the options in full.

    Args:
        gamma: How soft the minimum over alignments is. 0 gives hard DTW. A `torch.nn.Parameter` is learned.
            Its magnitude is used, so that no optimiser step can make it invalid.
        metric: The cost of aligning two frames.
        band: How far an alignment may stray from the diagonal. By default there is no limit.
        divergence: If False, the loss is plain `soft_dtw`, which takes a third of the time but can be
            negative. Monotonic steps and subsequences need False.
        reduction: `"mean"` or `"sum"` over the batch, or `"none"` for each pair's loss.
        steps: With `"monotonic"`, each frame of `x` takes one frame of `y`, and none of `y` is skipped.
        warp_penalty: Is added for each step that is not diagonal. A `torch.nn.Parameter` is learned.
        subsequence: Lets an alignment start and end at any frames of `y`, to find `x` within it.

    Examples:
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
        """A module saved by release 0.1.0 lacks three options."""
        super().__setstate__(state)
        if "steps" not in state:
            self.steps, self.warp_penalty, self.subsequence = "dtw", 0.0, False

    def forward(self, x: Tensor, y: Tensor, x_lengths: Lengths = None, y_lengths: Lengths = None) -> Tensor:
        """The loss of the pairs of series, reduced as `reduction` says.

        Args:
            x: Series of shape (B, N, d).
            y: Series of shape (B, M, d).
            x_lengths: For padded series, how many frames each has, from 1 to N.
            y_lengths: The same for `y`, from 1 to M.
        """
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
    """One minus `gradops.spearman` for each row. It runs from 0, for the same order, to 2, for the reverse.

    A row whose target is constant, or that keeps fewer than two entries, has no order to learn. Its loss is
    0, and the mean leaves it out.

    Args:
        dim: The dimension along which entries are ranked.
        strength: How soft the ranks are, as a multiple of `soft_rank`'s default. 0 gives hard ranks. A
            `torch.nn.Parameter` is learned. Its magnitude is used, so that no optimiser step can make it
            invalid.
        regularization: `"l2"` or `"kl"`, as in `soft_rank`.
        reduction: `"mean"` or `"sum"` over the rows, or `"none"` for each row's loss.

    Examples:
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
        """The loss of the rows, reduced as `reduction` says.

        Args:
            prediction: The model's scores, which get a gradient.
            target: The true values. Only their order counts.
            mask: True or 1 keeps an entry.
        """
        strength = _kept_positive(self, "strength")
        losses, counted = spearman_losses(prediction, target, self.dim, strength, self.regularization, mask)
        return _reduce_counted(losses, counted, self.reduction)

    def extra_repr(self) -> str:
        return _settings(self, "dim", "strength", "regularization", "reduction")
