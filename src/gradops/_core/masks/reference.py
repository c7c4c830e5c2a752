"""Which values a mask or flags may hold, in plain PyTorch.

With no `rate` the values are a mask. Else they are flags, and `rate` names the argument for probabilities.
"""

import torch
from torch import Tensor

from gradops._core.hints import MASK_OF_INTEGERS
from gradops._core.private.torch import assert_on_device

# Short, since every failing thread prints one.
MASK_ASSERTION = "gradops: an integer mask must hold only 0 and 1, not lengths, ids or an additive mask"
FLAGS_ASSERTION = "gradops: flags must be whole numbers >= 0; probabilities go in gamma, lam or discount"


def to_bool(values: Tensor, name: str, rate: str | None) -> Tensor:
    check(values, name, rate)
    return values != 0


def check(values: Tensor, name: str, rate: str | None) -> None:
    """Raises ValueError for an invalid value, or on a GPU asserts without waiting."""
    if values.dtype == torch.bool or (rate and not values.dtype.is_signed):
        return
    valid = _are_flags(values) if rate else _are_mask(values)
    if values.is_cuda:
        assert_on_device(valid.all(), FLAGS_ASSERTION if rate else MASK_ASSERTION)
    elif not valid.all():
        first = values.flatten()[int(valid.flatten().byte().argmin())].item()
        raise ValueError(_refusal(name, rate, f"{first:.7g}" if isinstance(first, float) else str(first)))


def _are_mask(values: Tensor) -> Tensor:
    valid = (values == 0) | (values == 1)
    return valid | (values == 255) if values.dtype == torch.uint8 else valid


def _are_flags(values: Tensor) -> Tensor:
    return (values >= 0) & (values.frac() == 0) if values.is_floating_point() else values >= 0


def _refusal(name: str, rate: str | None, found: str) -> str:
    if rate is None:
        return f"{name} must hold only 0 and 1, got {found}. {MASK_OF_INTEGERS.format(name=name)}"
    return (
        f"{name} must hold whole numbers >= 0, got {found}. If these are probabilities or discounts, "
        f"work them into a tensor `{rate}`. Otherwise pass bool flags that are True where a sequence is cut"
    )
