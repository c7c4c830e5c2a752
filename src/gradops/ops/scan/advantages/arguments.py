"""Checks and converts the arguments of the advantage estimators."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_float,
    as_marks,
    as_number,
    as_real,
    bounded,
    broadcasting,
    from_end,
    on_device_of,
)
from gradops._core.late_numbers import Real
from gradops._core.masks import mask_as_bool, require_numbers, shaped_mask
from gradops.ops.scan.advantages.estimators import as_bool
from gradops.ops.scan.arguments import per_row

# The GPU kernels read and check these as they are, which saves a launch.
_MASK_TYPES = (torch.bool, torch.int64, torch.int32, torch.uint8)
_FLAG_TYPES = (*_MASK_TYPES, torch.float32, torch.float64, torch.bfloat16, torch.float16)


def require_one_bootstrap(next_values: Any, terminated: Any, truncated: Any, last_value: Any) -> None:
    if next_values is None and last_value is None:
        raise TypeError(
            "gae needs next_values or last_value. If each step's next value is that of the step after it, "
            "pass the value after the last step as last_value, which is 0 for a finished episode"
        )
    if next_values is not None and last_value is not None:
        raise TypeError(
            "last_value must be None beside next_values, which hold the last value too. "
            "If the third argument holds episode ends, pass it as terminated="
        )
    if next_values is not None and terminated is None:
        raise TypeError(
            "terminated must be a tensor beside next_values, got None. "
            "If no episode ends, pass torch.tensor(False)"
        )
    if next_values is None and truncated is not None:
        raise TypeError(
            "truncated needs next_values in place of last_value, "
            "since they hold the value of a truncated episode's final observation"
        )


def time_dimension(rewards: Tensor, values: Any, dim: Any) -> int:
    """Rewards with too few dimensions would otherwise be taken for a wrong `dim`."""
    if isinstance(values, Tensor) and values.ndim > rewards.ndim:
        as_values(rewards, "values", values)
    return from_end(dim, rewards)


def as_values(rewards: Tensor, name: str, value: Any) -> Tensor:
    values = as_float(name, value)
    if values.shape != rewards.shape:
        raise ValueError(
            f"{name} must have the shape of rewards, {tuple(rewards.shape)}, got {tuple(values.shape)}"
        )
    return on_device_of(rewards, name, values)


def as_values_before_flags(rewards: Tensor, name: str, value: Any) -> Tensor:
    """For an argument whose place the flags take if it is left out."""
    if isinstance(value, Tensor) and value.dtype == torch.bool:
        raise TypeError(
            f"{name} must hold numbers, got torch.bool. If it holds flags, an argument before them is missing"
        )
    return as_values(rewards, name, value)


def as_step_mask(rewards: Tensor, value: Any, dim: int) -> Tensor:
    mask = shaped_mask(rewards, value, dim)
    return mask if mask.dtype in _MASK_TYPES else mask_as_bool("mask", mask)


def as_flags(rewards: Tensor, name: str, value: Any, dim: int, mask: Tensor | None = None) -> Tensor | None:
    flags = broadcasting(rewards, name, as_marks(rewards, name, value), dim=dim)
    if flags.dtype in _FLAG_TYPES and not flags.requires_grad:
        return flags
    require_numbers(name, flags)
    return as_bool(name, flags, None if mask is None else mask != 0)


def as_last_value(rewards: Tensor, value: Any, dim: int) -> tuple[Real, Tensor | None]:
    """The number (else 0), and the tensor (else None)."""
    if isinstance(value, Tensor):
        return 0.0, per_row(rewards, "the rewards'", "last_value", as_float("last_value", value), dim)
    return as_number("last_value", value, "a number or a tensor"), None


def as_clip(name: str, value: Any) -> Real:
    return bounded(name, as_real(name, value), 0.0, math.inf, "be at least 0")


def detached(*tensors: Tensor | None) -> list[Tensor | None]:
    return [None if each is None else each.detach() for each in tensors]
