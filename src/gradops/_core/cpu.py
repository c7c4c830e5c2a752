"""Running Numba kernels on torch's threads, and handing them tensors as rows."""

import contextlib
import math
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import unexpanded
from gradops._core.guards import require_filling, require_no_result
from gradops._core.private.numba import compile_cached

Array = np.ndarray[Any, Any]

# Below this many elements, waking threads costs more than it saves.
PARALLEL_WORK = 1 << 15
# The checker sets this, so that a stray index in a kernel from `on_arrays` raises instead of crashing.
CHECK_BOUNDS = False

# Numba's fallback threading layer aborts if two threads enter it, so one caller at a time gets the pool.
_pool = threading.Lock()
# A forked child dies in a parallel region once its parent has run one: there the pool is never free.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _pool.acquire(blocking=False))


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function for kernels to call. Python cannot: the wrappers for that are slow to compile."""
    return numba.njit(
        function, error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options
    )


def inlined(function: Callable[..., Any]) -> Any:
    """A helper for the body of a hot loop. It cannot allocate, so it need not count references to arrays."""
    return helper(function, fastmath={"contract"}, forceinline=True, _nrt=False)


def summing(function: Callable[..., Any]) -> Any:
    """A helper whose arithmetic may be regrouped, so that sums vectorise. NaN and infinity still count."""
    return helper(function, fastmath={"reassoc"}, _nrt=False)


@inlined
def signed(task: int) -> int:
    """A parallel `prange` counts unsigned. Mixed sums would be floats, and helpers would compile twice."""
    return int(np.int64(task))


class Kernel:
    """Decorates a function with a `prange` loop, whose result must not depend on the thread count.

    Call it with arrays and numbers, and with the number of elements as `work`: small calls use one thread.
    """

    def __init__(self, function: Callable[..., None], _input_count: int = 0) -> None:
        self.__name__, self._role = function.__name__, f"the kernel {function.__name__}"
        require_filling(self._role, function, _input_count)
        self._serial = compile_cached(function, "serial")
        has_prange = "prange" in function.__code__.co_names
        self._parallel = compile_cached(function, "parallel", parallel=True) if has_prange else self._serial

    def __call__(self, *args: Any, work: int) -> None:
        threads = torch.get_num_threads()
        if threads == 1 or work < PARALLEL_WORK or not _pool.acquire(blocking=False):
            require_no_result(self._role, self._serial(*args))
            return
        try:
            outer = numba.get_num_threads()
            numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
            try:
                require_no_result(self._role, self._parallel(*args))
            except SystemError as error:  # how Numba reports an error in a parallel loop
                raise error.__cause__ or error from None
            finally:
                numba.set_num_threads(outer)
        finally:
            _pool.release()
            # Starting Numba's OpenMP layer overwrites the count that it shares with torch.
            if torch.get_num_threads() != threads:
                torch.set_num_threads(threads)


@contextlib.contextmanager
def finishing(tasks: int, purpose: str) -> Iterator[Array]:
    """A flag for each task of a kernel that allocates, to set as it ends.

    Numba loses an error in any thread but the caller's, which would leave that task's output unwritten.
    """
    finished = np.zeros(tasks, bool)
    yield finished
    if np.count_nonzero(finished) < tasks:
        raise MemoryError(f"found no room for {purpose}")


def on_arrays(function: Callable[..., None], input_count: int) -> Callable[..., None]:
    """From a function on arrays, an operator's kernel: it takes the arguments, then the outputs to fill."""
    function = getattr(function, "py_func", function)  # in case it was handed to Numba already
    kernel, with_bounds = Kernel(function, input_count), compile_cached(function, "bounded", boundscheck=True)

    def launch(*args: Any) -> None:
        arrays = [_as_array(arg) if isinstance(arg, Tensor) else arg for arg in args]
        if CHECK_BOUNDS:
            require_no_result(kernel._role, with_bounds(*arrays))
        else:
            kernel(*arrays, work=max(arg.numel() for arg in args if isinstance(arg, Tensor)))
        for out, array in zip(args[input_count:], arrays[input_count:], strict=True):
            if out is not None and not (out.is_contiguous() and out.dtype == _numba_type(out.dtype)):
                out.copy_(torch.from_numpy(array))

    return launch


def _as_array(tensor: Tensor, dtype: torch.dtype | None = None) -> Array:
    return tensor.detach().to(_numba_type(dtype or tensor.dtype)).contiguous().numpy()


def _numba_type(dtype: torch.dtype) -> torch.dtype:
    return torch.float32 if dtype in (torch.float16, torch.bfloat16) else dtype


def readable(tensor: Tensor | None, dtype: torch.dtype | None = None) -> Tensor | None:
    """The tensor, in this type or its own, with half precision as float32. Broadcast sizes stay 1."""
    if tensor is None or tensor.dtype == (wanted := _numba_type(dtype or tensor.dtype)):
        return tensor
    return unexpanded(tensor).to(wanted)


@contextlib.contextmanager
def filling(out: Tensor, dtype: torch.dtype | None = None) -> Iterator[Tensor]:
    """A contiguous tensor, in this type or one that Numba can write, whose contents end up in `out`."""
    dtype = _numba_type(dtype or out.dtype)
    buffer = out if out.is_contiguous() and dtype == out.dtype else out.new_empty(out.shape, dtype=dtype)
    yield buffer
    if buffer is not out:
        out.copy_(buffer)


def as_rows(tensor: Tensor, dim: int = -1, dtype: torch.dtype | None = None) -> Array:
    """A contiguous (rows, length) array, copied only if it must be. Half precision becomes float32."""
    rows = _as_array(tensor.movedim(dim, -1), dtype)
    return rows.reshape(math.prod(rows.shape[:-1]), rows.shape[-1])


def shared_rows(
    tensor: Tensor | None, like: Tensor, dim: int = -1, dtype: torch.dtype | None = None
) -> tuple[Array | None, Array]:
    """For a tensor that broadcasts: its own rows, unexpanded, and which of them each row of `like` uses."""
    batch = like.movedim(dim, -1).shape[:-1]
    if tensor is None:
        return None, np.zeros(math.prod(batch), np.int64)
    compact = unexpanded(tensor).movedim(dim, -1)
    return as_rows(compact, dtype=dtype), item_numbers(compact.shape[:-1], batch)


def item_numbers(own: Sequence[int], batch: Sequence[int]) -> Array:
    """For a batch of shape `own` that broadcasts: which of its items each one of the whole batch uses."""
    return np.broadcast_to(np.arange(math.prod(own)).reshape(own), batch).flatten()


@inlined
def shared_entry(rows: Any, row: int, column: int) -> Any:
    """An entry of `shared_rows`, which have one column if they broadcast along the row."""
    return rows[row, min(column, rows.shape[1] - 1)]


def for_each_row(
    value: Tensor | float, like: Tensor, dim: int = -1, dtype: torch.dtype = torch.float64
) -> Array:
    """One value for each row of `like`, from a number or a tensor of size 1 along `dim`."""
    tensor = torch.as_tensor(value, dtype=dtype, device="cpu").detach()
    if tensor.ndim:
        tensor = tensor.movedim(dim, -1)[..., 0]
    return np.broadcast_to(tensor.numpy(), like.movedim(dim, -1).shape[:-1]).flatten()


@contextlib.contextmanager
def filling_rows(out: Tensor, dim: int = -1) -> Iterator[Array]:
    """A contiguous (rows, length) array whose contents end up in `out`."""
    with filling(out.movedim(dim, -1)) as buffer:
        yield buffer.numpy().reshape(-1, buffer.shape[-1])
