"""Compiling with Numba, with a disk cache that stays right when code changes and processes share it."""

import contextlib
import secrets
import sys
import types
from typing import Any

import numba
from numba.core.bytecode import FunctionIdentity
from numba.core.caching import FunctionCache

from gradops._core.private.numba_fingerprint import compiled_fingerprint

# Only this number tells two closures' machine code apart, and Numba counts it from 1 in every process.
# Loaded from the cache, one could then run in place of the other: github.com/numba/numba/issues/10486.
FunctionIdentity._unique_ids = iter(lambda: secrets.randbits(63), None)


def compile_cached(function: Any, variant: str, **options: bool) -> Any:
    """Each set of options for one function needs a `variant` of its own."""
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    # The disk cache goes by name. It ignores options, and imports the module by the name that it once had.
    twin.__qualname__ = f"{function.__module__}.{function.__qualname__}_{variant}"
    dispatcher = numba.njit(twin, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
    if _is_fixed_by_its_file(function):
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = _CheckedCache(dispatcher)
    return dispatcher


def _is_fixed_by_its_file(function: Any) -> bool:
    """Numba files cached code by its source file and its name, and loads it through its module."""
    module = sys.modules.get(function.__module__)
    return (
        function.__closure__ is None
        and getattr(module, "__dict__", None) is function.__globals__
        and getattr(module, "__file__", None) == function.__code__.co_filename
    )


class _CheckedCache(FunctionCache):
    """Numba's own watches only the kernel's file, and not the helpers or the globals that it compiles in."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self._dispatcher = dispatcher

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._fingerprint = compiled_fingerprint(self._dispatcher)
        compiled = self._fingerprint and super().load_overload(sig, target_context)
        # Processes that compile at once can file one signature's code under another, where it would crash.
        return compiled if compiled and tuple(compiled.signature.args) == tuple(sig) else None

    def save_overload(self, sig: Any, data: Any) -> None:
        if self._fingerprint:
            super().save_overload(sig, data)

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), self._fingerprint
