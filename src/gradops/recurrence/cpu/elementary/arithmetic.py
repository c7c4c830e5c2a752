"""The steps that the functions share."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gradops.recurrence.cpu.elementary.values import Value, where


def fma(x: Value, factor: Any, addend: Any) -> Value:
    """Rounds once on every CPU, which the reductions rely on."""
    return x.call("fma", factor, addend)


def sqrt(x: Value) -> Value:
    return x.call("sqrt")


def copysign(size: Value, sign: Value) -> Value:
    return size.call("copysign", sign)


def has_sign_bit(x: Value) -> Value:
    return copysign(x.like(1), x) < 0


def at_most(x: Value, limit: float) -> Value:
    """NaN stays NaN, here and in `at_least`."""
    return where(x > limit, limit, x)


def at_least(x: Value, limit: float) -> Value:
    return where(x < limit, limit, x)


def two_to(n: Value) -> Value:
    """For a word that is in the range of normal exponents."""
    return ((n + n.format.bias) << n.format.fraction_bits).from_bits()


def in_two_parts(x: Value, constant: float, residue: float) -> tuple[float, float]:
    """`constant + residue`, as the nearest number of x's type and the rest."""
    head = x.by_type(float(np.float32(constant)), constant)
    return head, constant - head + residue


def polynomial(x: Value, series: Sequence[float], low: float, high: float, degree: int) -> Value:
    """A power series on [low, high], cut to a degree by Lanczos's economisation, which is nearly minimax."""
    terms, middle, reach = np.array(series), (low + high) / 2, (high - low) / 2
    # The interval's Chebyshev polynomials, each scaled to lead with 1.
    chebyshev = np.eye(len(terms))
    chebyshev[1, 0] = -middle
    for k in range(2, len(terms)):
        last, weight = chebyshev[k - 1], reach * reach / (2 if k == 2 else 4)
        chebyshev[k] = np.roll(last, 1) - middle * last - weight * chebyshev[k - 2]
    for k in range(len(terms) - 1, degree, -1):
        terms -= terms[k] * chebyshev[k]
    total = x.like(float(terms[degree]))
    for term in reversed(terms[:degree].tolist()):
        total = fma(total, x, term)
    return total
