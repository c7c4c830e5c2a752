"""Exponentials and hyperbolic functions. Each writes e**x as 2**n * (1 + q), with a small q."""

import math

from gradops.recurrence.cpu.elementary.arithmetic import (
    at_least,
    at_most,
    copysign,
    fma,
    in_two_parts,
    polynomial,
    two_to,
)
from gradops.recurrence.cpu.elementary.values import Value, where

LN2, LN2_RESIDUE = 0.6931471805599453, 2.3190468138462996e-17


def _nearest(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to x * factor, as a float and as a word. A large addend rounds off the fraction."""
    large = x.like(1.5 * 2**x.format.fraction_bits)
    total = fma(x, factor, large)
    return total - large, total.bits() - large.bits()


def _small_expm1(r: Value) -> Value:
    series = [1 / math.factorial(k + 2) for k in range(16)]
    return fma(r * r, polynomial(r, series, -0.347, 0.347, r.by_type(4, 10)), r)


def _reduced(x: Value) -> tuple[Value, Value]:
    """n and q, by Cody and Waite's reduction."""
    (whole, n), (head, tail) = _nearest(x, 1 / LN2), in_two_parts(x, LN2, LN2_RESIDUE)
    return n, _small_expm1(fma(whole, -tail, fma(whole, -head, x)))


def _clamped(x: Value, unit: float) -> Value:
    """Far enough out to overflow and to underflow, and near enough for `_scaled`."""
    limit = 1.5 * x.format.bias * unit
    return at_least(at_most(x, limit), -limit)


def _scaled(n: Value, q: Value) -> Value:
    """In two steps, since 2**n may be out of range."""
    half = n >> 1  # `two_to` shifts out the top bit, so a negative n needs no care
    first = two_to(half)
    return fma(q, first, first) * two_to(n - half)


def exp(x: Value) -> Value:
    return _scaled(*_reduced(_clamped(x, LN2)))


def exp2_of_sum(head: Value, tail: Value) -> Value:
    """The tail is about the head's rounding error. It may be anything where the head is out of range."""
    clamped = _clamped(head, 1)
    whole, n = _nearest(clamped, 1)
    return _scaled(n, _small_expm1(fma(clamped - whole, LN2, where(clamped == head, tail * LN2, 0))))


def exp2(x: Value) -> Value:
    return exp2_of_sum(x, x.like(0))


def expm1(x: Value) -> Value:
    n, q = _reduced(at_least(at_most(x, (x.format.bias + 1.25) * LN2), -40))
    half = two_to(n - 1)  # 2**n overflows before the result does
    return where(abs(x) < 2**-60, x, 2 * fma(half, q, half - 0.5))


def _half_exp(size: Value) -> Value:
    n, q = _reduced(_clamped(size, LN2))
    return _scaled(n - 1, q)


def sinh(x: Value) -> Value:
    size, square = abs(x), x * x
    series = [1 / math.factorial(2 * k + 3) for k in range(12)]
    small = fma(size * square, polynomial(square, series, 0, 1, x.by_type(2, 6)), size)
    half = _half_exp(size)
    return copysign(where(size < 1, small, half - 0.25 / half), x)


def cosh(x: Value) -> Value:
    half = _half_exp(abs(x))
    return half + 0.25 / half


def tanh(x: Value) -> Value:
    n, q = _reduced(2 * at_most(abs(x), 20))
    scale = two_to(n)
    grown = fma(scale, q, scale - 1)
    return copysign(grown / (grown + 2), x)
