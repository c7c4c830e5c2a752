"""The graph of one step's arithmetic, for a single lane."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Any

import torch

from gradops.recurrence.operations import COMPARISONS

Number = bool | int | float

_OF_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "mul": "bitwise_and", "minimum": "bitwise_and"}


def _binary(operation: str, is_reflected: bool = False) -> Any:
    return lambda a, b: apply(operation, b, a) if is_reflected else apply(operation, a, b)


@dataclass(eq=False, repr=False)
class Value:
    operation: str
    """A key of `OPERATIONS`, or "input", "constant", or "to" for a conversion."""
    dtype: torch.dtype
    operands: tuple["Value", ...] = ()
    number: Number | None = None
    """What a constant holds."""
    name: str = ""
    """What the user's code calls it, if anything."""

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("add", "sub", "mul", "div"))
    __radd__, __rsub__, __rmul__, __rtruediv__ = (_binary(op, True) for op in ("add", "sub", "mul", "div"))
    __and__, __or__, __xor__ = map(_binary, ("bitwise_and", "bitwise_or", "bitwise_xor"))
    __lt__, __le__, __gt__, __ge__ = map(_binary, ("lt", "le", "gt", "ge"))

    def __abs__(self) -> "Value":
        return apply("abs", self)

    def __neg__(self) -> "Value":
        return apply("neg", self)

    def to(self, dtype: torch.dtype) -> "Value":
        if dtype == self.dtype:
            return self
        if self.number in (0, 1):  # which every type holds exactly
            return constant(self.number, dtype)
        if dtype == torch.uint8 and self.dtype.is_floating_point:  # so that a negative one wraps, as in torch
            return self.to(torch.int64).to(dtype)
        return apply("ne", self, 0) if dtype == torch.bool else Value("to", dtype, (self,))


Operand = Value | Number


def constant(number: Any, dtype: torch.dtype) -> Value:
    """A float keeps all its digits until a kernel rounds it. An integer wraps, as in torch."""
    if dtype.is_floating_point:
        return Value("constant", dtype, number=float(number))
    if dtype == torch.bool:
        return Value("constant", dtype, number=bool(number))
    least = torch.iinfo(dtype).min
    return Value("constant", dtype, number=(int(number) - least) % 256**dtype.itemsize + least)


def apply(operation: str, *operands: Operand) -> Value:
    """Numbers take the type of the other operands."""
    dtype = next(each.dtype for each in operands if isinstance(each, Value))
    values = tuple(each if isinstance(each, Value) else constant(each, dtype) for each in operands)
    if dtype == torch.bool:
        operation = _OF_BOOLS.get(operation, operation)
        if operation in COMPARISONS:  # Triton orders bools as if True were -1
            values = tuple(each.to(torch.int32) for each in values)
    return Value(operation, torch.bool if operation in COMPARISONS else dtype, values)


def where(condition: Value, yes: Operand, no: Operand) -> Value:
    choice = apply("where", yes, no)
    return Value("where", choice.dtype, (condition, *choice.operands))


def times(x: Operand, factor: Number) -> Any:
    """For torch's optional factors, which are usually 1."""
    return x if factor == 1 else x * factor


def in_order(results: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """All that the results depend on, each after its operands. It looks no further than what is known."""
    ordered: dict[Value, None] = {}
    waiting = [*results][::-1]
    while waiting:
        operands = () if waiting[-1] in known else waiting[-1].operands
        if missing := [each for each in operands if each not in ordered]:
            waiting += missing[::-1]
        else:
            ordered[waiting.pop()] = None
    return [*ordered]
