"""Compiling with Numba, with a disk cache that stays right when code changes and processes share it."""

import contextlib
import importlib
import sys
import types
from typing import Any

import numba

from gradops._core.backends import import_problem

# It imports only if Numba has the private names that it needs. Otherwise kernels compile in each process.
_CACHE = "gradops._core.private.numba_cache"


def compile_cached(function: Any, variant: str, **options: bool) -> Any:
    """Each set of options for one function needs a `variant` of its own."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    # The disk cache goes by name. It ignores options, and imports the module by the name that it once had.
    twin.__qualname__ = f"{function.__module__}.{function.__qualname__}_{variant}"
    dispatcher = numba.njit(twin, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    if _is_fixed_by_its_file(function) and not import_problem(_CACHE):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = importlib.import_module(_CACHE).CheckedCache(dispatcher)
    return dispatcher


def _is_fixed_by_its_file(function: Any) -> bool:
    """Numba files cached code by its source file and its name, and loads it through its module."""
    module = sys.modules.get(function.__module__)
    return (
        function.__closure__ is None
        and getattr(module, "__dict__", None) is function.__globals__
        and getattr(module, "__file__", None) == function.__code__.co_filename
    )
