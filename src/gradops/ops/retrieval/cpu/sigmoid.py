"""The logistic function, in a form that vectorises."""

import math
from typing import Any

import numpy as np

from gradops.kit.cpu import inlined
from gradops.ops.vector_math import ROUNDER, polynomial, two_to_the

_LOG2_E = np.float32(math.log2(math.e))
_TAYLOR = tuple(np.float32(math.log(2) ** power / math.factorial(power)) for power in range(6, -1, -1))
# Smaller tails count as 0, which keeps their products clear of the slow subnormal numbers.
_LEAST_EXPONENT = np.float32(-90)


@inlined
def tail_and_bulk(x: Any) -> tuple[Any, Any]:
    """sigmoid(-|x|) and sigmoid(|x|), each with all its digits."""
    one, ratio = type(x)(1), _decayed(abs(x))
    bulk = one / (one + ratio)
    return ratio * bulk, bulk


@inlined
def _decayed(distance: Any) -> Any:
    if not isinstance(distance, np.float32):
        return math.exp(-distance)
    exponent = -distance * _LOG2_E
    bounded = _LEAST_EXPONENT if exponent < _LEAST_EXPONENT else exponent
    rounded = np.float32(bounded + ROUNDER)
    power = polynomial(_TAYLOR, bounded - (rounded - ROUNDER)) * two_to_the(rounded)
    return np.float32(0) if exponent < _LEAST_EXPONENT else power
