"""What a function depends on. Numba and torch.compile cache code on disk, and would not notice a change."""

import builtins
import dis
import functools
import hashlib
import itertools
import marshal
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from gradops._core.definition import Defined, Definition

# The caches keep track of these packages themselves, or never see inside them.
LIBRARIES = {"builtins", "functools", "itertools", "llvmlite", "math", "numba", "numpy", "torch", "typing"}
_CONSTANTS = (types.NoneType, bool, int, float, complex, str, bytes, np.generic, np.dtype, torch.dtype)

Description = tuple[bytes, list[Any]]
"""A thing's own content, and the further things that it depends on."""


class UnknownError(Exception):
    """Something that may differ in the next process."""


def fingerprint(root: Any, describe: Callable[[Any], Description], repeats: bool = True) -> str | None:
    """A digest of the root and of all that it depends on, or None if any of that is unknown.

    Each thing is described once. With `repeats`, every later mention of it counts too.
    """
    digest, waiting, numbers = hashlib.sha256(), [root], itertools.count()
    seen: dict[int, tuple[int, Any]] = {}  # it keeps them alive, so that no id is used twice
    try:
        while waiting:
            each = waiting.pop()
            if issubclass(type(each), Defined):
                each = each.definition
            if isinstance(each, _CONSTANTS) or id(each) not in seen:
                seen[id(each)] = next(numbers), each
                content, parts = describe(each)
                digest.update(content + b"\0")
                waiting += parts
            elif repeats:
                digest.update(b"as %d\0" % seen[id(each)][0])
    except UnknownError:
        return None
    return digest.hexdigest()


def describe_code(thing: Any) -> Description:
    """By code alone, for a digest that is taken early. A value is unknown, since it may yet be set.

    Saved programs hold names that come from these bytes, so they must stay as they are.
    """
    if type(thing) is Definition:
        return b"operator", thing.traced_parts()
    if isinstance(thing, types.ModuleType) and package_of(thing) in {*LIBRARIES, "gradops"}:
        return thing.__name__.encode(), []
    if isinstance(thing, type) and hasattr(thing, "_fields"):  # a named tuple's class
        return f"{thing.__name__}{thing._fields}".encode(), []
    function = unwrapped(thing)
    if hasattr(function, "__name__") and package_of(function) in {*LIBRARIES, "gradops"}:
        return function.__name__.encode(), []
    if not isinstance(function, types.FunctionType):
        raise UnknownError
    defaults = f"{function.__defaults__}{function.__kwdefaults__}".encode()
    return _code_of(function) + defaults, [value for value, _ in _read_from_outside(function)]


def describe_now(thing: Any, libraries: set[str]) -> Description:
    """By code and by values as they are now, for a compiler that is about to freeze them."""
    if type(thing) is Definition:
        return b"operator", thing.traced_parts()
    if isinstance(thing, _CONSTANTS):
        return f"{type(thing).__name__} {thing!r}".encode(), []
    if isinstance(thing, np.ndarray):
        return f"{thing.dtype}{thing.shape}".encode() + thing.tobytes(), []
    if isinstance(thing, (tuple, list)):
        return b"%d items" % len(thing), [type(thing), *thing]
    if isinstance(thing, dict):
        return b"dict", [type(thing), list(thing.items())]
    if isinstance(thing, functools.partial):
        return b"partial", [thing.func, thing.args, thing.keywords]
    if isinstance(thing, type) and issubclass(thing, tuple) and hasattr(thing, "_fields"):
        methods = [each for each in vars(thing).values() if isinstance(each, types.FunctionType)]
        own_methods = [each for each in methods if each.__globals__.get("__name__") == thing.__module__]
        return f"{thing.__name__}{thing._fields}".encode(), [thing.__new__.__defaults__, *own_methods]
    function = unwrapped(thing)
    if hasattr(function, "__name__") and package_of(function) in libraries:
        return f"{getattr(function, '__module__', '')}.{function.__name__}".encode(), []
    if not isinstance(function, types.FunctionType):
        raise UnknownError
    imported = {each.argval for each in instructions(function.__code__) if each.opname == "IMPORT_NAME"}
    if any(name.partition(".")[0] not in libraries for name in imported):
        raise UnknownError
    read = [_member(value, path, libraries) for value, path in _read_from_outside(function)]
    return _code_of(function), [*read, function.__defaults__, function.__kwdefaults__]


def unwrapped(thing: Any) -> Any:
    """The function inside an object such as Numba's dispatcher."""
    is_plain = isinstance(thing, (types.FunctionType, types.ModuleType))
    return thing if is_plain else getattr(thing, "__wrapped__", thing)


def package_of(thing: Any) -> str:
    module = thing.__name__ if isinstance(thing, types.ModuleType) else getattr(thing, "__module__", None)
    return (module or type(thing).__module__).partition(".")[0]


def instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    """Those of the code, and then those of the functions inside it."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            yield from instructions(inner)


def _code_of(function: types.FunctionType) -> bytes:
    return marshal.dumps(function.__code__, 2)  # version 2 gives equal code equal bytes


def _read_from_outside(function: types.FunctionType) -> Iterator[tuple[Any, list[str]]]:
    """Each value from a closure or a global, with the chain of attributes that is taken of a global."""
    names, steps = vars(builtins) | function.__globals__, list(instructions(function.__code__))
    try:
        yield from ((cell.cell_contents, []) for cell in function.__closure__ or ())
        for place, step in enumerate(steps):
            if step.opname == "LOAD_GLOBAL":
                path = itertools.takewhile(_takes_attribute, itertools.islice(steps, place + 1, None))
                yield names[step.argval], [each.argval for each in path]
    except (KeyError, ValueError):  # it is not defined yet
        raise UnknownError from None


def _takes_attribute(step: dis.Instruction) -> bool:
    return step.opname in ("LOAD_ATTR", "LOAD_METHOD")


def _member(value: Any, path: list[str], libraries: set[str]) -> Any:
    """Of `helpers.scale`, the function and not its module."""
    for name in path:
        if isinstance(value, types.ModuleType) and package_of(value) not in libraries:
            value = getattr(value, name, value)
    return value
