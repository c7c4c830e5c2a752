"""Handing tensors to Numba kernels, as arrays of rows."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import unexpanded

Array = np.ndarray[Any, Any]
"""Annotates a NumPy array of any shape and type."""


def as_array(tensor: Tensor, dtype: torch.dtype | None = None) -> Array:
    return tensor.detach().to(numba_type(dtype or tensor.dtype)).contiguous().numpy()


def numba_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def readable(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    """The tensor, in this type or its own, with half precision as float32. Broadcast sizes stay 1."""
    if tensor is None or tensor.dtype == (wanted := numba_type(dtype or tensor.dtype)):
        return tensor
    return unexpanded(tensor).to(wanted)


@contextlib.contextmanager
def filling(out: Tensor, dtype: torch.dtype | None = None) -> Iterator[Tensor]:
    """A contiguous tensor, in this type or one that Numba can write, whose contents end up in `out`."""
    dtype = numba_type(dtype or out.dtype)
    buffer = out if out.is_contiguous() and dtype == out.dtype else out.new_empty(out.shape, dtype=dtype)
    yield buffer
    if buffer is not out:
        out.copy_(buffer)


def as_rows(tensor: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Array:
    """Return a tensor as a contiguous array of shape (rows, length), which is a copy only if it must be.

    Args:
        tensor: A CPU tensor with any strides.
        dim: The dimension that the rows run along.
        dtype: The type to convert it to, if not its own. Half precision becomes float32.
    """
    rows = as_array(tensor.movedim(dim, -1), dtype)
    return rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])


def shared_rows(
    tensor: Tensor | None, like: Tensor, dim: int = -1, dtype: torch.dtype | None = None
) -> tuple[Array | None, Array]:
    """Return the rows of a tensor that broadcasts, such as a mask, without expanding them.

    Args:
        tensor: A CPU tensor that has the rank of `like` and broadcasts against it, or None.
        like: The input.
        dim: The dimension that the rows run along.
        dtype: As for `as_rows`.

    Returns:
        rows: The tensor's own rows, or None for None. They have one column if it broadcasts along `dim`.
        numbers: For each row of `like`, which of those rows it uses.
    """
    batch = like.movedim(dim, -1).shape[:-1]
    if tensor is None:
        return None, np.zeros(math.prod(batch), np.int64)
    compact = unexpanded(tensor).movedim(dim, -1)
    return as_rows(compact, dtype=dtype), item_numbers(compact.shape[:-1], batch)


def item_numbers(own: Sequence[int], batch: Sequence[int]) -> Array:
    """For a batch of shape `own` that broadcasts: which of its items each one of the whole batch uses."""
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch).flatten()


def for_each_row(
    value: Tensor | float, like: Tensor, dim: int = -1, dtype: torch.dtype = torch.float64
) -> Array:
    """Return a 1-D array with one value for each row of `like`.

    Args:
        value: A number, or a tensor that broadcasts against `like` and has size 1 along `dim`.
        like: The input.
        dim: The dimension that the rows run along.
        dtype: The array's type.
    """
    tensor = torch.as_tensor(value, dtype=dtype, device="cpu").detach()
    if tensor.ndim:
        tensor = tensor.movedim(dim, -1)[..., 0]
    return np.broadcast_to(tensor.numpy(), like.movedim(dim, -1).shape[:-1]).flatten()


@contextlib.contextmanager
def filling_rows(out: Tensor, dim: int = -1) -> Iterator[Array]:
    """Give a `with` block a contiguous array of shape (rows, length), whose contents end up in `out`.

    Args:
        out: The output to fill. For half precision the array is float32, and is rounded at the block's end.
        dim: The dimension that the rows run along.
    """
    with filling(out.movedim(dim, -1)) as buffer:
        yield buffer.numpy().reshape(math.prod(buffer.shape[:-1]), buffer.shape[-1])
