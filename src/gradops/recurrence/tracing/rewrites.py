"""Torch's operations in terms of the table's. Torch's own decompositions give the rest.

Each rule takes the operation's arguments, with the tensors as values of the type to compute in.
"""

import functools
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from gradops.recurrence.operations import COMPARISONS, OPERATIONS
from gradops.recurrence.values import Number, Value, apply, constant, where

Operand = Value | Number
# Where each has a condition, which stays bool.
CONDITIONS = {"where": 0, "masked_fill": 1}


def _add(a: Value, b: Operand, alpha: Number = 1) -> Value:
    b = b if alpha == 1 else _multiply(b, alpha)
    return a | b if a.dtype == torch.bool else a + b


def _subtract(a: Any, b: Any, alpha: Number = 1) -> Value:
    return a - (b if alpha == 1 else b * alpha)


def _multiply(a: Any, b: Operand) -> Value:
    return a & b if getattr(a, "dtype", None) == torch.bool else a * b


def _divide(a: Value, b: Operand, rounding_mode: str | None = None) -> Value:
    if rounding_mode is None:
        return a / b
    if a.dtype.is_floating_point and rounding_mode == "trunc":
        return apply("trunc", a / b)
    rest = apply("fmod", a, b)
    whole = apply("div" if a.dtype.is_floating_point else "floor_divide", a - rest, b)
    if rounding_mode == "floor":
        whole = where(_opposes(rest, b), whole - 1, whole)
    if not a.dtype.is_floating_point:
        return whole
    return where(apply("eq", _like(a, b), 0), a / b, apply("round", whole))


def _remainder(a: Value, b: Operand) -> Value:
    rest = apply("fmod", a, b)
    return where(_opposes(rest, b), rest + b, rest)


def _opposes(rest: Value, divisor: Operand) -> Value:
    return apply("ne", rest, 0) & ((rest < 0) ^ (_like(rest, divisor) < 0))


def _like(value: Value, operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, value.dtype)


def _power(base: Value, exponent: Operand) -> Value | None:
    """Torch treats the same few exponents apart, which shows at zero and at the infinities."""
    is_float = base.dtype.is_floating_point
    if isinstance(exponent, Value) or (is_float and exponent not in (0, 1, 2, 3, 0.5, -0.5, -1, -2)):
        return apply("pow", base, exponent) if is_float else None
    if exponent < 0:
        return 1 / (apply("sqrt", base) if exponent == -0.5 else _repeated(base, -exponent))
    return apply("sqrt", base) if exponent == 0.5 else _repeated(base, exponent)


def _repeated(factor: Value, count: Number) -> Value:
    return functools.reduce(operator.mul, [factor] * int(count)) if count else constant(1, factor.dtype)


def _clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


def _unless_bool(operation: str, of_bools: str, *operands: Any) -> Value:
    return apply(of_bools if operands[0].dtype == torch.bool else operation, *operands)


def _compare(operation: str, a: Value, b: Operand) -> Value:
    """Triton orders bools as if True were -1."""
    if a.dtype == torch.bool:
        a, b = a.to(torch.int32), _like(a, b).to(torch.int32)
    return apply(operation, a, b)


def _logical(operation: str, *operands: Value) -> Value:
    return apply(operation, *[each.to(torch.bool) for each in operands])


def _rounding(operation: str, x: Value, decimals: int = 0) -> Value:
    if not x.dtype.is_floating_point:
        return x
    if decimals < 0:
        return apply(operation, x / 10**-decimals) * 10**-decimals
    return apply(operation, x * 10**decimals) / 10**decimals if decimals else apply(operation, x)


def _sign(x: Value) -> Value:
    return x if x.dtype == torch.bool else (x > 0).to(x.dtype) - (x < 0).to(x.dtype)


def _same(x: Value, *args: Any, **options: Any) -> Value:
    return x


REWRITES: dict[str, Callable[..., Value | None]] = {
    **{name: partial(apply, name) for name in OPERATIONS},
    **{name: partial(_compare, name) for name in COMPARISONS},
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc", "round")},
    **{f"logical_{name}": partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("clone", "_to_copy", "convert_element_type"), _same),
    "copy": lambda target, source, non_blocking=False: source,
    "fill": _like,
    "add": _add,
    "sub": _subtract,
    "rsub": lambda a, b, alpha=1: _subtract(b, a, alpha),
    "mul": _multiply,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _remainder,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "rsqrt": partial(_power, exponent=-0.5),
    "maximum": partial(_unless_bool, "maximum", "bitwise_or"),
    "minimum": partial(_unless_bool, "minimum", "bitwise_and"),
    "fmax": lambda a, b: where((b > a) | apply("ne", a, a), b, a),
    "fmin": lambda a, b: where((b < a) | apply("ne", a, a), b, a),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "sign": _sign,
    "sgn": _sign,
    "signbit": lambda x: (apply("copysign", 1, x) if x.dtype.is_floating_point else x) < 0,
    "isnan": lambda x: apply("ne", x, x),
    "relu": lambda x: apply("maximum", x, 0),
    "sigmoid": lambda x: 1 / (1 + apply("exp", -x)),
    "threshold_backward": lambda grad, x, threshold: where(x <= threshold, 0, grad),
    "tanh_backward": lambda grad, y: grad * (1 - y * y),
    "sigmoid_backward": lambda grad, y: grad * (1 - y) * y,
}
