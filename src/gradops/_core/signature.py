"""What a reference's annotations say: how to bind a call, and the dispatcher's schema."""

import inspect
import types
import typing
from collections.abc import Callable, Container, Mapping, Sequence
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.types import Number

from gradops._core.operation import Argument

Mask = Annotated[Tensor, "mask"]
"""Annotates a tensor of flags. It may be given as bool or as integers 0 and 1, and arrives as bool."""
Index = Annotated[Tensor, "index"]
"""Annotates indices or lengths. They may be an integer tensor, an int or a list, and may be on the CPU.

They arrive as int64, on the operator's device.
"""

# The dispatcher's last argument, and the attributes of `Saved`.
_RESERVED = ("backend", "out", "shapes", "wanted")
_HALVES = (torch.float16, torch.bfloat16)
_KINDS = {Tensor: "values", Mask: "mask", Index: "index"} | {
    kind: kind.__name__ for kind in (float, int, bool, str)
}
_REALS = (float, float | None, Number, Number | None)
TENSOR_KINDS = ("values", "mask", "index")


class Parameters:
    """A function's parameters, to bind calls to."""

    def __init__(
        self, function: Callable[..., Any], name: str | None = None, without: Container[str] = ()
    ) -> None:
        self.name: str = name or function.__name__
        parameters = [
            each for each in inspect.signature(function).parameters.values() if each.name not in without
        ]
        self.names = tuple(each.name for each in parameters)
        self._defaults = {each.name: each.default for each in parameters if each.default is not each.empty}
        self._floats = {name: repr(each) for name, each in self._defaults.items() if type(each) is float}
        self._positional = sum(each.kind != each.KEYWORD_ONLY for each in parameters)
        for each in parameters:
            if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
                where = f"parameter {each.name!r} of {self.name}"
                raise TypeError(f"{where} takes any number of arguments, but an operator must name each")

    def bind(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> list[Any]:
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
        return values

    def with_constant_defaults(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        """The keywords, and the floats that the call leaves out.

        With `dynamic=True`, a float that the compiler finds anywhere is late. One that it parses is constant.
        """
        remaining = self.names[len(args) :]
        return {**{name: float(text) for name, text in self._floats.items() if name in remaining}, **keywords}

    def call(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        """With every argument, in order."""
        count = self._positional
        return function(*args[:count], **dict(zip(self.names[count:], args[count:], strict=True)))

    def by_name(self, args: Sequence[Any], keywords: Mapping[str, Any]) -> dict[str, Any]:
        return dict(zip(self.names, self.bind(args, keywords), strict=True))


class Signature(Parameters):
    """A reference's parameters and results. If `raw`, it may take more kinds, and is called as it is."""

    def __init__(self, reference: Callable[..., Any], raw: bool) -> None:
        if not inspect.isfunction(reference):
            raise TypeError(f"an operator's reference must be a function, got {type(reference).__name__}")
        super().__init__(reference)
        self.reference, self.raw = reference, raw
        hints = typing.get_type_hints(reference, include_extras=True)
        described = [self._describe(each, hints) for each in inspect.signature(reference).parameters.values()]
        self.kinds = tuple(kind for kind, _ in described)
        self.optional = tuple(is_optional for _, is_optional in described)
        if not described or self.kinds[0] not in TENSOR_KINDS or self.optional[0]:
            raise TypeError(f"the first parameter of {self.name} must be a tensor, which sets the device")
        self.tensor_places = [n for n, kind in enumerate(self.kinds) if kind in TENSOR_KINDS]
        self.real_places = [n for n, name in enumerate(self.names) if hints[name] in _REALS]
        self.number_places = [n for n, name in enumerate(self.names) if hints[name] in (*_REALS, bool)]
        """A flag may follow from a late number, and then it is late too."""
        self.result_count = self._count_results(hints.get("return"))

    def _describe(self, parameter: inspect.Parameter, hints: Mapping[str, Any]) -> tuple[str, bool]:
        """The parameter's kind, and whether it may be None."""
        where = f"parameter {parameter.name!r} of {self.name}"
        if parameter.name in _RESERVED:
            raise TypeError(f"{where} needs another name: the kit uses {', '.join(_RESERVED)}")
        hint = hints.get(parameter.name)
        is_union = typing.get_origin(hint) in (typing.Union, types.UnionType)
        choices = typing.get_args(hint) if is_union else (hint,)
        first, *others = [each for each in choices if each is not types.NoneType] or [None]
        kind = "" if others else _KINDS.get(first, "")
        if hint is None or not (kind or self.raw):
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

    def schema(self, grows: bool) -> tuple[list[Argument], str]:
        """The dispatcher's arguments and results. If it `grows`, those with a default were added later."""
        hints = typing.get_type_hints(self.reference)

        def prototype() -> None: ...

        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        prototype.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, kind, annotation=hints[name]) for name in self.names],
            return_annotation=hints["return"],
        )
        declared, results = torch.library.infer_schema(prototype, mutates_args=())[1:].split(") -> ")
        arguments = [
            Argument(text, place, self._defaults[name])
            if grows and name in self._defaults
            else Argument(text)
            for place, (name, text) in enumerate(zip(self.names, declared.split(", "), strict=True))
        ]
        return arguments, results

    def call_reference(self, *args: Any) -> Any:
        """Unless raw, half precision is computed in float32 and rounded once, and autocast is off."""
        if self.raw:
            return self.call(self.reference, args)
        device_type = args[0].device.type
        if device_type != "meta" and torch.is_autocast_enabled(device_type):
            with torch.autocast(device_type, enabled=False):
                return self.call_reference(*args)
        halves = [arg.dtype for arg in args if _is_half(arg)]
        result = self.call(self.reference, [arg.float() if _is_half(arg) else arg for arg in args])
        results = as_results(f"the reference of {self.name}", result, self.result_count)
        if halves:
            results = [each.to(halves[0]) if each.is_floating_point() else each for each in results]
        return tuple(results) if self.result_count > 1 else results[0]


def as_results(source: str, result: Any, count: int) -> list[Tensor]:
    """The tensors that a user's function returned, which must be as many as were annotated."""
    results = list(result) if isinstance(result, (tuple, list)) else [result]
    if len(results) != count or not all(isinstance(each, Tensor) for each in results):
        given = ", ".join(type(each).__name__ for each in results)
        raise TypeError(f"{source} must return {count} tensor{'s' * (count > 1)}, got ({given})")
    return results


def _is_half(arg: Any) -> bool:
    return isinstance(arg, Tensor) and arg.dtype in _HALVES
