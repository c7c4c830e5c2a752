"""Masks and flags as bool. The pass that converts them also refuses values that must mean something else."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import INTEGERS, as_marks, broadcasting, on_device_of, unexpanded
from gradops._core.definition import Definition
from gradops._core.dispatch import Runner
from gradops._core.distributed.sharding import is_dtensor, on_shards
from gradops._core.hints import MASK_OF_FLOATS, MASK_OF_LENGTHS, wrong_rank
from gradops._core.masks import reference
from gradops._core.signature import Signature

# No `kit.Operator`, since that converts its masks here.
_definition = Definition(Signature(reference.to_bool, raw=True), namespace="gradops", batched=True)
_definition.set_output(lambda values, name, rate: torch.empty_like(values, dtype=torch.bool))
_definition.set_kernel("numba", "gradops._core.masks.cpu:to_bool")
_definition.set_kernel("triton", "gradops._core.masks.gpu:to_bool")
_definition.onnx = lambda values, name, rate: values != 0
to_bool = Runner(_definition)


def as_mask(x: Tensor, mask: Any, dim: int | None) -> Tensor | None:
    """Return a mask as a bool tensor of x's rank with each size equal or 1, and None for None.

    Args:
        x: The input.
        mask: Bools, or the integers 0 and 1, as a tensor, a NumPy array or a list. It is 0-d, or has x's rank
            with each size equal or 1, or is 1-D along `dim`.
        dim: The dimension that a 1-D mask runs along, from `from_end`, or None if there is no such dimension.
    """
    if mask is None:
        return None
    mask = shaped_mask(x, mask, dim)
    return mask if mask.dtype == torch.bool else to_bool(mask, "mask", None)


def shaped_mask(x: Tensor, mask: Any, dim: int | None) -> Tensor:
    """As `as_mask`, but integers are left for a kernel to read and check."""
    mask = as_marks(x, "mask", mask)
    if mask.dtype != torch.bool:
        _require_integers("mask", mask)
    elif mask.shape == x.shape:
        return on_device_of(x, "mask", mask)
    if dim is not None and mask.ndim == 1 and mask.shape[0] == x.shape[dim]:
        mask = mask.reshape([1] * (x.ndim + dim) + [mask.shape[0]] + [1] * (-dim - 1))
    if mask.dtype == torch.bool:
        return broadcasting(x, "mask", mask, dim=dim)
    if 0 < mask.ndim < x.ndim:
        raise ValueError(f"{wrong_rank('mask', mask.shape, x.shape, dim)}. {MASK_OF_LENGTHS}")
    return unexpanded(broadcasting(x, "mask", mask))


def mask_as_bool(name: str, mask: Tensor) -> Tensor:
    """A mask as a bool one of the same shape."""
    if mask.dtype == torch.bool:
        return mask
    _require_integers(name, mask)
    if is_dtensor(mask):
        dims = range(mask.ndim)
        return on_shards(mask_as_bool, {"name": name, "mask": mask}, {"mask": dims}, dims)
    return to_bool(mask, name, None)


def flags_as_bool(name: str, flags: Tensor, rate: str) -> Tensor:
    """Flags of any type as bool, with size 1 where they are only expanded.

    `rate` names the argument that takes what are probabilities rather than flags.
    """
    if flags.dtype == torch.bool:
        return flags
    require_numbers(name, flags)
    flags = unexpanded(flags.detach())
    if flags.is_complex():
        flags = torch.where(flags.imag == 0, flags.real, math.nan)
    elif flags.is_floating_point() and flags.itemsize == 1:  # which neither Numba nor every GPU has
        flags = flags.float()
    return to_bool(flags, name, rate)


def require_numbers(name: str, flags: Tensor) -> None:
    if not (flags.dtype in INTEGERS or flags.is_floating_point() or flags.is_complex()):
        raise TypeError(f"{name} must hold numbers or bools, got {flags.dtype}")


def _require_integers(name: str, mask: Tensor) -> None:
    if mask.dtype not in INTEGERS:
        hint = f". {MASK_OF_FLOATS.format(name=name)}" if mask.is_floating_point() else ""
        raise TypeError(f"{name} must be bool or integer, got {mask.dtype}{hint}")
