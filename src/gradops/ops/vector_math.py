"""A float32 exp and log for Numba, and the parts that others use. The library's own do not vectorise."""

import math
from typing import Any

import numpy as np

from gradops.kit.cpu import inlined

# Adding this rounds a float32 to an integer, which then lies in the low bits.
ROUNDER = np.float32(1.5 * 2**23)
_LOG2_E = np.float32(math.log2(math.e))
# ln 2 in two parts, the first so short that its multiples are exact (Cody and Waite).
_LN2_HIGH = np.float32(355 / 512)
_LN2_LOW = np.float32(math.log(2) - 355 / 512)
_TAYLOR = tuple(np.float32(1 / math.factorial(power)) for power in range(7, -1, -1))
_SMALLEST_EXPONENT = np.float32(-87.3)  # below it the result is subnormal
_BITS_OF_ROOT_HALF = np.float32(math.sqrt(0.5)).view(np.int32)
# 2 atanh(s) is s times this polynomial of s².
_ATANH = tuple(np.float32(2 / power) for power in range(9, 0, -2))


@inlined
def two_to_the(rounded: Any) -> Any:
    """2^n, from n + ROUNDER."""
    return np.int32((np.float32(rounded).view(np.int32) + 127) << 23).view(np.float32)


@inlined
def polynomial(coefficients: Any, x: Any) -> Any:
    """The highest power's coefficient comes first."""
    total = np.float32(coefficients[0])
    for coefficient in coefficients[1:]:
        total = total * x + coefficient
    return total


@inlined
def exp(value: Any) -> Any:
    """For values up to 0. In float32 it is 2^n times a polynomial."""
    if not isinstance(value, np.float32):
        return math.exp(value)
    rounded = np.float32(value * _LOG2_E + ROUNDER)
    whole = rounded - ROUNDER
    rest = value - whole * _LN2_HIGH - whole * _LN2_LOW
    result = polynomial(_TAYLOR, rest) * two_to_the(rounded)
    return np.float32(0) if value < _SMALLEST_EXPONENT else result


@inlined
def log(value: Any) -> Any:
    """For positive values up to 2^100. In float32 it is that of 2^n times a number near 1."""
    if not isinstance(value, np.float32):
        return math.log(value)
    normal = value * np.float32(2**24)
    bits = np.float32(normal).view(np.int32)
    whole = np.int32(bits - _BITS_OF_ROOT_HALF) >> 23
    near_one = np.int32(bits - (whole << 23)).view(np.float32)
    s = (near_one - np.float32(1)) / (near_one + np.float32(1))
    result = np.float32(whole - 24) * np.float32(math.log(2)) + s * polynomial(_ATANH, s * s)
    return result if value == value else value


@inlined
def log1p(value: Any) -> Any:
    """For values above -1. It makes up for what adding 1 rounds away."""
    one = type(value)(1)
    total = one + value
    return log(total) + (value - (total - one)) / total
