"""Describes strided, broadcast tensors to a kernel in as few numbers as possible."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

Ints = tuple[int, ...]
Layout = tuple[Ints, Ints]
"""A tensor's shape and strides: all that a launch plan depends on, and hashable."""


_Planner = TypeVar("_Planner", bound=Callable[..., Any])
_INTEGER_OF_SIZE = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


def plan(planner: _Planner) -> _Planner:
    """Decorate a function that works out a launch, so that a repeated call only looks it up.

    Args:
        planner: A function of hashable arguments, such as layouts and flags. Its last 1,024 results are kept.
    """
    return functools.lru_cache(maxsize=1024)(planner)  # type: ignore[return-value]


def next_power_of_two(at_least: int) -> int:
    """The least power of two that is not below `at_least`."""
    return 1 << max(at_least - 1, 0).bit_length()


def cdiv(total: int, size: int) -> int:
    """How many blocks of this `size` cover the `total`, which is their quotient rounded up."""
    return -(-total // size)


def layout_of(tensor: Tensor | None) -> Any:
    """The tensor's `Layout`, or None for None."""
    return None if tensor is None else (tensor.shape, tensor.stride())


def contiguous(shape: Ints) -> Layout:
    """The `Layout` of a contiguous tensor of this shape."""
    return shape, tuple(math.prod(shape[dim + 1 :]) for dim in range(len(shape)))


def span_of(layout: Layout) -> int:
    """How many elements of memory lie from a tensor's first to its last."""
    return 1 + sum((size - 1) * stride for size, stride in zip(*layout, strict=True)) if all(layout[0]) else 0


def broadcast_strides(layout: Layout | None, rank: int) -> Ints:
    if layout is None:
        return (0,) * rank
    return tuple(0 if size == 1 else stride for size, stride in zip(*layout, strict=True))


def merge_dimensions(shape: Sequence[int], *strides: Sequence[int]) -> tuple[Ints, ...]:
    """The shape and each operand's strides, with neighbours fused wherever every operand allows.

    Each dimension that remains beyond the first costs a kernel one division.
    """
    merged: list[Ints] = []
    for size, *steps in zip(shape, *strides, strict=True):
        if size == 1:
            continue
        if merged and all(outer == size * step for outer, step in zip(merged[-1][1:], steps, strict=True)):
            size *= merged.pop()[0]
        merged.append((size, *steps))
    return tuple(zip(*merged or [(1, *[0] * len(strides))], strict=True))


def split_rows(shape: Ints, dim: int, *layouts: Layout | None) -> tuple[Ints, ...]:
    """Describe tensors as rows along `dim`, so that a kernel can read them where they lie.

    The result is a tuple. It starts with `sizes`, those of the other dimensions, with neighbours merged
    wherever every layout allows. Then come the `strides` for each layout: one for each of those sizes, and
    last the stride along `dim`. `tile_offsets` and `offset_of` take them.

    Args:
        shape: The shape that all the tensors broadcast to.
        dim: The dimension that the rows run along.
        *layouts: Each tensor's `Layout`, of the shape's rank. None gets strides of 0.
    """
    dim %= len(shape)
    strides = [broadcast_strides(layout, len(shape)) for layout in layouts]
    sizes, *batch = merge_dimensions(*[(*each[:dim], *each[dim + 1 :]) for each in (shape, *strides)])
    return sizes, *[(*outer, full[dim]) for outer, full in zip(batch, strides, strict=True)]


def without_dim(shape: Sequence[int], dim: int) -> Ints:
    """The shape without `dim`, which is that of one number for each row."""
    # Not `del`, which torch 2.11 cannot compile for a symbolic dim.
    return *shape[:dim], *shape[dim:][1:]


def resized(shape: Sequence[int], dim: int, size: int) -> list[int]:
    """The shape with another `size` along `dim`."""
    sizes = list(shape)
    sizes[dim] = size
    return sizes


def positions_along(x: Tensor, dim: int) -> Tensor:
    """The integers 0, 1, ... along a negative `dim`, ready to broadcast against x."""
    return torch.arange(x.shape[dim], device=x.device).reshape([x.shape[dim]] + [1] * (-dim - 1))


def as_bits(tensor: Tensor) -> Tensor:
    """The same memory as integers, for kernels that move values of any type without looking at them."""
    return tensor.view(_INTEGER_OF_SIZE[tensor.itemsize])
