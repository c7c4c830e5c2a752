"""Compiling with Numba, with a disk cache that stays right when code changes and processes share it."""

import contextlib
import importlib
import sys
import types
from collections.abc import Callable
from typing import Any

import numba
import numpy.ma  # noqa: F401 (Numba would import it in a first call, where no fork waits for that)

from gradops._core.backends import import_problem
from gradops._core.guards import NO_RESULT


def _if_it_imports(name: str) -> Any:
    """Each of these imports only if Numba has the private names that it needs."""
    module = f"gradops._core.private.{name}"
    return None if import_problem(module) else importlib.import_module(module)


_cache, _compiler, _tasks = map(_if_it_imports, ("numba_cache", "numba_compiler", "numba_tasks"))


def helper(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function for kernels to call. Python cannot: the wrappers for that are slow to compile."""
    return _jit(function, "HelperCompiler", no_cpython_wrapper=True, **options)


def compile_cached(function: Any, variant: str, entry: Any = None, **options: bool) -> Any:
    """Compiles the function, or an `entry` that calls it. Each set of options needs its own `variant`."""
    # The disk cache goes by name. It ignores options, and imports the module by the name that it once had.
    name = f"{function.__module__}.{function.__qualname__}_{variant}"
    dispatcher = _jit(_renamed(entry or function, name), "KernelCompiler", nogil=True, **options)
    if _cache and _is_fixed_by_its_file(function) and not numba.config.DISABLE_JIT:
        with contextlib.suppress(RuntimeError):  # no folder is writable: compile in each process
            dispatcher._cache = _cache.CheckedCache(dispatcher, _renamed(function, name))
    return dispatcher


def compile_tasks(function: Any, role: str) -> Any:
    """A function of `(parallel_for, count, *args)`, which calls this one with each number below `count`."""
    task = helper(function, forceinline=True, _nrt=True)
    refusal = f"{role} {NO_RESULT}"

    def loop(first: int, end: int, args: Any) -> None:
        for number in range(first, end):
            if task(number, *args) is not None:
                raise TypeError(refusal)

    # Without Numba's runtime around the task, its arrays have no reference count for threads to contend for.
    compiled = helper(loop, forceinline=True, _nrt=False)

    def alone(parallel_for: int, count: int, *args: Any) -> None:
        compiled(0, count, args)

    entry = _tasks.launcher(compiled) if _tasks and not numba.config.DISABLE_JIT else alone
    return compile_cached(function, "tasks", entry, _nrt=False)


def _jit(function: Any, compiler: str, **options: Any) -> Any:
    pipeline = getattr(_compiler, compiler, None)
    return numba.njit(
        function, pipeline_class=pipeline, error_model="numpy", no_cfunc_wrapper=True, **options
    )


def _renamed(function: Any, name: str) -> Any:
    twin = types.FunctionType(
        function.__code__, function.__globals__, None, function.__defaults__, function.__closure__
    )
    twin.__qualname__ = name
    return twin


def _is_fixed_by_its_file(function: Any) -> bool:
    """Numba files cached code by its source file and its name, and loads it through its module."""
    module = sys.modules.get(function.__module__)
    return (
        function.__closure__ is None
        and getattr(module, "__dict__", None) is function.__globals__
        and getattr(module, "__file__", None) == function.__code__.co_filename
    )
