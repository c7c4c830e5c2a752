"""Checks and conversions of the values to count, and of their range."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import INTEGERS, as_float, as_number, as_tensor, on_device_of, widest_float
from gradops._core.dispatch import holds_values
from gradops._core.late_numbers import Real, is_late, number_check
from gradops._core.private.torch import assert_on_device

# Most losses take (scores, labels).
_SPLIT_BY_LABELS = "If 1 labels a matching pair, pass `scores[labels == 1]` and then `scores[labels == 0]`"


def as_range(low: Any, high: Any) -> tuple[Real, Real]:
    low, high = as_number("low", low), as_number("high", high)
    return low, _check_range(high, low)


@number_check("Tensor high, Tensor low")
def _check_range(high: float, low: float) -> None:
    if not 1e-300 < high - low < math.inf:
        raise ValueError(f"high must be above low, by a finite amount, got low={low} and high={high}")


def as_ends(low: Any, high: Any) -> tuple[Real, Real]:
    """A range in which None leaves an end open, as an infinity."""
    if low is not None and high is not None:
        return as_range(low, high)
    return (
        -math.inf if low is None else as_number("low", low),
        math.inf if high is None else as_number("high", high),
    )


def needs_widening(x: Tensor, low: Real, high: Real) -> bool:
    """Whether x is of integers that the default float type would round, somewhere from `low` to `high`."""
    if x.dtype not in INTEGERS:
        return False
    first_gap = 2 / torch.finfo(torch.get_default_dtype()).eps
    may_reach = is_late(low) or is_late(high) or low <= -first_gap or high >= first_gap
    return torch.iinfo(x.dtype).max >= first_gap and bool(may_reach)


def as_similarities(sides: dict[str, Any], low: Real, high: Real) -> tuple[Tensor, Tensor, torch.dtype]:
    """The two sides, given by name, on one device and in one type. Then the type that they promote to."""
    (first_name, first), (second_name, second) = sides.items()
    first = as_tensor(first_name, first)
    second = on_device_of(first, second_name, as_tensor(second_name, second))
    dtype = torch.promote_types(_float_type(first_name, first), _float_type(second_name, second))
    if first.dtype == second.dtype == dtype:
        return first, second, dtype
    _refuse_integer_labels(first_name, first, second)
    _refuse_integer_labels(second_name, second, first)
    is_wide = needs_widening(first, low, high) or needs_widening(second, low, high)
    common = widest_float(first.device) if is_wide else dtype
    return first.to(common), second.to(common), dtype


def _float_type(name: str, x: Tensor) -> torch.dtype:
    if x.dtype == torch.bool:
        raise TypeError(f"{name} must hold similarities, not labels, got torch.bool. {_SPLIT_BY_LABELS}")
    return torch.get_default_dtype() if x.dtype in INTEGERS else as_float(name, x).dtype


def _refuse_integer_labels(name: str, side: Tensor, other: Tensor) -> None:
    if side.dtype not in INTEGERS or not other.is_floating_point() or not holds_values(side):
        return
    if not 1 < side.numel() == other.numel():
        return
    problem = f"{name} must hold similarities, not labels, got an integer 0 or 1 for each score"
    holds_others = (side.long() >> 1).any()
    if side.is_cuda:
        assert_on_device(holds_others, problem)
    elif side.is_cpu and not holds_others:
        raise ValueError(f"{problem}. {_SPLIT_BY_LABELS}. If they are similarities, pass `{name}.float()`")
