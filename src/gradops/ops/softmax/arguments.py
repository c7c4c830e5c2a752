"""The checks that the family's functions share."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit import (
    as_flag,
    as_float,
    as_int,
    as_lengths,
    as_mask,
    bounded,
    from_end,
    number_or_tensor,
    widest_float,
)

_LARGEST = torch.finfo(torch.float32).max


class Scores(NamedTuple):
    """The arguments with which each forward primitive begins."""

    x: Tensor
    mask: Tensor | None
    lengths: Tensor | None
    scales: Tensor | None
    scale: float | Tensor


def as_scores(
    x: Any, mask: Any, lengths: Any, scale: Any, dim: int, promoted: Tensor
) -> tuple[Scores, torch.dtype]:
    """Also the result's type. `promoted` is x as a float, beside the function's other parameters."""
    promoted, constant, scales = number_or_tensor(promoted, "scale", scale, constant_along=dim)
    if promoted.dtype != torch.float64:
        constant = bounded("scale", constant, -_LARGEST, _LARGEST, "fit in float32 unless x is float64")
    lengths = None if lengths is None else as_lengths(promoted, lengths, dim)
    if type(mask) in (int, float):
        raise TypeError(
            f"mask must be a tensor, got {type(mask).__name__}. "
            "If it is another argument, such as `dim` or entmax's `alpha`, pass it by name"
        )
    mask = as_mask(promoted, mask, dim)
    # float32 would round large integers together.
    exact = promoted if x.is_floating_point() or x.dtype == torch.bool else x.to(widest_float(x.device))
    return Scores(exact, mask, lengths, scales, constant), promoted.dtype


def as_float_along(x: Any, dim: Any) -> tuple[Tensor, int]:
    x = as_float("x", x)
    return x, from_end(dim, x)


def as_causal(x: Tensor, causal: Any, dim: int) -> bool:
    if causal := as_flag("causal", causal):
        _require_queries("causal", x, dim)
    return causal


def as_window(x: Tensor, window: Any, dim: int) -> int | None:
    if window is None:
        return None
    if (window := as_int("window", window)) < 1:
        raise ValueError(f"window must be at least 1, which keeps the query's own place, got {int(window)}")
    _require_queries("window", x, dim)
    return min(window, 2**62)  # no wider than the dispatcher's integers


def _require_queries(name: str, x: Tensor, dim: int) -> None:
    if dim != -1 or x.ndim < 2:
        raise ValueError(
            f"{name} needs dim=-1 and x of shape (..., Q, K), got dim={dim} and {tuple(x.shape)}"
        )


def with_bias(x: Tensor, bias: Any, dim: int) -> tuple[Tensor, Tensor | None]:
    """x, promoted beside the bias, and the bias with x's rank."""
    if bias is None:
        return x, None
    if not isinstance(bias, Tensor):
        raise TypeError(f"bias must be a floating tensor, got {type(bias).__name__}")
    if not bias.is_floating_point():
        raise TypeError(
            f"bias must be a floating tensor, got {bias.dtype}. If it says what to keep, pass it as `mask`. "
            "If it is to be added, convert it to the scores' type"
        )
    if bias.ndim == 1 and bias.layout == torch.strided and len(bias) == x.shape[dim]:
        bias = bias.reshape([1] * (x.ndim + dim) + [x.shape[dim]] + [1] * (-dim - 1))
    x, _, bias = number_or_tensor(x, "bias", bias, dim=dim)
    return x, bias
