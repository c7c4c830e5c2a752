"""Logarithms and what is made of them. Each writes x as 2**n * (1 + f), with 1 + f in [√½, √2)."""

import math

from gradops.recurrence.cpu.elementary.arithmetic import (
    copysign,
    fma,
    has_sign_bit,
    in_two_parts,
    polynomial,
    sqrt,
    two_to,
)
from gradops.recurrence.cpu.elementary.exponential import LN2, exp2_of_sum
from gradops.recurrence.cpu.elementary.values import Value, where

LOG2_E, LOG2_E_RESIDUE = 1.4426950408889634, 2.0355273740931033e-17
LOG10_E, LOG10_2 = 0.4342944819032518, 0.3010299956639812
# Beyond this, adding 1 changes nothing in either type, and a square is still finite.
LARGE = 2.0**60


def _exponent(normal: Value) -> Value:
    to_next_binade = normal.like(1).bits() - normal.like(math.sqrt(0.5)).bits()
    return ((normal.bits() + to_next_binade) >> normal.format.fraction_bits) - normal.format.bias


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and f, both exact."""
    shift, is_subnormal = x.format.fraction_bits, x < 2.0 ** (1 - x.format.bias)
    normal = where(is_subnormal, x * 2**shift, x)
    n = _exponent(normal)
    return where(is_subnormal, n - shift, n).to_float(), (normal.bits() - (n << shift)).from_bits() - 1


def _excess(s: Value) -> Value:
    """With s = f / (2 + f), log(1 + f) is 2 atanh(s), which is s * (2 + this)."""
    square = s * s
    return square * polynomial(square, [2 / (2 * k + 3) for k in range(16)], 0, 0.0295, s.by_type(2, 6))


def _small_log1p(f: Value) -> Value:
    s = f / (2 + f)
    return fma(s, _excess(s) - f, f)  # 2s is f - sf, and f has no rounding error


def _with_limits(x: Value, logarithm: Value) -> Value:
    return where(x > 0, where(x < math.inf, logarithm, x), where(x == 0, x.like(-math.inf), math.nan))


def log(x: Value) -> Value:
    n, f = _reduced(x)
    return _with_limits(x, fma(n, LN2, _small_log1p(f)))


def log2(x: Value) -> Value:
    n, f = _reduced(x)
    return _with_limits(x, fma(_small_log1p(f), LOG2_E, n))


def log10(x: Value) -> Value:
    n, f = _reduced(x)
    return _with_limits(x, fma(n, LOG10_2, _small_log1p(f) * LOG10_E))


def log1p(x: Value) -> Value:
    n = _exponent(1 + x)
    scale = two_to(2 - n)  # 2**-n itself may be subnormal
    f = fma(x, scale, scale - 4) * 0.25  # from x, since 1 + x has lost bits
    return _with_limits(1 + x, copysign(fma(n.to_float(), LN2, _small_log1p(f)), x))


def _log_of_sum(x: Value, sum_less_one: Value) -> Value:
    """Of x and a root that tends to x, whose square may have overflowed."""
    logarithm = log1p(where(x > LARGE, x, sum_less_one))
    return where(x > LARGE, logarithm + LN2, logarithm)


def asinh(x: Value) -> Value:
    size = abs(x)
    return copysign(_log_of_sum(size, fma(size, size / (1 + sqrt(fma(x, x, 1))), size)), x)


def acosh(x: Value) -> Value:
    return where(x < 1, math.nan, _log_of_sum(x, x - 1 + sqrt(fma(x, x, -1))))


def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(0.5 * log1p(2 * size / (1 - size)), x)


def _exact_sum(larger: Value, smaller: Value) -> tuple[Value, Value]:
    """The sum and its rounding error, after Dekker."""
    total = larger + smaller
    return total, smaller - (total - larger)


def _log2_in_two_parts(x: Value) -> tuple[Value, Value]:
    """A power's error is its logarithm's times the exponent, so this carries some more bits."""
    n, f = _reduced(x)
    divisor, lost = _exact_sum(f.like(2), f)
    s = f / divisor
    s_tail = fma(-s, lost, fma(-s, divisor, f)) / divisor
    rest = fma(s, 0.5 * _excess(s), fma(s_tail, s * s, s_tail))  # atanh(s + s_tail) - s
    factor, factor_tail = in_two_parts(x, 2 * LOG2_E, 2 * LOG2_E_RESIDUE)
    product = s * factor
    head, lost = _exact_sum(n, product)
    return _exact_sum(head, fma(rest, factor, fma(s, factor_tail, fma(s, factor, -product)) + lost))


def _is_whole(x: Value) -> Value:
    return x.call("trunc") == x


def power(x: Value, y: Value) -> Value:
    head, tail = _log2_in_two_parts(abs(x))
    product = y * _with_limits(abs(x), head)
    size = exp2_of_sum(product, fma(y, tail, fma(y, head, -product)))
    signed = where(has_sign_bit(x) & _is_whole(y) & ~_is_whole(0.5 * y), -size, size)
    is_complex = (x < 0) & (x > -math.inf) & ~_is_whole(y)
    is_one = (x == 1) | (y == 0) | ((x == -1) & (abs(y) == math.inf))
    return where(is_one, 1, where(is_complex, math.nan, signed))
