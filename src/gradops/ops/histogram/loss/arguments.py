"""Checks and conversions of the two sets of similarities."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import INTEGERS, as_float, as_tensor, on_device_of, widest_float
from gradops._core.dispatch import holds_values
from gradops._core.private.torch import assert_on_device
from gradops.ops.histogram.arguments import Range

# Most losses take (scores, labels).
_SPLIT_BY_LABELS = "If 1 labels a matching pair, pass `scores[labels == 1]` and then `scores[labels == 0]`"


def as_similarities(sides: dict[str, Any], span: Range) -> tuple[Tensor, Tensor, torch.dtype]:
    """The two sides, given by name, on one device and in one type. Then the type that they promote to."""
    (first_name, first), (second_name, second) = sides.items()
    first = as_tensor(first_name, first)
    second = on_device_of(first, second_name, as_tensor(second_name, second))
    dtype = torch.promote_types(_float_type(first_name, first), _float_type(second_name, second))
    if first.dtype == second.dtype == dtype:
        return first, second, dtype
    _refuse_integer_labels(first_name, first, second)
    _refuse_integer_labels(second_name, second, first)
    is_wide = span.would_round(first) or span.would_round(second)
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
