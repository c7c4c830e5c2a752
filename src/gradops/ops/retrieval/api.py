"""Smooth NDCG (Qin, Liu and Li, 2010) and average precision (Brown, Xie, Kalogeiton and Zisserman, 2020).

Both replace an entry's rank by a sum of sigmoids over the other entries, and neither holds those pairs.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.clamping import clamped
from gradops.kit import at_least_float32, per_row, rows, shardable
from gradops.ops.retrieval.arguments import LONGEST_LIST, Lists, as_cutoff, as_labelled, as_lists
from gradops.ops.retrieval.operator import (
    discounted_gain,
    relevant_first,
    sigmoid_ranks,
    top_weights,
)
from gradops.ops.sphere.operator import unit_vectors

# Scores this many temperatures apart do not feel each other.
_OUT_OF_REACH = 32


@shardable(scores=rows, relevance=rows, temperature=rows, mask=rows, out=per_row)
def soft_ndcg(
    scores: Tensor,
    relevance: Tensor | Sequence[float],
    dim: int = -1,
    *,
    k: int | None = None,
    temperature: float | Tensor = 1.0,
    mask: Tensor | None = None,
) -> Tensor:
    """Differentiable normalised discounted cumulative gain (NDCG) of each list along `dim`.

    It is the sum of `(2**relevance - 1) / log2(1 + rank)`, divided by that sum's exact value for the best
    order. An entry's rank is 1 plus the sum of `sigmoid((other - score) / temperature)` over the other scores
    (Qin, Liu and Li, 2010). A list with nothing relevant gives 0.

    Args:
        scores: The model's scores, of which the highest ranks first. A score of `-inf` drops its entry. A
            last dimension of size 1 is refused at `dim=-1` if there are several lists, so squeeze a model's
            output first.
        relevance: Grades of at least 0, as a tensor, array or list of any real type. They get no gradient. It
            has the shape of `scores`, but may have size 1 in any dimension other than `dim`.
        dim: The dimension along which each list lies.
        k: If given, the result is NDCG@k. The first k places are chosen by sigmoid weights that sum to k.
        temperature: How smooth the ranks are, in the units of `scores`. It must be positive. As it falls, the
            result approaches the exact NDCG. A tensor gets a gradient, and is 0-d or has the shape of
            `scores` with size 1 along `dim`.
        mask: True or 1 keeps an entry. Each list is scored as if it held only its kept entries. The mask has
            as many dimensions as `scores`, each of the same size or 1, or is 1-D along `dim`.

    Returns:
        The NDCG of each list, in the shape of `scores` without `dim`. Half precision gives float32.

    Examples:
        >>> scores, relevance = torch.tensor([2.0, 1.0, 0.0]), torch.tensor([1, 2, 0])
        >>> gradops.soft_ndcg(scores, relevance), gradops.soft_ndcg(scores, relevance, temperature=0.01)
        (tensor(0.7406), tensor(0.7967))
    """
    return _ndcg(as_lists(scores, "relevance", relevance, dim, temperature, mask), k)[0]


@shardable(scores=rows, relevant=rows, temperature=rows, mask=rows, out=per_row)
def soft_average_precision(
    scores: Tensor,
    relevant: Tensor | Sequence[float],
    dim: int = -1,
    *,
    temperature: float | Tensor = 1.0,
    mask: Tensor | None = None,
) -> Tensor:
    """Differentiable average precision of each list along `dim`.

    For each relevant entry, it divides the rank among the relevant entries by the rank among all entries, and
    takes the mean (Brown, Xie, Kalogeiton and Zisserman, 2020). The ranks are the smooth ones of `soft_ndcg`.
    A list with nothing relevant gives 0.

    Args:
        scores: The model's scores, of which the highest ranks first. A score of `-inf` drops its entry. A
            last dimension of size 1 is refused at `dim=-1` if there are several lists.
        relevant: Which entries are relevant, as a tensor, array or list. It holds bools, or whole numbers of
            at least 0, of which all but 0 count. It has the shape of `scores`, but may have size 1 in any
            dimension other than `dim`.
        dim: The dimension along which each list lies.
        temperature: How smooth the ranks are, in the units of `scores`. It must be positive. As it falls, the
            result approaches the exact average precision. A tensor gets a gradient, and is 0-d or has the
            shape of `scores` with size 1 along `dim`.
        mask: True or 1 keeps an entry. Each list is scored as if it held only its kept entries. The mask has
            as many dimensions as `scores`, each of the same size or 1, or is 1-D along `dim`.

    Returns:
        The average precision of each list, in the shape of `scores` without `dim`. Half precision gives
            float32.

    Examples:
        >>> scores, relevant = torch.tensor([2.0, 1.0, 0.0]), torch.tensor([True, False, True])
        >>> gradops.soft_average_precision(scores, relevant, temperature=0.01)
        tensor(0.8333)
    """
    return _average_precision(as_lists(scores, "relevant", relevant, dim, temperature, mask))[0]


@shardable(scores=rows, relevance=rows, temperature=rows, mask=rows, out=per_row)
def ndcg_losses(
    scores: Tensor,
    relevance: Tensor | Sequence[float],
    dim: int,
    k: int | None,
    temperature: float | Tensor,
    mask: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """1 - `soft_ndcg`, or 0 for a list with nothing relevant, and which lists have something."""
    return _losses(*_ndcg(as_lists(scores, "relevance", relevance, dim, temperature, mask), k))


@shardable(embeddings="", labels="", temperature="", out="")
def average_precision_losses(
    embeddings: Tensor, labels: Tensor | Sequence[int], temperature: float | Tensor
) -> tuple[Tensor, Tensor]:
    """The same for average precision, with each embedding as a query against the others."""
    embeddings, labels = as_labelled(embeddings, labels)
    # In float64, which neither autocast nor TF32 rounds. The temperature would magnify their errors.
    unit = unit_vectors(embeddings.to(widest_float(embeddings.device)))
    cosines = (unit @ unit.T).to(at_least_float32(embeddings.dtype))
    index = torch.arange(len(labels), device=labels.device)
    lists = as_lists(cosines, "labels", labels[:, None] == labels, -1, temperature, index[:, None] != index)
    return _losses(*_average_precision(lists))


def _ndcg(lists: Lists, k: Any) -> tuple[Tensor, Tensor]:
    cutoff = as_cutoff(k)
    scores, gains, relevant_count, kept_count, temperature = _arranged(lists, True, cutoff)
    ranks = sigmoid_ranks(scores, relevant_count, kept_count, temperature, None, None)
    weights = None if k is None else top_weights(scores, temperature, cutoff)[0]
    return discounted_gain(gains, ranks, weights, True).to(lists.dtype), relevant_count


def _average_precision(lists: Lists) -> tuple[Tensor, Tensor]:
    scores, gains, relevant_count, kept_count, temperature = _arranged(lists, False, LONGEST_LIST)
    among_all = sigmoid_ranks(scores, relevant_count, kept_count, temperature, None, None)
    among_relevant = sigmoid_ranks(scores, relevant_count, relevant_count, temperature, None, None)
    return discounted_gain(gains, among_all, among_relevant, False).to(lists.dtype), relevant_count


def _losses(metric: Tensor, relevant_count: Tensor) -> tuple[Tensor, Tensor]:
    is_counted = relevant_count.squeeze(-1) > 0
    return is_counted.to(metric.dtype) - metric, is_counted


def _arranged(lists: Lists, graded: bool, k: int) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    scores, gains, relevant_count, kept_count, _ = relevant_first(*lists[:3], graded, k)
    if lists.is_learned:
        scores = _following(scores, lists.temperature)
    return scores, gains.detach(), relevant_count, kept_count, lists.temperature.detach()


def _following(scores: Tensor, temperature: Tensor) -> Tensor:
    """The same scores, with the derivatives that stand in for the temperature's.

    Changing the temperature is stretching the scores about any point. A far point would cost digits, so it is
    the highest score. Scores so large that only their ties are within reach, as padding is, stay in place.
    """
    limits, fixed = torch.finfo(scores.dtype), temperature.detach()
    finite = clamped(scores, limits.min)
    values = finite.detach()
    is_remote = values.abs() * (limits.eps / 2 / _OUT_OF_REACH) > fixed
    nearby = torch.nn.functional.pad(values.masked_fill(is_remote, limits.min), (0, 1), value=limits.min)
    pivots = torch.where(is_remote, values, nearby.amax(-1, keepdim=True))
    return torch.addcmul(scores, finite - pivots, fixed / temperature - 1)
