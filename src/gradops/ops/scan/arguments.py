"""Checks and converts the arguments of the recurrences, of which any may be complex."""

import math
import numbers
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import (
    as_float,
    as_marks,
    as_number,
    as_real,
    as_tensor,
    bounded,
    broadcasting,
    fits,
)
from gradops._core.late_numbers import Real, as_late, is_late
from gradops._core.layout import without_dim
from gradops._core.masks import flags_as_bool
from gradops.ops.scan.links import Links
from gradops.ops.scan.reference import factor, gate_of

_COMPLEX = (torch.complex64, torch.complex128)
_LARGEST_LOGARITHM = math.log(sys.float_info.max)
_EITHER = "a number or a tensor"


def is_complex_tensor(value: Any) -> bool:
    return isinstance(value, Tensor) and value.is_complex()


def as_inexact(name: str, value: Any) -> Tensor:
    """As `as_float`, but it may be complex too."""
    if not is_complex_tensor(value):
        return as_float(name, value)
    if value.dtype not in _COMPLEX:
        raise TypeError(f"{name} must be complex64 or complex128 if it is complex, got {value.dtype}")
    return as_tensor(name, value)


def as_cuts(x: Tensor, name: str, value: Any, dim: int, rate: str) -> Tensor | None:
    if value is None:
        return None
    return flags_as_bool(name, broadcasting(x, name, as_marks(x, name, value), dim=dim), rate)


def as_gates(x: Tensor, name: str, value: Any, dim: int, are_logarithms: bool) -> tuple[Real, Tensor | None]:
    """The gate if it is a real number (else 1), and the tensor (else None), which may hold logarithms."""
    if isinstance(value, Tensor):
        return 1.0, broadcasting(x, name, as_inexact(name, value), dim=dim)
    if type(value) is not float and _is_complex_number(value):
        return 1.0, _complex_number(x, name, value)
    if not are_logarithms:
        return as_number(name, value, _EITHER), None
    wanted = "be the logarithm of a finite number"
    logarithm = bounded(name, as_real(name, value, _EITHER), -math.inf, _LARGEST_LOGARITHM, wanted)
    return as_late(logarithm).exp() if is_late(logarithm) else math.exp(logarithm), None


def as_initial(x: Tensor, value: Any, dim: int) -> Tensor:
    """With x's rank, and size 1 along `dim`."""
    if isinstance(value, Tensor):
        return per_row(x, "x's", "initial", as_inexact("initial", value), dim)
    if _is_complex_number(value):
        return _complex_number(x, "initial", value)
    return factor(None, as_number("initial", value, _EITHER), x)


def per_row(x: Tensor, whose: str, name: str, tensor: Tensor, dim: int) -> Tensor:
    """A tensor that is 0-d or lacks `dim`, ready to broadcast."""
    if tensor.ndim == 0:
        return broadcasting(x, name, tensor)
    batch = without_dim(x.shape, dim)
    if not fits(tensor.shape, batch):
        keeps_dim = tensor.ndim == x.ndim and tensor.shape[dim] == 1
        raise ValueError(
            f"{name} must be 0-d or have {whose} shape without dim, {batch}, whose sizes may be 1; "
            f"got shape {tuple(tensor.shape)}" + (f". Pass {name}.squeeze(dim)" if keeps_dim else "")
        )
    return broadcasting(x, name, tensor.unsqueeze(dim))


def promoted(x: Tensor, given: Any) -> Tensor:
    """x, as wide as an argument that is neither a number nor 0-d nor integer."""
    if not isinstance(given, Tensor) or given.dtype == x.dtype or not given.ndim:
        return x
    if not (given.is_floating_point() or given.is_complex()):
        return x
    return x.to(torch.promote_types(x.dtype, given.dtype))


def all_complex(
    x: Tensor, gates: Tensor | None, initial: Tensor | None, discount: Real, links: Links, log_gates: bool
) -> tuple[Tensor, Tensor, Tensor | None]:
    """x, the gates themselves and the initial state, as the kernels take them if any is complex."""
    x = _as_complex(x, torch.complex64)
    if gates is None or log_gates:
        gates = gate_of(x, gates, discount, links, initial is not None, log_gates)
    return x, _as_complex(gates, x.dtype), None if initial is None else _as_complex(initial, x.dtype)


def _as_complex(tensor: Tensor, at_least: torch.dtype) -> Tensor:
    return tensor if tensor.dtype == at_least else tensor.to(torch.promote_types(tensor.dtype, at_least))


def _is_complex_number(value: Any) -> bool:
    if isinstance(value, np.ndarray):  # as which the compiler sees a NumPy scalar too
        return value.ndim == 0 and torch.as_tensor(value).is_complex()
    return isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real)


def _complex_number(x: Tensor, name: str, value: Any) -> Tensor:
    """With x's rank, and all the digits that the device has."""
    real, imaginary = (factor(None, as_number(name, part), x) for part in (value.real, value.imag))
    return torch.complex(real, imaginary)
