"""The parts of a float32 exp or log for Numba. The library's own do not vectorise."""

from typing import Any

import numpy as np

from gradops.kit.cpu import inlined

# Adding this rounds a float32 to an integer, which then lies in the low bits.
ROUNDER = np.float32(1.5 * 2**23)


@inlined
def two_to_the(rounded: Any) -> Any:
    """2^n, from n + ROUNDER."""
    return np.int32((np.float32(rounded).view(np.int32) + 127) << 23).view(np.float32)


@inlined
def polynomial(coefficients: Any, x: Any) -> Any:
    """The highest power's coefficient comes first."""
    total = np.float32(0)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
