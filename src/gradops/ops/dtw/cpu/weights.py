"""Reading the weights of a cell's three steps from the two numbers that `totals.relax` packs them into."""

import math
from typing import Any

from gradops._core.arrays import Array
from gradops._core.cpu import inlined
from gradops.ops.vector_math import log


@inlined
def best_of(weights: Array, cell: int) -> tuple[bool, bool]:
    """Whether the step from above is the best, and whether that from the left is."""
    return math.copysign(1, weights[0, cell]) < 0, math.copysign(1, weights[1, cell]) < 0


@inlined
def placed(first: Any, second: Any, largest: Any, weights: Array, cell: int) -> tuple[Any, Any, Any]:
    """From above, from the left and from between."""
    up_is_best, left_is_best = best_of(weights, cell)
    between = first if up_is_best else second if left_is_best else largest
    return largest if up_is_best else first, largest if left_is_best else second, between


@inlined
def unpacked(weights: Array, cell: int) -> tuple[Any, Any, Any]:
    first, second = abs(weights[0, cell]), abs(weights[1, cell])
    return placed(first, second, weights.dtype.type(1) - first - second, weights, cell)


@inlined
def log_weight(weight: Any) -> Any:
    """0 for a step that is never taken."""
    return log(weight) if weight > 0 else weight
