"""What a reference's annotations say: how to bind and convert a call, and the dispatcher's schema."""

import inspect
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any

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

Mask = Annotated[Tensor, "mask"]
"""Annotates a tensor of flags. It may be given as bool or as integers 0 and 1, and arrives as bool."""
Index = Annotated[Tensor, "index"]
"""Annotates a tensor of indices or lengths. It may be given as any integers, and arrives as int64."""

# The dispatcher's last argument, and the attributes of `Saved`.
_RESERVED = ("backend", "out", "shapes", "wanted")
_HALVES = (torch.float16, torch.bfloat16)


def _as_mask(name: str, value: Any) -> Tensor:
    mask = as_tensor(name, value)
    if mask.dtype == torch.bool:
        return mask
    from gradops._core.masks import mask_as_bool  # it runs an operator, which needs this module

    return mask_as_bool(name, mask)


def _as_index(name: str, value: Any) -> Tensor:
    return as_integers(name, value).long()


def _as_str(name: str, value: Any) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a str, got {type(value).__name__}")
    return value


_KINDS = {
    Tensor: "values",
    Mask: "mask",
    Index: "index",
    float: "float",
    int: "int",
    bool: "bool",
    str: "str",
}
_CONVERSIONS: dict[str, Callable[[str, Any], Any]] = {
    "values": as_tensor,
    "mask": _as_mask,
    "index": _as_index,
    "float": as_real,
    "int": as_int,
    "bool": as_flag,
    "str": _as_str,
}


class Signature:
    """A reference's parameters and results. If `raw`, calls are bound but never converted."""

    def __init__(self, reference: Callable[..., Any], raw: bool) -> None:
        if not inspect.isfunction(reference):
            raise TypeError(f"an operator's reference must be a function, got {type(reference).__name__}")
        self.name, self._reference, self._raw = reference.__name__, reference, raw
        parameters = inspect.signature(reference).parameters.values()
        self.names = tuple(each.name for each in parameters)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
        hints = typing.get_type_hints(reference, include_extras=True)
        described = [self._describe(each, hints) for each in parameters]
        self._kinds = tuple(kind for kind, _ in described)
        self._optional = tuple(is_optional for _, is_optional in described)
        if not described or self._kinds[0] not in ("values", "mask", "index") or self._optional[0]:
            raise TypeError(f"the first parameter of {self.name} must be a tensor, which sets the device")
        self.tensor_places = [n for n, kind in enumerate(self._kinds) if kind in ("values", "mask", "index")]
        self.result_count = self._count_results(hints.get("return"))

    def _describe(self, parameter: inspect.Parameter, hints: Mapping[str, Any]) -> tuple[str, bool]:
        """The parameter's kind, and whether it may be None."""
        where = f"parameter {parameter.name!r} of {self.name}"
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            raise TypeError(f"{where} takes any number of arguments, but an operator must name each")
        if parameter.name in _RESERVED:
            raise TypeError(f"{where} needs another name: the kit uses {', '.join(_RESERVED)}")
        hint = hints.get(parameter.name)
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        choices = typing.get_args(hint) if is_union else (hint,)
        first, *others = [each for each in choices if each is not types.NoneType] or [None]
        kind = "" if others else _KINDS.get(first, "")
        if hint is None or not (kind or self._raw):
            raise TypeError(
                f"{where} must be annotated as Tensor, Mask, Index, float, int, bool or str, "
                f"with `| None` if it is optional; got {'no annotation' if hint is None else hint}"
            )
        if parameter.default is None and types.NoneType not in choices:
            raise TypeError(f"{where} defaults to None, so its annotation needs `| None`")
        return kind, types.NoneType in choices

    def _count_results(self, hint: Any) -> int:
        if hint is Tensor:
            return 1
        results = typing.get_args(hint)
        if typing.get_origin(hint) is not tuple or len(results) < 2 or set(results) != {Tensor}:
            raise TypeError(
                f"{self.name} must be annotated as returning Tensor, or a tuple such as "
                f"tuple[Tensor, Tensor]; got {'no annotation' if hint is None else hint}"
            )
        return len(results)

    def schema(self) -> str:
        """For the dispatcher, where every argument is positional and has no default."""
        hints = typing.get_type_hints(self._reference)

        def prototype() -> None: ...

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        prototype.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, kind, annotation=hints[name]) for name in self.names],
            return_annotation=hints["return"],
        )
        return torch.library.infer_schema(prototype, mutates_args=())

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> tuple[Any, ...]:
        """Every argument, in order. Not `inspect`'s bind, which is slow and which compiling cannot trace."""
        if len(args) > self._positional:
            raise TypeError(f"{self.name} takes {self._positional} positional arguments, got {len(args)}")
        remaining, values = self.names[len(args) :], list(args)
        for name in keywords:
            if name not in remaining:
                problem = "two values for" if name in self.names else "an unexpected argument"
                raise TypeError(f"{self.name} got {problem} {name!r}")
        for name in remaining:
            if name not in keywords and name not in self._defaults:
                raise TypeError(f"{self.name} is missing the argument {name!r}")
            values.append(keywords[name] if name in keywords else self._defaults[name])
        return tuple(values) if self._raw else self._converted(values)

    def _converted(self, args: list[Any]) -> tuple[Any, ...]:
        """With each argument of its annotated kind, on one device, and the values of one float type."""
        places = []
        for place, (name, kind) in enumerate(zip(self.names, self._kinds, strict=True)):
            if args[place] is None and self._optional[place]:
                continue
            args[place] = _CONVERSIONS[kind](name, args[place])
            if kind == "index" and args[place].is_cpu:
                args[place] = args[place].to(args[0].device)
            elif kind in ("values", "mask", "index"):
                args[place] = on_device_of(args[0], name, args[place])
            if kind == "values":
                places.append(place)
        dtype = _common_type({self.names[place]: args[place] for place in places})
        for place in places:
            if args[place].dtype != dtype:
                # A 0-d parameter such as a decay of 0.999 would not survive half precision.
                args[place] = args[place].to(dtype if args[place].ndim else at_least_float32(dtype))
        return tuple(args)

    def call_reference(self, *args: Any) -> Any:
        """Unless raw, half precision is computed in float32 and rounded once, and autocast is off."""
        if self._raw:
            return self._call(args)
        device_type = args[0].device.type
        if device_type != "meta" and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):
                return self.call_reference(*args)
        halves = [arg.dtype for arg in args if _is_half(arg)]
        result = self._call([arg.float() if _is_half(arg) else arg for arg in args])
        results = as_results(f"the reference of {self.name}", result, self.result_count)
        if halves:
            results = [each.to(halves[0]) if each.is_floating_point() else each for each in results]
        return tuple(results) if self.result_count > 1 else results[0]

    def _call(self, args: Sequence[Any]) -> Any:
        count = self._positional
        return self._reference(*args[:count], **dict(zip(self.names[count:], args[count:], strict=True)))


def as_results(source: str, result: Any, count: int) -> list[Tensor]:
    """The tensors that a user's function returned, which must be as many as were annotated."""
    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if len(results) != count or not all(isinstance(each, Tensor) for each in results):
        given = ", ".join(type(each).__name__ for each in results)
        raise TypeError(f"{source} must return {count} tensor{'s' * (count > 1)}, got ({given})")
    return results


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dtype in _HALVES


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
