"""Running on torch's own threads. They spin for a while after each operation, so any others would be slower.

`import gradops` imports this, so as to see every fork.
"""

import ctypes
import functools
import multiprocessing
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

from gradops._core.private.torch import library

_Part = TypeVar("_Part")
_Loop = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p)
_ParallelFor = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_int64] * 3, _Loop, ctypes.c_void_p)
_OMP_PAUSE_SOFT = 1

# GNU OpenMP's threads do not survive a fork. If the parent had any, a parallel loop waits for them for ever.
is_forked = bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) == "fork"


def _note_fork() -> None:
    global is_forked
    is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def parallel_for() -> int:
    """The address of `torch_parallel_for`, from torch's stable C interface, or 0 if it must not be used."""
    return 0 if is_forked else _address()


@functools.cache
def _address() -> int:
    loaded = library()
    if hasattr(os, "register_at_fork") and hasattr(loaded, "omp_pause_resource_all"):
        # Dismisses the idle threads, so that a child can start its own. The next loop here starts them again.
        os.register_at_fork(before=functools.partial(loaded.omp_pause_resource_all, _OMP_PAUSE_SOFT))
    return ctypes.cast(getattr(loaded, "torch_parallel_for", 0), ctypes.c_void_p).value or 0


def for_each(function: Callable[[_Part], object], parts: Sequence[_Part]) -> None:
    """Shares out calls of a Python function that releases the GIL."""
    # If an interrupt comes before the `try`, ctypes drops it, and this one takes its place.
    errors: list[BaseException | None] = [KeyboardInterrupt()] * len(parts)

    def loop(first: int, end: int, _: None = None) -> None:
        for number in range(first, end):
            try:
                function(parts[number])
                errors[number] = None
            except BaseException as error:
                errors[number] = error

    if len(parts) > 1 and (address := parallel_for()):
        _ParallelFor(address)(0, len(parts), 1, _Loop(loop), None)
    else:
        loop(0, len(parts))
    for error in filter(None, errors):
        raise error
