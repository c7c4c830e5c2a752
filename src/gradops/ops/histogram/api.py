"""Soft histograms and the histogram loss (Ustinova and Lempitsky, 2016)."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_float,
    as_int,
    as_labels,
    as_tensor,
    at_least_float32,
    exceeds,
    float_parameter,
    from_end,
    widest_float,
)
from gradops._core.distributed.collectives import Group, as_group
from gradops._core.distributed.sharding import shardable
from gradops._core.layout import without_dim
from gradops.ops.histogram.arguments import as_ends, as_range, as_similarities, needs_widening
from gradops.ops.histogram.fit import is_open
from gradops.ops.histogram.groups import batch_of_group, loss_of_group
from gradops.ops.histogram.loss import share_inverted, wide_counts
from gradops.ops.histogram.operator import fitted_loss, histogram, pair_loss
from gradops.ops.histogram.sharding import counts_to_loss, every_dim, uncounted_dims, without_group

MOST_BINS = 65_536
# Each of these histograms takes a GPU program of its own.
MOST_PRECISE_HISTOGRAMS = 2**31 - 1
# On the GPU, the pairs of 64 embeddings with all others must fit one counter's 32 whole bits.
MOST_EMBEDDINGS = 2**26


@shardable(x=every_dim, weight=every_dim, out=uncounted_dims)
def soft_histogram(
    x: Tensor,
    bins: int,
    low: float | Tensor,
    high: float | Tensor,
    *,
    weight: Tensor | None = None,
    dim: int | None = None,
) -> Tensor:
    """A differentiable histogram with `bins` nodes at `linspace(low, high, bins)`.

    Each value, clamped to the range, splits its weight linearly between its two neighbouring nodes.
    A value on a node takes the slope to its right (on the last node, to its left), and a clamped value
    has gradient 0. A NaN value, or a weight that is not finite, makes its histogram NaN.
    Half-precision inputs give float32.

    Args:
        x: The values.
        bins: The number of nodes, from 2 to 65,536.
        low, high: The first and the last node.
        weight: 0-d, or of x's rank with sizes equal or 1. It gets a gradient.
        dim: None takes all of x. Otherwise `dim` is removed and the bins come last.

    >>> gradops.soft_histogram(torch.tensor([0.0, 0.25, 7.0]), 3, 0.0, 1.0)
    tensor([1.5000, 0.5000, 1.0000])
    """
    bins, (low, high) = _as_bins(bins), as_range(low, high)
    if dim is not None:
        dim = _histogram_dim(as_tensor("x", x), dim, weighted=weight is not None)
    given, x = x, as_float("x", x)
    if weight is not None:
        x, weight = float_parameter(x, "weight", weight)
    dtype = at_least_float32(x.dtype)
    if needs_widening(given, low, high):
        x = given.to(widest_float(x.device))
    if dim is None:
        x, weight = x.flatten(), None if weight is None else weight.expand_as(x).flatten()
    elif dim != -1:
        x, weight = x.movedim(dim, -1), None if weight is None else weight.movedim(dim, -1)
    counts = histogram(x, weight, bins, low, high, False)
    return counts if counts.dtype == dtype else counts.to(dtype)


@shardable(counts_to_loss, positive=every_dim, negative=every_dim, out="")
def histogram_loss(
    positive: Tensor,
    negative: Tensor,
    *,
    bins: int = 101,
    low: float | Tensor | None = None,
    high: float | Tensor | None = None,
    group: Group | None = None,
) -> Tensor:
    """The estimated probability that a negative pair is at least as similar as a positive one.

    With p and q the soft histograms of the two sets of similarities, each divided by its count, this is
    sum(q * cumsum(p)). If either set is empty it is 0, with zero gradients. The gradient also vanishes
    when every negative is well above every positive.

    Args:
        positive: Similarities of pairs that belong together, of any shape.
        negative: Similarities of pairs that do not.
        bins: As in `soft_histogram`.
        low, high: The first and the last node. By default they are -1 and 1 if every finite value is within
            1% of that range, as cosines are. Otherwise they are the least and the greatest finite value, and
            the gradient passes through them. If one is given, the other follows this rule on its own side.
        group: A process group, whose ranks all call with their own similarities and all get the loss of the
            whole. Gradients are multiplied by its size, which DistributedDataParallel's averaging undoes.

    >>> gradops.histogram_loss(torch.tensor([0.9, 0.0]), torch.tensor([0.5]))
    tensor(0.5000)
    """
    bins, (low, high) = _as_bins(bins), as_ends(low, high)
    positive, negative, dtype = as_similarities({"positive": positive, "negative": negative}, low, high)
    if group is not None and not positive.is_meta:
        return loss_of_group(positive, negative, dtype, (bins, low, high), as_group(group))
    comparisons = positive.numel() * negative.numel()
    if is_open(low, high):
        if comparisons > 0:
            loss, _fit, _slopes = fitted_loss(positive.flatten(), negative.flatten(), bins, low, high)
            return loss.to(at_least_float32(dtype))
        low, high = -1.0, 1.0  # nothing is counted
    p, q = (wide_counts(side, bins, low, high, comparisons > 0) for side in (positive, negative))
    return share_inverted(p, q, max(comparisons, 1), dtype)


@shardable(without_group, embeddings="", labels="", out="")
def embedding_histogram_loss(
    embeddings: Tensor, labels: Tensor | Sequence[int], *, bins: int = 101, group: Group | None = None
) -> Tensor:
    """`histogram_loss` of the cosine similarities of all pairs i < j, positive where the labels are equal.

    It works tile by tile, so both passes need memory linear in the batch size. A batch with no positive or
    no negative pair gives 0. A zero vector has similarity 0 to everything, and gradient 0.

    Args:
        embeddings: Of shape (B, d). They need not be normalised.
        labels: A tensor of shape (B,) in any real type, or a sequence of ints.
        bins: The number of nodes from -1 to 1.
        group: As in `histogram_loss`. Pairs across ranks count too, and B may differ between ranks.

    >>> embeddings = torch.tensor([[1.0, 0.0], [0.0, 1.0], [-1.0, 1.0]])
    >>> gradops.embedding_histogram_loss(embeddings, [0, 0, 1])
    tensor(0.5000)
    """
    shape = as_tensor("embeddings", embeddings).shape
    if len(shape) != 2:
        is_swapped = isinstance(labels, Tensor) and labels.ndim == 2 and labels.shape[:1] == shape
        hint = "; the embeddings come first, then the labels" if is_swapped else ""
        raise ValueError(f"embeddings must have shape (B, d), got {tuple(shape)}{hint}")
    if exceeds(shape[0], MOST_EMBEDDINGS):
        raise ValueError(f"embeddings must have at most {MOST_EMBEDDINGS} rows, got {shape[0]}")
    x = as_float("embeddings", embeddings)
    labels, bins = as_labels(x, labels), _as_bins(bins)
    if group is not None and not x.is_meta:
        x, labels = batch_of_group(x, labels, bins, as_group(group))
    loss, _slopes = pair_loss(x, labels, bins)
    return loss


def _histogram_dim(x: Tensor, dim: Any, weighted: bool) -> int:
    dim = from_end(dim, x)
    if x.is_cuda and (weighted or x.dtype == torch.float64):
        count = math.prod(without_dim(x.shape, dim))
        if exceeds(count, MOST_PRECISE_HISTOGRAMS):
            raise ValueError(
                f"on the GPU, x must make at most {MOST_PRECISE_HISTOGRAMS} weighted or float64 histograms, "
                f"got {count}"
            )
    return dim


def _as_bins(value: Any) -> int:
    bins = as_int("bins", value)
    if not 2 <= bins <= MOST_BINS:
        raise ValueError(f"bins must be from 2 to {MOST_BINS}, got {bins}")
    return bins
