"""The retrieval primitives. They take the temperature and the gains as constants.

Ranks and top weights are each the gradient of a potential, so their derivatives of every order are
symmetric: one rule serves the backward pass and forward mode.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops.kit import Operator, Saved, like_first
from gradops.ops.primitive import primitive
from gradops.ops.retrieval import reference
from gradops.ops.retrieval.arguments import check_relevance, check_temperature


def _count_of(scores: Tensor, *others: Any) -> Tensor:
    return scores.new_empty((*scores.shape[:-1], 1), dtype=torch.int32)


def _places_of(scores: Tensor, *others: Any) -> Tensor:
    return scores.new_empty(scores.shape, dtype=torch.int32)


def _factor_gradient(grad: Tensor, gains: Tensor, ranks: Tensor, factors: Any, logarithmic: bool) -> Tensor:
    return ranks.new_empty((*ranks.shape[:-1], 0 if factors is None else ranks.shape[-1]))


def _put_back(saved: Saved, grad: Tensor | None, *constants: Tensor | None) -> dict[str, Tensor]:
    """The other primitives give dropped entries no gradient, so this need not mask them."""
    return {} if grad is None else {"scores": grad.gather(-1, saved.places)}


def _reordered_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    moved = torch.zeros_like(saved.ordered).scatter(-1, saved.places, tangents["scores"])
    return torch.where(saved.ordered == -math.inf, 0, moved)


def _ranks_moved(saved: Saved, name: str, change: Tensor) -> Tensor:
    """How the result moves with one argument. It is linear in each direction."""
    kept = [getattr(saved, each) for each in ("first", "second") if each != name]
    directions = [each for each in (*kept, change) if each is not None]
    lists = saved.scores, saved.relevant_count, saved.kept_count, saved.temperature
    if len(directions) > 2:
        return reference.ranks_along(*lists, *directions)
    return sigmoid_ranks(*lists, *[*directions, None][:2])


def _ranks_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    first, *others = (_ranks_moved(saved, name, tangent) for name, tangent in tangents.items())
    return sum(others, first)


def _weights_moved(saved: Saved, change: Tensor) -> Tensor:
    return top_weights_backward(change, saved.weights, saved.rest, saved.temperature)


def _weights_derivative(saved: Saved, by_weights: Any, by_rest: Tensor | None) -> dict[str, Tensor]:
    if by_rest is not None:
        by_weights = -by_rest if by_weights is None else by_weights - by_rest
    return {"scores": _weights_moved(saved, by_weights)}


def _weights_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    moved = _weights_moved(saved, tangents["scores"])
    return moved, -moved


def _gain_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = discounted_gain_backward(grad, saved.gains, saved.ranks, saved.factors, saved.logarithmic)
    return {"ranks": found[0]} if saved.factors is None else {"ranks": found[0], "factors": found[1]}


def _gain_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    slopes = _gain_derivative(saved, saved.out.new_ones(saved.out.shape))
    first, *others = ((slopes[name] * tangent).sum(-1) for name, tangent in tangents.items())
    return sum(others, first)


relevant_first = primitive(
    reference.relevant_first,
    output={
        "ordered": like_first,
        "gains": like_first,
        "relevant_count": _count_of,
        "kept_count": _count_of,
        "places": _places_of,
    },
    derivative=_put_back,
    tangent=_reordered_tangent,
    saves=lambda call: dict.fromkeys(["scores", "relevance", "mask", "ordered", "gains"], False),
    check_values=check_relevance,
)

sigmoid_ranks: Operator = primitive(
    reference.sigmoid_ranks,
    output=like_first,
    derivative=lambda saved, grad: {name: _ranks_moved(saved, name, grad) for name in saved.wanted},
    tangent=_ranks_tangent,
    saves=lambda call: {"out": False},
    check_values=check_temperature,
)

top_weights = primitive(
    reference.top_weights,
    output={"weights": like_first, "rest": like_first},
    derivative=_weights_derivative,
    tangent=_weights_tangent,
    saves=lambda call: {"scores": False},
)

discounted_gain = primitive(
    reference.discounted_gain,
    output=lambda gains, *others: gains.new_empty(gains.shape[:-1]),
    derivative=_gain_derivative,
    tangent=_gain_tangent,
    saves=lambda call: {"out": False},
)

# The references of these two are a few elementwise operations and sums, which torch differentiates.
top_weights_backward = primitive(reference.top_weights_backward, output=like_first)

discounted_gain_backward = primitive(
    reference.discounted_gain_backward,
    output={"by_ranks": lambda grad, gains, *others: like_first(gains), "by_factors": _factor_gradient},
)
