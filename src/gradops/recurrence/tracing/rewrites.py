"""Torch's operations in terms of the table's. Torch's own decompositions give the rest.

Each rule takes the operation's arguments, with the tensors as values of the type to compute in.
"""

from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import torch

from gradops.recurrence.operations import OPERATIONS
from gradops.recurrence.tracing.activations import ACTIVATIONS
from gradops.recurrence.values import Operand, Value, apply, constant, times, where

# Where each has a condition, which stays bool.
CONDITIONS = {"where": 0, "masked_fill": 1}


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
    return where(apply("eq", _like(a, b), 0), a / b, apply("copysign", apply("round", whole), a / b))


def _remainder(a: Value, b: Operand) -> Value:
    rest = apply("fmod", a, b)
    return where(_opposes(rest, b), rest + b, rest)


def _opposes(rest: Value, divisor: Operand) -> Value:
    return apply("ne", rest, 0) & ((rest < 0) ^ (_like(rest, divisor) < 0))


def _like(value: Value, operand: Operand) -> Value:
    return operand if isinstance(operand, Value) else constant(operand, value.dtype)


def _power(base: Value, exponent: Operand) -> Value:
    """Torch treats the same few exponents apart, which shows at zero and at the infinities."""
    is_float = base.dtype.is_floating_point
    if isinstance(exponent, Value) or (is_float and exponent not in (0, 1, 2, 3, 0.5, -0.5, -1, -2)):
        return apply("pow", base, exponent) if is_float else _integer_power(base, _like(base, exponent))
    if exponent < 0:
        return 1 / _power(base, -exponent)
    return apply("sqrt", base) if exponent == 0.5 else _repeated(base, int(exponent))


def _repeated(factor: Value, count: int) -> Value:
    if count < 2:
        return factor if count else constant(1, factor.dtype)
    root = _repeated(factor, count // 2)
    return root * root * factor if count % 2 else root * root


def _integer_power(base: Value, exponent: Value) -> Value:
    """By squaring, with seven of the exponent's bits. Only -1, 0 and 1 have higher powers that fit a type."""
    count = where((exponent < 0) | (exponent > 63), exponent & 63 | 64, exponent)
    power = where(exponent < 0, apply("eq", abs(base), 1).to(base.dtype), 1)
    for bit in range(7):
        power, base = where((count & 1 << bit) > 0, power * base, power), base * base
    return power


def _shift(operation: str, x: Value, count: Operand) -> Value:
    """A count that is negative or too large shifts every bit out."""
    count, last = _like(x, count), 8 * x.dtype.itemsize - 1
    fits = (count >= 0) & (count <= last)
    shifted = apply(operation, x, where(fits, count, last))
    return where(fits, shifted, apply(operation, shifted, 1))


def _hypot(a: Value, b: Value) -> Value:
    """Scaled by a power of two where the squares would leave the type's range."""
    large, lift = (2.0**50, 2.0**90) if a.dtype == torch.float32 else (2.0**400, 2.0**720)
    size = apply("maximum", abs(a), abs(b))
    scale = where(size > large, 1 / lift, where(size < 1 / large, _like(a, lift), 1))
    squares = _repeated(a * scale, 2) + _repeated(b * scale, 2)
    return where(_is_infinite(a) | _is_infinite(b), inf, apply("sqrt", squares) / scale)


def _logaddexp(a: Value, b: Value) -> Value:
    gap = where(apply("eq", a, b), 0, abs(a - b))  # of equal infinities too
    return apply("maximum", a, b) + apply("log1p", apply("exp", -gap))


def _times_log(logarithm: str, x: Value, y: Operand) -> Value:
    y = _like(x, y)
    return where(apply("eq", x, 0) & apply("eq", y, y), 0, x * apply(logarithm, y))


def _lerp(start: Value, end: Value, weight: Operand) -> Value:
    """From the nearer end, so that both are met exactly."""
    weight = _like(start, weight)
    is_near = abs(weight) < 0.5
    return where(is_near, start, end) + where(is_near, weight, weight - 1) * (end - start)


def _is_infinite(x: Value) -> Value:
    return apply("eq", abs(x), inf) if x.dtype.is_floating_point else constant(False, torch.bool)


def _nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    if not x.dtype.is_floating_point:
        return x
    most = torch.finfo(x.dtype).max
    end = where(x > 0, _like(x, most if posinf is None else posinf), -most if neginf is None else neginf)
    return where(apply("ne", x, x), 0 if nan is None else nan, where(_is_infinite(x), end, x))


def _clamp(x: Value, min: Operand | None = None, max: Operand | None = None) -> Value:
    x = x if min is None else apply("maximum", x, min)
    return x if max is None else apply("minimum", x, max)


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


REWRITES: dict[str, Callable[..., Value]] = {
    **{name: partial(apply, name) for name in OPERATIONS},
    **ACTIVATIONS,
    **dict.fromkeys(("bitwise_left_shift", "__lshift__"), partial(_shift, "bitwise_left_shift")),
    **dict.fromkeys(("bitwise_right_shift", "__rshift__"), partial(_shift, "bitwise_right_shift")),
    **{name: partial(_rounding, name) for name in ("floor", "ceil", "trunc", "round")},
    **{f"logical_{name}": partial(_logical, f"bitwise_{name}") for name in ("and", "or", "xor", "not")},
    **dict.fromkeys(("clone", "_to_copy", "convert_element_type"), _same),
    "copy": lambda target, source, non_blocking=False: source,
    "fill": _like,
    "add": lambda a, b, alpha=1: a + times(b, alpha),
    "sub": lambda a, b, alpha=1: a - times(b, alpha),
    "rsub": lambda a, b, alpha=1: b - times(a, alpha),
    "addcmul": lambda x, a, b, value=1: x + times(a, value) * b,
    "addcdiv": lambda x, a, b, value=1: x + times(a, value) / b,
    "lerp": _lerp,
    "div": _divide,
    "floor_divide": partial(_divide, rounding_mode="floor"),
    "remainder": _remainder,
    "reciprocal": lambda x: 1 / x,
    "pow": _power,
    "rsqrt": partial(_power, exponent=-0.5),
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "xlogy": partial(_times_log, "log"),
    "special_xlog1py": partial(_times_log, "log1p"),
    "frac": lambda x: x - apply("trunc", x),
    "fmax": lambda a, b: where((b > a) | apply("ne", a, a), b, a),
    "fmin": lambda a, b: where((b < a) | apply("ne", a, a), b, a),
    "clamp": _clamp,
    "clamp_min": _clamp,
    "clamp_max": lambda x, max: _clamp(x, max=max),
    "hardtanh": lambda x, min=-1, max=1: _clamp(x, min, max),
    "heaviside": lambda x, at_zero: where(apply("eq", x, 0), at_zero, (x > 0).to(x.dtype)),
    "where": where,
    "masked_fill": lambda x, mask, value: where(mask, value, x),
    "sign": _sign,
    "sgn": _sign,
    "signbit": lambda x: (apply("copysign", 1, x) if x.dtype.is_floating_point else x) < 0,
    "isnan": lambda x: apply("ne", x, x),
    "isinf": _is_infinite,
    "nan_to_num": _nan_to_num,
}
