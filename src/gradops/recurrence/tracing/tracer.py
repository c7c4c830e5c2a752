"""Remembers a step's traces, and which Python function each came from."""

import itertools
import types
import warnings
import weakref
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core.private.torch import MISSING, asked_while_tracing
from gradops._core.signature import Parameters
from gradops.recurrence.arguments import Call, Structure, flattened, rebuilt
from gradops.recurrence.loop import interpreted
from gradops.recurrence.step import Step, read
from gradops.recurrence.tracing.outside import Outside, Ran
from gradops.recurrence.tracing.recorder import UncompilableError
from gradops.recurrence.tracing.trace import FlatStep, Input, trace

# Editing a constant in a notebook is no cause for a warning. Changing it in each epoch is.
MOST_QUIET_CHANGES = 8


@dataclass(frozen=True)
class Traced:
    name: str
    text: str
    outputs: Structure
    function: FlatStep
    outside: Outside


class _CurrentTraces(types.ModuleType):
    """Has each trace as an attribute, until what its step reads changes. That drops the graphs that hold it.

    It is a module because the compiler guards a module's attribute by reading it on every call.
    """

    def __getattr__(self, name: str) -> Traced:
        if (traced := _BY_NAME.get(name)) is None or traced.outside.has_changed():
            raise AttributeError(name)
        return traced


_CURRENT = _CurrentTraces("gradops_current_traces")
_BY_NAME: "weakref.WeakValueDictionary[str, Traced]" = weakref.WeakValueDictionary()
_TRACERS: "weakref.WeakValueDictionary[str, Tracer]" = weakref.WeakValueDictionary()
_LATEST: dict[str, Traced] = {}
_new_name = map("trace{}".format, itertools.count()).__next__


class Tracer:
    def __init__(self, function: Callable[..., Any], parameters: Parameters) -> None:
        self._function, self._parameters = function, parameters
        self._traces: dict[Any, Traced] = {}
        self._texts: dict[Any, set[str]] = defaultdict(set)
        self._name = _new_name()
        _TRACERS[self._name] = self

    def __call__(self, call: Call) -> Traced:
        if not is_dynamo_compiling():
            return self._current(call.structure, call.kinds, call.compute_type)
        return getattr(_CURRENT, _while_compiling(self._name, call.structure, call.kinds, call.compute_type))

    def _current(self, *call_types: Any) -> Traced:
        key = *call_types, torch.get_default_dtype()
        traced = self._traces.get(key)
        if traced is None or traced.outside.has_changed():
            traced = self._traces[key] = self._trace(*call_types)
            _BY_NAME[traced.name] = traced
            self._warn_if_restless(self._texts[key], traced.text)
        _LATEST[traced.text] = traced
        return traced

    def _warn_if_restless(self, texts: set[str], text: str) -> None:
        if text not in texts and len(texts) == MOST_QUIET_CHANGES:
            message = (
                "compiles again each time a value that it reads from outside changes. Pass it as an argument"
            )
            warnings.warn(f"{self._parameters.name} {message}", RuntimeWarning, stacklevel=2)
        texts.add(text)

    def _trace(self, structure: Structure, kinds: Sequence[Any], compute_type: torch.dtype) -> Traced:
        name, (state_name, *argument_names) = self._parameters.name, self._parameters.names
        if MISSING:
            raise RuntimeError(f"{name} cannot be traced, since this torch lacks {', '.join(MISSING)}")
        count = len(kinds) - len(argument_names)
        names = [state_name] if structure is None else getattr(structure[0], "_fields", [""] * count)
        outputs: list[Structure] = []
        function = partial(self._flat_step, structure, [each is None for each in kinds[count:]], outputs)

        def with_ints_as(dtype: torch.dtype) -> tuple[Step, Ran]:
            inputs = [
                _input(name, kind, compute_type, dtype, place >= count)
                for place, (name, kind) in enumerate(zip([*names, *argument_names], kinds, strict=True))
                if kind is not None
            ]
            return trace(name, function, inputs[:count], inputs[count:])

        try:
            step, ran = with_ints_as(torch.int64)
        except (RuntimeError, UncompilableError) as error:
            if int not in kinds:
                raise
            try:  # the user may have written 0 for 0.0, which `lerp` and its like refuse
                step, ran = with_ints_as(compute_type)
            except (RuntimeError, TypeError):
                raise error from None
        return Traced(_new_name(), step.text(), outputs[0], function, Outside(self._function, ran))

    def _flat_step(
        self, structure: Structure, absent: Sequence[bool], seen: list[Structure], *inputs: Tensor
    ) -> list[Tensor]:
        name, count = self._parameters.name, len(inputs) - absent.count(False)
        given = iter(inputs[count:])
        arguments = [rebuilt(structure, inputs[:count]), *[None if each else next(given) for each in absent]]
        result = self._parameters.call(self._function, arguments)
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise TypeError(
                f"{name} must return two things, the next state and its output, got {_described(result)}"
            )
        (states, returned), (outputs, grouping) = map(flattened, result)
        if len(states) != count or (returned is None) != (structure is None):
            raise TypeError(
                f"{name} must return a state like its initial one, {_described(arguments[0])}, "
                f"got {_described(result[0])}"
            )
        if not all(isinstance(each, Tensor) for each in (*states, *outputs)):
            raise TypeError(f"{name} must return tensors or flat tuples of them, got {_described(result)}")
        seen[:] = [grouping]
        return [*states, *outputs]


def _input(name: str, kind: Any, compute_type: torch.dtype, int_type: torch.dtype, may_be_0d: bool) -> Input:
    dtype, is_0d = (int_type, True) if kind is int else kind
    if dtype.is_floating_point:
        return Input(name, compute_type)
    return Input(name, dtype, is_0d and may_be_0d)


def _described(thing: Any) -> str:
    return (
        f"({', '.join(map(_described, thing))})" if isinstance(thing, (tuple, list)) else type(thing).__name__
    )


@asked_while_tracing
def _while_compiling(tracer: str, *call_types: Any) -> str:
    """Only constants can pass in or out of a function like this."""
    return _TRACERS[tracer]._current(*call_types).name


def function_of(text: str) -> Callable[..., Sequence[Tensor]]:
    """The user's own function, unless this process has only the text."""
    traced = _LATEST.get(text)
    return traced.function if traced and not traced.outside.has_changed() else interpreted(read(text))
