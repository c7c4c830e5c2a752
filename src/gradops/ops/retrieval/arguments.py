"""The arguments that the retrieval metrics share, checked, and arranged as the primitives want them."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    INTEGERS,
    MOST_DIMENSIONS,
    as_data,
    as_float,
    as_int,
    as_labels,
    as_tensor,
    at_least_float32,
    bounded,
    broadcasting,
    exceeds,
    from_end,
    from_host,
    number_or_tensor,
    widest_float,
)
from gradops._core.late_numbers import filled_with
from gradops._core.masks import as_mask
from gradops.ops.retrieval.reference import is_kept, is_valid

LONGEST_LIST = 2**30

_NEGATIVE_RELEVANCE = (
    ". If that marks padding, pass `mask={name} >= 0`; if it means irrelevant, pass `{name}.clamp(min=0)`; "
    "if these are scores, they come first"
)


class Lists(NamedTuple):
    """With `dim` last."""

    scores: Tensor
    relevance: Tensor
    mask: Tensor | None
    temperature: Tensor
    is_learned: bool
    """Whether the temperature was given as a tensor, and so may need a derivative."""
    dtype: torch.dtype
    """The result's. The scores are wider if they were integers, which this type could tie."""


def as_lists(scores: Any, name: str, relevance: Any, dim: Any, temperature: Any, mask: Any) -> Lists:
    dim = from_end(dim, as_tensor("scores", scores), MOST_DIMENSIONS - 1)  # the pairs have one more
    _check_length(scores, name, dim)
    x, number, tensor = number_or_tensor(
        as_float("scores", scores), "temperature", temperature, constant_along=dim
    )
    relevance, mask = _as_relevance(x, name, relevance, dim), as_mask(x, mask, dim)
    dtype = at_least_float32(x.dtype)
    x = x.to(dtype) if scores.is_floating_point() else scores.to(widest_float(x.device))
    if tensor is None:
        limits = torch.finfo(x.dtype)
        number = bounded(
            "temperature", number, limits.tiny, limits.max, "be positive, and fit the scores' type"
        )
        tensor = filled_with(number, [1] * x.ndim, x.dtype, x.device)
    tensors = x, relevance, mask, tensor.to(x.dtype)
    x, relevance, mask, tensor = (_to_last(each, dim) for each in tensors)
    return Lists(x, relevance, mask, tensor, isinstance(temperature, Tensor), dtype)


def as_cutoff(k: Any) -> int:
    if k is None:
        return LONGEST_LIST
    if (k := as_int("k", k)) < 1:
        raise ValueError(f"k must be at least 1, or None for the whole list, got {k}")
    return min(k, LONGEST_LIST)


def as_labelled(embeddings: Any, labels: Any) -> tuple[Tensor, Tensor]:
    shape = tuple(as_tensor("embeddings", embeddings).shape)
    if len(shape) != 2:
        is_swapped = isinstance(labels, Tensor) and labels.ndim == 2 and labels.shape[:1] == shape
        hint = "; the embeddings come first, then the labels" if is_swapped else ""
        raise ValueError(f"embeddings must have shape (B, d), got {shape}{hint}")
    return as_float("embeddings", embeddings), as_labels(embeddings, labels)


def check_relevance(scores: Tensor, relevance: Tensor, mask: Tensor | None, graded: bool, k: int) -> None:
    if relevance.dtype == torch.bool:
        return
    grades = relevance.double()
    is_invalid = ~(is_valid(grades, graded) | grades.isnan())
    if is_invalid.any() and (found := grades.masked_select(is_invalid & is_kept(scores, mask))).numel():
        name, wanted = ("relevance", "finite numbers") if graded else ("relevant", "bools or whole numbers")
        hint = _NEGATIVE_RELEVANCE.format(name=name) if found[0] < 0 else ""
        raise ValueError(f"{name} must hold {wanted} >= 0, got {found[0].item():g}{hint}")


def check_temperature(scores: Tensor, relevant: Any, kept: Any, temperature: Tensor, *others: Any) -> None:
    is_invalid = ~((temperature >= torch.finfo(temperature.dtype).tiny) & (temperature < math.inf))
    if is_invalid.any():
        raise ValueError(
            f"temperature must be positive and within the range of {temperature.dtype}, "
            f"got {temperature[is_invalid][0].item()}"
        )


def _check_length(scores: Tensor, name: str, dim: int) -> None:
    if exceeds(scores.shape[dim], LONGEST_LIST):
        raise ValueError(f"dim must have at most {LONGEST_LIST} entries, got {scores.shape[dim]} in scores")
    if dim == -1 and scores.shape[-1] == 1 and scores.numel() > 1:
        raise ValueError(
            f"scores must have several entries along dim -1, got shape {tuple(scores.shape)}; to rank a "
            f"column of scores, squeeze its last dimension, and that of {name} if it has one too"
        )


def _as_relevance(scores: Tensor, name: str, value: Any, dim: int) -> Tensor:
    """In its own type, which the kernels read."""
    value = from_host(scores, name, as_data(name, value))
    if value.dtype not in INTEGERS and value.dtype != torch.bool:
        value = as_float(name, value).detach()
    relevance = broadcasting(scores, name, value, dim=dim)
    if relevance.shape[dim] != scores.shape[dim]:
        raise ValueError(
            f"{name} must have the scores' {scores.shape[dim]} entries along dim {dim}, got shape "
            f"{tuple(value.shape)}; for one list that all rows share, give it that size there and 1 elsewhere"
        )
    return relevance


def _to_last(tensor: Any, dim: int) -> Any:
    return tensor if dim == -1 or tensor is None else tensor.movedim(dim, -1)
