"""Numba kernels, and which threads they run on."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from torch import Tensor

from gradops._core import threads
from gradops._core.arrays import as_array, numba_type
from gradops._core.guards import require_filling, require_no_result
from gradops._core.private.numba import compile_cached, compile_tasks, helper

# Below this many elements, waking threads costs more than it saves.
PARALLEL_WORK = 1 << 15
# The checker sets this, so that a stray index in a kernel from `on_arrays` raises instead of crashing.
CHECK_BOUNDS = False

# Numba's fallback threading layer aborts if two threads enter it, so one caller at a time gets the pool.
_pool = threading.Lock()


def inlined(function: Callable[..., Any]) -> Any:
    """Compile a helper that kernels inline, for the body of a hot loop. It may fuse products into sums.

    Python cannot call the helper. It cannot allocate, which spares it counting the references to its arrays,
    and helpers cannot be mutually recursive.
    """
    return helper(function, fastmath={"contract"}, forceinline=True, _nrt=False)


def summing(function: Callable[..., Any]) -> Any:
    """Compile a helper whose arithmetic may be regrouped, so that its sums vectorise.

    NaN and infinity still count. The helper has the same limits as one under `inlined`.
    """
    return helper(function, fastmath={"reassoc"}, _nrt=False)


@inlined
def shared_entry(rows: Any, row: int, column: int) -> Any:
    """An entry of `shared_rows`, which have one column if they broadcast along the row."""
    return rows[row, min(column, rows.shape[1] - 1)]


def thread_count(work: int) -> int:
    """How many threads a call on this many elements gets."""
    return 1 if work < PARALLEL_WORK or threads.is_forked else torch.get_num_threads()


class TaskKernel:
    """Compile a function that does one task, such as a row, and run it for all tasks on torch's threads.

    An error on any thread is raised. Numba's threading layer is not used.

    Args:
        function: Takes the task's number and then arrays and numbers. It fills its outputs, and returns
            nothing.
    """

    def __init__(self, function: Callable[..., None]) -> None:
        self.__name__, role = function.__name__, f"the kernel {function.__name__}"
        require_filling(role, function, 1)
        self._launch = compile_tasks(function, role)

    def __call__(self, *args: Any, tasks: int, work: int) -> None:
        """Run every task.

        Args:
            *args: The function's arguments after the task's number.
            tasks: How many tasks there are.
            work: How many elements they handle in all. A small call stays on one thread.
        """
        self._launch(threads.parallel_for() if thread_count(work) > 1 else 0, tasks, *args)


class Kernel:
    """Compile a function with a `prange` loop, which runs in Numba's threading layer.

    Args:
        function: Takes arrays and numbers, fills its outputs, and returns nothing. Its result must not depend
            on the number of threads.
    """

    def __init__(self, function: Callable[..., None], _input_count: int = 0) -> None:
        self.__name__, self._role = function.__name__, f"the kernel {function.__name__}"
        require_filling(self._role, function, _input_count)
        self._serial = compile_cached(function, "serial")
        has_prange = "prange" in function.__code__.co_names and not numba.config.DISABLE_JIT
        self._parallel = compile_cached(function, "parallel", parallel=True) if has_prange else None

    def __call__(self, *args: Any, work: int) -> None:
        """Run the function, on at most as many threads as torch uses.

        Args:
            *args: The function's arguments.
            work: How many elements it handles. A small call stays on one thread.
        """
        count = thread_count(work)
        if count == 1 or self._parallel is None or not _pool.acquire(blocking=False):
            require_no_result(self._role, self._serial(*args))
            return
        try:
            outer = numba.get_num_threads()
            numba.set_num_threads(min(count, numba.config.NUMBA_NUM_THREADS))
            try:
                require_no_result(self._role, self._parallel(*args))
            except SystemError as error:  # how Numba reports an error in a parallel loop
                raise error.__cause__ or error from None
            finally:
                numba.set_num_threads(outer)
        finally:
            _pool.release()
            # Starting Numba's OpenMP layer overwrites the count that it shares with torch.
            if torch.get_num_threads() != count:
                torch.set_num_threads(count)


def on_arrays(function: Callable[..., None], input_count: int) -> Callable[..., None]:
    """From a function on arrays, an operator's kernel: it takes the arguments, then the outputs to fill."""
    function = getattr(function, "py_func", function)  # in case it was handed to Numba already
    kernel, with_bounds = Kernel(function, input_count), compile_cached(function, "bounded", boundscheck=True)

    def launch(*args: Any) -> None:
        arrays = [as_array(arg) if isinstance(arg, Tensor) else arg for arg in args]
        if CHECK_BOUNDS:
            require_no_result(kernel._role, with_bounds(*arrays))
        else:
            kernel(*arrays, work=max(arg.numel() for arg in args if isinstance(arg, Tensor)))
        for out, array in zip(args[input_count:], arrays[input_count:], strict=True):
            if out is not None and not (out.is_contiguous() and out.dtype == numba_type(out.dtype)):
                out.copy_(torch.from_numpy(array))

    return launch
