"""Checks a filter's coefficients and state, and gives them the signal's rank and device."""

import numbers
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import as_data, as_float, as_number, fits, from_host, is_sequence, widest_float
from gradops._core.layout import without_dim

_HINTS = {
    "sections": '. SciPy designs them with output="sos", and lfilter takes b and a',
    "initial": ". SciPy's zi for a batch needs its batch moved to the front",
}


def as_real_data(name: str, value: Any) -> Tensor:
    """A floating tensor that has all the digits of a tensor, array or sequence. It stays on its device."""
    if _is_list_with_tensors(value):
        return _stacked(name, value)
    tensor = as_data(name, value)
    floats = as_float(name, tensor)
    return floats if tensor.is_floating_point() else tensor.to(widest_float(tensor.device))


def as_taps(name: str, value: Any) -> Tensor:
    """As in SciPy, a number is a single tap."""
    taps = as_real_data(
        name, [as_number(name, value)] if isinstance(value, (numbers.Real, np.generic)) else value
    )
    return taps if taps.ndim else taps.unsqueeze(0)


def for_each_row(x: Tensor, dim: int, name: str, tensor: Tensor, own: tuple[int | str, ...]) -> Tensor:
    """`own` is the shape for one row, where a word stands for any size from 1. Rows may share one, or not."""
    batch, shape = without_dim(x.shape, dim), tuple(tensor.shape)
    leading, trailing = shape[: -len(own)], shape[-len(own) :]
    has_own_shape = len(trailing) == len(own) and all(
        size > 0 if isinstance(wanted, str) else size == wanted
        for size, wanted in zip(trailing, own, strict=True)
    )
    if not has_own_shape or (leading and not fits(leading, batch)):
        raise ValueError(_wrong_shape(name, shape, batch, own))
    if tensor.itemsize > widest_float(x.device).itemsize:
        tensor = tensor.to(widest_float(x.device))
    tensor = from_host(x, name, tensor)
    return tensor if len(leading) == len(batch) else tensor.view(*[1] * len(batch), *trailing)


def _is_list_with_tensors(value: Any) -> bool:
    return isinstance(value, (list, tuple)) and any(
        isinstance(each, (Tensor, np.ndarray)) or _is_list_with_tensors(each) for each in value
    )


def _stacked(name: str, entries: Sequence[Any]) -> Tensor:
    """Such as `[1, -pole]`, whose gradient `torch.as_tensor` would lose."""
    parts = [
        as_real_data(name, each) if isinstance(each, Tensor) or is_sequence(each) else as_taps(name, each)[0]
        for each in entries
    ]
    if any(each.shape != parts[0].shape for each in parts):
        shapes = [tuple(each.shape) for each in parts]
        raise ValueError(f"the entries of {name} must have one shape, got shapes {shapes}. A number's is ()")
    device = next((each.device for each in parts if not each.is_cpu), parts[0].device)
    return torch.stack([each.to(device, widest_float(device)) for each in parts])


def _wrong_shape(
    name: str, shape: tuple[int, ...], batch: tuple[int, ...], own: tuple[int | str, ...]
) -> str:
    def written(*sizes: int | str) -> str:
        return str(sizes).replace("'", "")

    at_least = "".join(f", with {size} at least 1" for size in own if isinstance(size, str))
    per_row = f", or {written(*batch, *own)} for each row of x, whose leading sizes may be 1" if batch else ""
    return (
        f"{name} must have shape {written(*own)}{per_row}{at_least}; got shape {shape}{_HINTS.get(name, '')}"
    )
