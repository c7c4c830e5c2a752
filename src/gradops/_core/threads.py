"""Borrowing torch's threads. They spin for a while after each operation, so any others would be slower.

`import gradops` imports this, so as to see every fork.
"""

import ctypes
import functools
import multiprocessing
import os

from gradops._core.private.torch import library

_OMP_PAUSE_SOFT = 1

# GNU OpenMP's threads do not survive a fork. If the parent had any, a parallel loop waits for them for ever.
is_forked = bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) == "fork"


def _note_fork() -> None:
    global is_forked
    is_forked = True


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


@functools.cache
def parallel_for() -> int:
    """The address of `torch_parallel_for`, from torch's stable C interface, or 0 if there is none."""
    loaded = library()
    if hasattr(os, "register_at_fork") and hasattr(loaded, "omp_pause_resource_all"):
        # Dismisses the idle threads, so that a child can start its own. The next loop here starts them again.
        os.register_at_fork(before=functools.partial(loaded.omp_pause_resource_all, _OMP_PAUSE_SOFT))
    return ctypes.cast(getattr(loaded, "torch_parallel_for", 0), ctypes.c_void_p).value or 0
