"""Lets a public function take DTensors, without importing `torch.distributed.tensor` until it meets one.

The same wrapper hands a call under `torch.jit.trace` to `jit_trace.py`.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar, cast, get_args

import torch
from torch import Tensor

from gradops._core.jit_trace import recorder

Function = Callable[..., Any]
Labels = Sequence[int | str | None]
"""A label for each of a tensor's dimensions, as in `einsum`. None marks one that is needed whole."""
Rule = Callable[[Function, dict[str, Any]], Any]
"""Makes a valid call that holds DTensors, given the function and all its arguments by name."""

_Function = TypeVar("_Function", bound=Function)
_CONSTANTS = frozenset({type(None), bool, int, float, str})
_ORDINARY = _CONSTANTS | {Tensor, torch.nn.Parameter, list, tuple}

# Written out for each function, as `dataclasses` does. A shared wrapper of *args and **keywords takes five
# times as long, and torch.compile would count the graphs of all functions against one limit.
_WRAPPER = """
def wrap(function, distribute, record):
    def {name}{signature}:
        if torch.jit.is_tracing():
            return record(dict({by_name}))
        if {holds_dtensor}:
            return distribute(dict({by_name}))
        return function({handed_on})
    return {name}
"""


def shardable(rule: Rule) -> Callable[[_Function], _Function]:
    """Hands the calls that hold a DTensor to `rule`, which will use `on_shards`."""

    def decorate(function: _Function) -> _Function:
        def distribute(arguments: dict[str, Any]) -> Any:
            _check_as_a_whole(function, arguments)
            return rule(function, arguments)

        made: dict[str, Any] = {}
        exec(compile(_wrapper_source(function), f"<shardable {function.__name__}>", "exec"), globals(), made)
        wrapper, original = made["wrap"](function, distribute, recorder(function)), inspect.unwrap(function)
        wrapper.__defaults__, wrapper.__kwdefaults__ = original.__defaults__, original.__kwdefaults__
        return cast(_Function, functools.update_wrapper(wrapper, function))

    return decorate


def is_dtensor(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def on_shards(
    function: Function, arguments: Mapping[str, Any], labels: Mapping[str, Labels], result: Labels
) -> Any:
    """Calls the function on this rank's part of each labelled tensor, and returns its results as DTensors.

    Dimensions with one label are split alike, but for those that broadcast. Where tensors are sharded in
    ways that clash, the first in `labels` stays as it is. A label that `result` lacks is summed over.
    """
    from gradops._core.distributed.dtensor import Split

    tensors = {name: arguments[name] for name in labels}
    split = Split(tensors, labels)
    parts = {name: split.part(tensor, labels[name]) for name, tensor in tensors.items()}
    outputs = function(**{**arguments, **parts})
    if isinstance(outputs, Tensor):
        return split.whole(outputs, result)
    return tuple(split.whole(each, result) for each in outputs)


def wholes_to_number(function: Function, arguments: dict[str, Any]) -> Any:
    """The rule of a function that needs all of every tensor, and gives a 0-d result."""
    labels = {name: [None] * each.ndim for name, each in arguments.items() if isinstance(each, Tensor)}
    return on_shards(function, arguments, labels, [])


def _wrapper_source(function: Function) -> str:
    parameters = inspect.signature(function).parameters.values()
    tensors = [
        each.name for each in parameters if {Tensor, Any} & {each.annotation, *get_args(each.annotation)}
    ]
    return _WRAPPER.format(
        name=function.__name__,
        signature=inspect.Signature([inspect.Parameter(each.name, each.kind) for each in parameters]),
        holds_dtensor=" or ".join(
            f"type({name}) not in _ORDINARY and is_dtensor({name})" for name in tensors
        ),
        by_name=", ".join(f"{each.name}={each.name}" for each in parameters),
        handed_on=", ".join(
            f"{each.name}={each.name}" if each.kind == each.KEYWORD_ONLY else each.name for each in parameters
        ),
    )


class _Outline(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


def _check_as_a_whole(function: Function, arguments: Mapping[str, Any]) -> None:
    """Has the function check the global shapes, so that all ranks raise alike, before any communicates.

    Local shapes would not do: they differ between ranks, and may agree with each other by accident.
    """
    outlines = {
        name: _Outline(tuple(each.shape), each.dtype) if isinstance(each, Tensor) else each
        for name, each in arguments.items()
    }
    can_remember = not torch.compiler.is_compiling() and all(
        type(each) in _CONSTANTS or type(each) is _Outline for each in outlines.values()
    )
    (_call_on_meta_once if can_remember else _call_on_meta)(function, **outlines)


def _call_on_meta(function: Function, **outlines: Any) -> None:
    function(
        **{
            name: torch.empty(each.shape, dtype=each.dtype, device="meta")
            if isinstance(each, _Outline)
            else each
            for name, each in outlines.items()
        }
    )


_call_on_meta_once = functools.lru_cache(maxsize=1024, typed=True)(_call_on_meta)
