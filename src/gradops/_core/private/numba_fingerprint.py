"""A digest of all that Numba compiles into a kernel: code, values, options and overloads."""

import types
from collections import defaultdict
from typing import Any

import numba
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic
from numba.core.typing.templates import builtin_registry
from numba.np.ufunc.dufunc import DUFunc

from gradops._core.fingerprint import (
    LIBRARIES,
    Description,
    UnknownError,
    describe_now,
    fingerprint,
    instructions,
    package_of,
    unwrapped,
)
from gradops._core.private.numba_compiler import HelperCompiler, KernelCompiler


def compiled_fingerprint(dispatcher: Dispatcher) -> str | None:
    overloads = _added_overloads()

    def describe(thing: Any) -> Description:
        if isinstance(thing, numba.types.Type) or thing is HelperCompiler or thing is KernelCompiler:
            return str(thing).encode(), []
        if isinstance(thing, set):  # of `fastmath` flags
            return b"set", sorted(map(str, thing))
        content, parts = describe_now(thing, LIBRARIES)
        names = _names_in(thing) & overloads.keys()
        return content, [*parts, *_settings(thing), *[overloads[name] for name in sorted(names)]]

    return fingerprint(dispatcher, describe)


def _settings(helper: Any) -> list[Any]:
    """What its decorator was given. Signatures count if they are the only ones allowed."""
    if issubclass(kind := type(helper), Dispatcher):
        fixed = [] if helper._can_compile else [str(each) for each in helper.nopython_signatures]
        return [helper.targetoptions, helper.locals, helper._compiler.pipeline_class, fixed]
    if issubclass(kind, DUFunc):
        fixed = helper.types if helper._frozen else []
        return [helper._dispatcher.targetoptions, helper._dispatcher.locals, helper.identity, fixed]
    if issubclass(kind, _Intrinsic):
        return [helper._prefer_literal, helper._ctor_kwargs]
    if unwrapped(helper) is not helper and package_of(kind) == "numba":  # such as a `cfunc`
        raise UnknownError
    return []


def _added_overloads() -> dict[str, list[Any]]:
    """What `overload` and its like have added to Numba's own, by the name of the function or attribute.

    A kernel does not refer to these: it calls a stub, a function of NumPy's or a method.
    """
    found = defaultdict[str, list[Any]](list)
    for template in builtin_registry.functions + builtin_registry.attributes:
        target, definition = getattr(template, "key", None), getattr(template, "_overload_func", None)
        is_stub = isinstance(target, types.FunctionType) and package_of(target) not in LIBRARIES
        name = getattr(template, "_attr", None) or getattr(target, "__name__", "")
        if definition and (is_stub or package_of(definition) not in LIBRARIES):
            found[name] += definition, getattr(template, "_jit_options", None), template._inline.value
        elif is_stub:  # typed and lowered by hand, in code that cannot be found from here
            found[name].append(object())
    return found


def _names_in(thing: Any) -> set[str]:
    """Its own name, and those of the attributes that its code takes."""
    function = unwrapped(thing)
    steps = instructions(function.__code__) if isinstance(function, types.FunctionType) else ()
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    return {getattr(function, "__name__", ""), *attributes}
