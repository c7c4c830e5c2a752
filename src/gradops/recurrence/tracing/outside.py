"""What a step reads from outside itself: globals, closures and attributes. A trace has them compiled in."""

import contextlib
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.fingerprint import LIBRARIES, instructions, package_of

Reader = Callable[[], Any]
Ran = dict[types.CodeType, dict[str, Any]]
"""Each of the user's functions that ran, with its globals."""

_BY_VALUE = (bool, int, float, str, bytes, frozenset, types.NoneType, np.generic, types.MethodType)
_LIBRARIES = {*LIBRARIES, *sys.stdlib_module_names, "gradops"}


@contextlib.contextmanager
def noting_calls() -> Iterator[Ran]:
    """On this thread."""
    ran: Ran = {}

    def note(frame: types.FrameType, event: str, arg: Any) -> None:
        if event == "call" and frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            ran[frame.f_code] = frame.f_globals

    sys.setprofile(note)
    try:
        yield ran
    finally:
        sys.setprofile(None)


class Outside:
    """Watches every attribute that the code names, on every object that it can reach through those names."""

    def __init__(self, function: Any, ran: Ran) -> None:
        self._ran, self._attributes = ran, {"_modules"}  # a container of torch's keeps its layers there
        self._seen: list[tuple[Reader, Any]] = []
        waiting, visited, globals_read = [function], {}, []
        for code, namespace in ran.items():
            steps = [*instructions(code)]
            names = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
            globals_read += [partial(namespace.get, name) for name in names]
            self._attributes |= {each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD")}
            self._attributes |= {code.co_name, *[each for each in code.co_consts if isinstance(each, str)]}
        waiting += self._watch(globals_read)
        while waiting:
            if id(thing := waiting.pop()) not in visited:
                visited[id(thing)] = thing
                waiting += [*_fixed_parts(thing), *self._watch(self._readers(thing))]

    def has_changed(self) -> bool:
        try:
            return not all(_is_same(read(), value) for read, value in self._seen)
        except Exception:  # it is gone
            return True

    def _watch(self, readers: Iterable[Reader]) -> list[Any]:
        """Returns what they read. An object that is made anew on each read is no change."""
        values = []
        for read in readers:
            with contextlib.suppress(Exception):  # most objects lack most of the attributes
                if isinstance(read(), Tensor):
                    read = partial(self._seen_by_python, read)
                values.append(value := read())
                self._seen += [(read, value)] * _is_same(read(), value)
        return values

    def _seen_by_python(self, read: Reader) -> str:
        """The recorder refuses any operation on a tensor from outside, but reading these takes none."""
        tensor = read()
        return repr((tensor.shape, tensor.dtype, "tolist" in self._attributes and tensor.tolist()))

    def _readers(self, thing: Any) -> list[Reader]:
        if isinstance(thing, Tensor):  # from a tuple
            return [lambda: thing]
        if isinstance(thing, types.FunctionType):
            cells = thing.__closure__ if thing.__code__ in self._ran else None
            return [partial(getattr, cell, "cell_contents") for cell in cells or ()]
        if isinstance(thing, np.ndarray):
            return [thing.tobytes]
        if isinstance(thing, set):
            return [partial(frozenset, thing)]
        if isinstance(thing, (dict, list)):
            keys = thing if isinstance(thing, dict) else range(len(thing))
            return [thing.__len__, *[partial(thing.__getitem__, key) for key in keys]]
        is_namespace = isinstance(thing, (type, types.ModuleType))
        if isinstance(thing, (*_BY_VALUE, tuple)) or (is_namespace and package_of(thing) in _LIBRARIES):
            return []
        settings = getattr(type(thing), "__constants__", ())  # torch's modules list theirs
        return [partial(getattr, thing, name) for name in sorted({*self._attributes, *settings})]


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(now) is type(then) and isinstance(now, _BY_VALUE) and bool(now == then))


def _fixed_parts(thing: Any) -> list[Any]:
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, types.FunctionType):
        return [thing.__defaults__, thing.__kwdefaults__]
    if isinstance(thing, partial):
        return [thing.func, thing.args, thing.keywords]
    return [*thing] if isinstance(thing, tuple) else []
