"""Borrowing torch's threads. They spin for a while after each operation, so any others would be slower.

It also sees to forks, from `import gradops` on.
"""

import ctypes
import functools
import multiprocessing
import os
import threading
from typing import Any

from gradops._core.private.torch import library

_OMP_PAUSE_SOFT = 1

# GNU OpenMP's threads do not survive a fork. If the parent had any, a parallel loop waits for them for ever.
is_forked = bool(multiprocessing.parent_process()) and multiprocessing.get_start_method(True) == "fork"


loading = threading.RLock()
"""Held while kernels are imported."""
LOCKS: list[Any] = [loading]
"""A fork waits for these. Held by another thread, they would stay held in the child for ever."""
_held = threading.local()


def _take_locks() -> None:
    _held.locks = []
    for lock in LOCKS:  # an import that this waits for may add one
        lock.acquire()
        _held.locks.append(lock)


def _release_locks() -> None:
    for lock in reversed(_held.locks):
        lock.release()


def _note_fork() -> None:
    global is_forked
    is_forked = True
    _release_locks()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_locks, after_in_parent=_release_locks, after_in_child=_note_fork)


@functools.cache
def parallel_for() -> int:
    """The address of `torch_parallel_for`, from torch's stable C interface, or 0 if there is none."""
    loaded = library()
    if hasattr(os, "register_at_fork") and hasattr(loaded, "omp_pause_resource_all"):
        # Dismisses the idle threads, so that a child can start its own. The next loop here starts them again.
        os.register_at_fork(before=functools.partial(loaded.omp_pause_resource_all, _OMP_PAUSE_SOFT))
    return ctypes.cast(getattr(loaded, "torch_parallel_for", 0), ctypes.c_void_p).value or 0
