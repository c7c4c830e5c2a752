"""Batched indexing by whole slices."""

import math
import numbers
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    ARRAYS,
    FLOATS,
    INTEGERS,
    MOST_DIMENSIONS,
    as_int,
    as_integers,
    as_real,
    as_scalar,
    as_tensor,
    from_end,
    from_host,
)
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import is_late, number_check
from gradops.ops.gather.operator import take
from gradops.ops.gather.segments.container import Segments, as_sources
from gradops.ops.gather.segments.operator import at_entries
from gradops.ops.gather.sharding import gathered_dims, index_dims, table_dims

_PART_TYPES = {
    torch.complex32: torch.float16,
    torch.complex64: torch.float32,
    torch.complex128: torch.float64,
}


@shardable(x=table_dims, index=index_dims, out=gathered_dims)
def gather(
    x: Tensor,
    index: Any,
    *,
    dim: int | None = None,
    batch_dims: int = 0,
    fill_value: complex | Tensor | None = None,
) -> Tensor:
    """Takes whole slices of `x` by an index, with optional batch dimensions.

    It is like `numpy.take`, and unlike `torch.gather`: `gather(table, ids)` is an embedding lookup. In
    general, `out[p..., m..., z..., s...] = x[p..., m..., index[p..., z...], s...]`. Here `p` are the batch
    dimensions, `m` the others before `dim`, and `s` those after it.

    The backward pass sums the gradients of repeated indices in at least float32, and gives the same bits on
    every run.

    Args:
        x: A tensor of any type, with at least one dimension.
        index: An integer tensor, an int or a nested list. Its values are from 0 to n - 1, where n is the size
            of `dim`. Negative ones do not wrap around. A `Segments` stands for its ids, and saves the
            backward pass a sort.
        dim: The dimension of `x` to index. It must come after the batch dimensions, and by default is the
            first that does.
        batch_dims: How many leading dimensions of `x` and `index` are paired up. Their sizes must be equal. A
            negative number is added to `index.ndim`.
        fill_value: What an index out of range yields, with no gradient. Use it for padding with -1. Without
            it, such an index raises `IndexError` on the CPU and a device-side assertion on the GPU.

    Returns:
        A contiguous tensor of the type of `x`. Its shape is that of `x`, with `dim` replaced by the
            dimensions of `index` that follow the batch.

    Examples:
        >>> gradops.gather(torch.tensor([[1, 2], [3, 4]]), [1, -1], fill_value=0)
        tensor([[3, 4],
                [0, 0]])
    """
    segments = index if isinstance(index, Segments) else None
    x, index = as_tensor("x", x), as_integers("index", index) if segments is None else segments.ids
    batch = as_int("batch_dims", batch_dims)
    if batch and not -index.ndim <= batch <= index.ndim:
        raise ValueError(f"batch_dims must be in [{-index.ndim}, {index.ndim}] for this index, got {batch}")
    batch += index.ndim if batch < 0 else 0
    rank = x.ndim
    if rank > MOST_DIMENSIONS or rank - 1 + index.ndim - batch > MOST_DIMENSIONS:
        raise ValueError(
            f"x and the result must have at most {MOST_DIMENSIONS} dimensions, "
            f"got {rank} in x and {index.ndim} in index"
        )
    if batch >= rank:
        raise ValueError(f"x needs a dimension to index after {batch} batch ones, got shape {tuple(x.shape)}")
    if batch and x.shape[:batch] != index.shape[:batch]:
        raise ValueError(
            f"x and index must share their first {batch} sizes, "
            f"got shapes {tuple(x.shape)} and {tuple(index.shape)}"
        )
    axis = batch if dim is None else from_end(dim, x) + rank
    if axis < batch:
        raise ValueError(f"dim must come after the {batch} batch dimensions, got {dim}")
    middle, trailing = axis - batch, rank - axis - 1
    fill = None if fill_value is None else _as_fill(fill_value, x.dtype)
    if segments is not None and not batch and x.dtype in FLOATS and fill is None:
        return at_entries(*as_sources(x, segments, axis), trailing)
    return (_take_complex if x.is_complex() else take)(
        x, from_host(x, "index", index), middle, trailing, fill
    )


def select(x: Tensor, index: Any, *, fill_value: complex | Tensor | None = None) -> Tensor:
    """Takes one slice of `x` for each item of a batch.

    That is, `out[p..., s...] = x[p..., index[p...], s...]`. It is `gather` with `batch_dims=index.ndim`.

    Args:
        x: A tensor of any type. Its shape starts with that of `index`, and the next dimension is indexed.
        index: An integer tensor, an int or a nested list. Its values are from 0 to n - 1, where n is the size
            of the indexed dimension. Negative ones do not wrap around.
        fill_value: What an index out of range yields, with no gradient. Use it for padding with -1. Without
            it, such an index raises `IndexError` on the CPU and a device-side assertion on the GPU.

    Returns:
        A contiguous tensor of the type of `x`. Its shape is that of `x` without the indexed dimension.

    Examples:
        >>> gradops.select(torch.tensor([[1, 2], [3, 4]]), [1, 0])
        tensor([2, 3])
    """
    index = as_integers("index", index)
    return gather(x, index, batch_dims=index.ndim, fill_value=fill_value)


def _take_complex(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Any) -> Tensor:
    if x.dtype != torch.complex128:
        return take(x.resolve_conj(), index, middle, trailing, fill)
    # The kernels move values as integers, and none is this wide.
    real, imag = (None, None) if fill is None else (fill.real, fill.imag)
    return torch.complex(
        take(x.real, index, middle, trailing, real), take(x.imag, index, middle, trailing, imag)
    )


def _as_fill(value: Any, dtype: torch.dtype) -> Any:
    if type(value) not in (int, float) and isinstance(value, ARRAYS):
        value = as_scalar("fill_value", value, "a number")
    return _check_fill(value, dtype).to(dtype) if is_late(value) else _checked_fill(value, dtype)


@number_check("Tensor value, ScalarType dtype")
def _check_fill(value: complex, dtype: torch.dtype) -> None:
    _checked_fill(value, dtype)


def _checked_fill(value: Any, dtype: torch.dtype) -> Any:
    if dtype.is_complex:
        parts = (value.real, value.imag) if isinstance(value, (complex, numbers.Complex)) else (value, 0)
        return complex(*[_checked_fill(part, _PART_TYPES[dtype]) for part in parts])
    number = float(as_real("fill_value", value, f"a real number for {dtype}"))
    if dtype.is_floating_point:
        fits = not torch.finfo(dtype).max < abs(number) < math.inf
    elif dtype in INTEGERS or dtype == torch.bool:
        least, most = (0, 1) if dtype == torch.bool else (torch.iinfo(dtype).min, torch.iinfo(dtype).max)
        fits = least <= value <= most and value == int(value)
    else:
        raise TypeError(f"x must hold numbers or bools to take a fill_value, got {dtype}")
    if not fits:
        raise ValueError(f"fill_value must be a value of {dtype}, got {value}")
    return number if dtype.is_floating_point else int(value)
