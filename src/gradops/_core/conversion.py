"""Converts the arguments of a user's operator to the kinds that its reference's annotations name."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_flag,
    as_float,
    as_int,
    as_integers,
    as_real,
    as_tensor,
    at_least_float32,
    on_device_of,
)
from gradops._core.late_numbers import filled_with
from gradops._core.masks import mask_as_bool
from gradops._core.signature import TENSOR_KINDS, Signature


def _as_str(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, got {type(value).__name__}")
    return value


_CONVERSIONS: dict[str, Callable[[str, Any], Any]] = {
    "values": as_tensor,
    "mask": lambda name, value: mask_as_bool(name, as_tensor(name, value)),
    "index": lambda name, value: as_integers(name, value).long(),
    "float": as_real,
    "int": as_int,
    "bool": as_flag,
    "str": _as_str,
}


def converted(signature: Signature, given: Sequence[Any]) -> list[Any]:
    """With each argument of its annotated kind, on one device, and the values of one float type."""
    args, places, numbers = list(given), [], []
    for place, (name, kind) in enumerate(zip(signature.names, signature.kinds, strict=True)):
        if args[place] is None and signature.optional[place]:
            continue
        if kind == "values" and place and not isinstance(args[place], Tensor):
            args[place] = as_real(name, args[place], "a tensor or a number")
            numbers.append(place)
            continue
        args[place] = _CONVERSIONS[kind](name, args[place])
        if kind == "index" and args[place].is_cpu:
            args[place] = args[place].to(args[0].device)
        elif kind in TENSOR_KINDS:
            args[place] = on_device_of(args[0], name, args[place])
        if kind == "values":
            places.append(place)
    dtype = _common_type({signature.names[place]: args[place] for place in places})
    for place in places:
        if args[place].dtype != dtype:
            # A 0-d parameter such as a decay of 0.999 would not survive half precision.
            args[place] = args[place].to(dtype if args[place].ndim else at_least_float32(dtype))
    for place in numbers:
        args[place] = filled_with(args[place], (), at_least_float32(dtype), args[0].device)
    return args


def _common_type(tensors: Mapping[str, Tensor]) -> torch.dtype:
    """Torch's rule: floats outrank integers, and tensors with dimensions outrank those without."""
    floats = [
        as_float(name, each)
        for name, each in tensors.items()
        if each.is_floating_point() or each.is_complex()
    ]
    deciding = [each for each in floats if each.ndim] or floats
    dtype = deciding[0].dtype if deciding else torch.get_default_dtype()
    for each in deciding:
        if each.dtype != dtype:
            dtype = torch.promote_types(dtype, each.dtype)
    return dtype
