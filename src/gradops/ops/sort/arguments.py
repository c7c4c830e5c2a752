"""The arguments that the sorting functions share, checked, and with `dim` last as the primitives want it."""

import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    MOST_DIMENSIONS,
    as_choice,
    as_float,
    as_tensor,
    bounded,
    from_end,
    number_or_tensor,
    widest_float,
)
from gradops._core.late_numbers import Real
from gradops._core.masks import as_mask

Regularization = Literal["l2", "kl"]

LONGEST_ROW = 2**30


class Rows(NamedTuple):
    x: Tensor
    mask: Tensor | None
    strengths: Tensor | None
    strength: Real
    """1 beside a tensor of `strengths`."""
    dim: int
    """Where the last dimension came from."""
    dtype: torch.dtype
    """The input's type after promotion. x is wider if it holds integers that this type would round."""


def as_rows(name: str, value: Any, dim: Any, strength: Any, mask: Any) -> Rows:
    x, dim = as_rows_along(name, value, dim)
    x, constant, strengths = number_or_tensor(x, "strength", strength, constant_along=dim)
    constant = bounded("strength", constant, 0.0, math.inf, "be at least 0")
    mask, strengths = to_last(as_mask(x, mask, dim), dim), to_last(strengths, dim)
    return Rows(to_last(unrounded(value, x), dim), mask, strengths, constant, dim, x.dtype)


def as_rows_along(name: str, value: Any, dim: Any) -> tuple[Tensor, int]:
    """The floating tensor and its negative dim. The limits come first, since converting allocates."""
    dim = from_end(dim, as_tensor(name, value), MOST_DIMENSIONS - 1)  # the blocks have one more
    if value.shape[dim] > LONGEST_ROW:
        raise ValueError(f"dim must have at most {LONGEST_ROW} entries, got {value.shape[dim]} in {name}")
    return as_float(name, value), dim


def unrounded(given: Tensor, converted: Tensor) -> Tensor:
    """The floating form of a tensor, widened if it could otherwise tie two integers."""
    if given.is_floating_point() or given.itemsize < converted.itemsize:
        return converted
    return given.to(widest_float(given.device))


def is_kl(regularization: Any, strength: Real) -> bool | Tensor:
    """At strength 0 both are the hard operator."""
    return as_choice("regularization", regularization, ("l2", "kl")) == "kl" and strength > 0


def to_last(tensor: Any, dim: int) -> Any:
    return tensor if dim == -1 or tensor is None else tensor.movedim(dim, -1)


def from_last(tensor: Tensor, dim: int, dtype: torch.dtype) -> Tensor:
    tensor = tensor if tensor.dtype == dtype else tensor.to(dtype)
    return tensor if dim == -1 else tensor.movedim(-1, dim)


def require(name: str, values: Tensor | None, wanted: str, is_valid: Callable[[Tensor], Tensor]) -> None:
    """For the primitives' checks of values on the CPU. A NaN only spoils its row."""
    if values is not None and not (valid := is_valid(values) | values.isnan()).all():
        raise ValueError(f"{name} must be {wanted}, got {values[~valid][0].item()}")


def check_strengths(strengths: Tensor | None) -> None:
    require(
        "a strength tensor", strengths, "positive and finite", lambda each: (each > 0) & (each < math.inf)
    )


def check_k(ks: Tensor | None) -> None:
    require("k", ks, "at least 0", lambda each: each >= 0)
