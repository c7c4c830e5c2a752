"""What a step reads from outside itself: globals, closures and attributes. A trace has them compiled in."""

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from gradops._core.fingerprint import LIBRARIES, instructions, package_of

# A step cannot loop over many items, so a longer container is data that it has no use for.
MOST_ITEMS = 64
PLAIN = (bool, int, float, str, types.NoneType)
_CALLED_BY_TORCH = {"__call__", "forward", "backward", "setup_context", "_modules"}
_LIBRARIES = {*LIBRARIES, *sys.stdlib_module_names, "gradops"} - {"__main__"}


class Place(NamedTuple):
    holder: Any
    key: Any
    is_item: bool

    def read(self) -> Any:
        return self.holder[self.key] if self.is_item else getattr(self.holder, self.key)


class Outside:
    """The values that the function may read, as they are now. It errs on the side of watching too many."""

    def __init__(self, function: Any) -> None:
        attributes, count = set(_CALLED_BY_TORCH), 0
        while count < len(attributes):  # a function that is found late may name more of them
            count, self._seen = len(attributes), _reached(function, attributes)
        self.plain_places = [
            place for place, value in self._seen if isinstance(value, PLAIN) and value == value
        ]
        """Those that a compiled graph can guard, which it cannot for a NaN."""

    def has_changed(self) -> bool:
        try:
            return not all(_is_same(place.read(), value) for place, value in self._seen)
        except (LookupError, AttributeError, ValueError):  # it was deleted
            return True


def _is_same(now: Any, then: Any) -> bool:
    return now is then or (type(now) is type(then) and isinstance(now, PLAIN) and now == then)


def _reached(function: Any, attributes: set[str]) -> list[tuple[Place, Any]]:
    seen, waiting, visited = [], [function], {}
    while waiting:
        if id(thing := waiting.pop()) in visited or isinstance(thing, PLAIN):
            continue
        visited[id(thing)] = thing
        waiting += _parts_of(thing)
        for place in _places_in(thing, attributes):
            try:
                seen.append((place, place.read()))
            except (KeyError, AttributeError, ValueError):  # a built-in name, or one that is not set yet
                continue
            waiting.append(seen[-1][1])
    return seen


def _parts_of(thing: Any) -> list[Any]:
    """Those that cannot be replaced."""
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, (staticmethod, classmethod, property)):
        return [thing.fget if isinstance(thing, property) else thing.__func__]
    if isinstance(thing, type):
        return [] if package_of(thing) in _LIBRARIES else [*thing.__bases__, *vars(thing).values()]
    if isinstance(thing, types.BuiltinMethodType):  # such as an autograd function's `apply`
        return [thing.__self__]
    return [*thing][:MOST_ITEMS] if isinstance(thing, tuple) else [type(thing)]


def _places_in(thing: Any, attributes: set[str]) -> Iterator[Place]:
    if isinstance(thing, types.FunctionType):
        steps = [*instructions(thing.__code__)]
        if package_of(thing) not in _LIBRARIES:
            attributes.update(each.argval for each in steps if each.opname in ("LOAD_ATTR", "LOAD_METHOD"))
            names = {each.argval for each in steps if each.opname == "LOAD_GLOBAL"}
            yield from (Place(thing.__globals__, name, True) for name in sorted(names))
            yield from (Place(cell, "cell_contents", False) for cell in thing.__closure__ or ())
    elif isinstance(thing, (dict, list)):
        keys = [*thing] if isinstance(thing, dict) else range(len(thing))
        yield from (Place(thing, key, True) for key in keys[:MOST_ITEMS])
    elif not (isinstance(thing, (type, types.ModuleType)) and package_of(thing) in _LIBRARIES):
        own = {*getattr(thing, "__dict__", ()), *getattr(thing, "__slots__", ())}
        settings = getattr(type(thing), "__constants__", ())  # torch's modules list theirs
        yield from (Place(thing, name, False) for name in sorted(own & {*attributes, *settings}))
