"""What a function depends on. Numba and torch.compile cache code on disk, and would not notice a change."""

import builtins
import dis
import hashlib
import marshal
import types
from collections.abc import Iterator
from typing import Any

import numpy as np

# The caches keep track of these packages themselves, or never see inside them.
_LIBRARIES = {"builtins", "functools", "itertools", "llvmlite", "math", "numba", "numpy", "torch", "typing"}
_CONSTANTS = (types.NoneType, bool, int, float, complex, str, bytes, np.generic)


class _UnknownError(Exception):
    """Something that may differ in the next process."""


def fingerprint(*roots: Any, values_are_frozen: bool) -> str | None:
    """A digest of these functions and of all that they call, or None if their code does not settle them.

    Constants that they read from outside count by their value if they are frozen now. Otherwise they may yet
    be set to anything.
    """
    digest, seen, waiting = hashlib.sha256(), set(), list(roots)
    try:
        while waiting:
            each = waiting.pop()
            if isinstance(each, _CONSTANTS) or id(each) not in seen:
                seen.add(id(each))
                content, parts = _describe(each, values_are_frozen)
                digest.update(content + b"\0")
                waiting += parts
    except _UnknownError:
        return None
    return digest.hexdigest()


def _describe(thing: Any, values_are_frozen: bool) -> tuple[bytes, list[Any]]:
    if hasattr(type(thing), "_traced_parts"):  # an operator
        return b"operator", thing._traced_parts()
    if isinstance(thing, types.ModuleType):
        if thing.__name__.partition(".")[0] not in {*_LIBRARIES, "gradops"}:
            raise _UnknownError
        return thing.__name__.encode(), []
    if isinstance(thing, (*_CONSTANTS, tuple, np.ndarray)):
        if not values_are_frozen:
            raise _UnknownError
        if isinstance(thing, np.ndarray):
            return f"{thing.dtype}{thing.shape}".encode() + thing.tobytes(), []
        return (b"tuple", list(thing)) if isinstance(thing, tuple) else (repr(thing).encode(), [])
    if isinstance(thing, type) and hasattr(thing, "_fields"):  # a named tuple's class
        return f"{thing.__name__}{thing._fields}".encode(), []
    function = thing if isinstance(thing, types.FunctionType) else getattr(thing, "__wrapped__", thing)
    package = (getattr(function, "__module__", None) or type(function).__module__).partition(".")[0]
    if hasattr(function, "__name__") and (
        package in _LIBRARIES or (package == "gradops" and not values_are_frozen)
    ):
        return function.__name__.encode(), []
    if not isinstance(function, types.FunctionType):
        raise _UnknownError
    # Version 2 gives equal code equal bytes.
    code = marshal.dumps(function.__code__, 2) + f"{function.__defaults__}{function.__kwdefaults__}".encode()
    return code, list(_read_from_outside(function))


def _read_from_outside(function: types.FunctionType) -> Iterator[Any]:
    try:
        yield from (cell.cell_contents for cell in function.__closure__ or ())
        names = vars(builtins) | function.__globals__
        yield from (names[name] for name in _global_names(function.__code__))
    except (KeyError, ValueError):  # it is not defined yet
        raise _UnknownError from None


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (each.argval for each in dis.get_instructions(code) if each.opname == "LOAD_GLOBAL")
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from _global_names(inner)
