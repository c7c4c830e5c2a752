"""Lets a function take DTensors, without importing `torch.distributed.tensor` until it meets one.

The same wrapper hands a call under `torch.jit.trace` to `jit_trace.py`, and refuses an ONNX export that
cannot succeed.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_compiling

from gradops._core.arguments import as_data, is_sequence
from gradops._core.distributed.labels import Call, EachResult, Labels, Rule, check_rule, fitted, labels_by
from gradops._core.jit_trace import recorder
from gradops._core.onnx_export import is_exporting_to_onnx, require_form
from gradops._core.private.torch import is_jit_tracing
from gradops._core.signature import Parameters

Function = Callable[..., Any]
Shapes = list[tuple[int, ...]]
Run = Callable[[Function, Call, Mapping[str, Labels], Labels], Any]

_Function = TypeVar("_Function", bound=Function)
_CONSTANTS = frozenset({type(None), bool, int, float, str})
_ORDINARY = _CONSTANTS | {Tensor, torch.nn.Parameter, list, tuple}


def on_shards(function: Function, call: Call, labels: Mapping[str, Labels], out: Labels | EachResult) -> Any:
    """Call a function on this rank's part of each labelled tensor, and return its results as DTensors.

    `shardable` does this by default. A `run` of your own can call it with changed arguments.

    Args:
        function: The plain function.
        call: All its arguments, by name.
        labels: For each tensor to split, by name, the labels of its leading dimensions. Dimensions with one
            label are split alike, except those that broadcast. Where tensors are sharded in ways that clash,
            the first stays as it is.
        out: The labels of the results. A label that these lack is summed over.
    """
    from gradops._core.distributed.dtensor import Split

    tensors = {name: call[name] for name in labels}
    labels = {name: fitted(labels[name], tensor.ndim) for name, tensor in tensors.items()}
    split = Split(tensors, labels)
    parts = {name: split.part(tensor, labels[name]) for name, tensor in tensors.items()}
    results = function(**{**call, **parts})

    def whole(place: int, result: Tensor) -> Tensor:
        return split.whole(
            result, fitted(out.rules[place] if isinstance(out, EachResult) else out, result.ndim)
        )

    if isinstance(results, Tensor):
        return whole(0, results)
    like_results = getattr(results, "_make", type(results))  # a named tuple stays one
    return like_results([whole(place, each) for place, each in enumerate(results)])


def shardable(
    run: Run = on_shards, /, *, out: Rule | EachResult, **rules: Rule
) -> Callable[[_Function], _Function]:
    """Make a decorator that lets a function take DTensors, by running it on each rank's shards.

    A rule says which dimensions of a tensor may stay sharded. It takes one of these forms:

    - A string of letters, as in `einsum`, with one for each leading dimension. Dimensions with the same
      letter are split alike, and a letter that `out` lacks is summed over. A dot marks a dimension that is
      needed whole. So are those past the last letter, and `""` asks for the whole tensor.
    - `rows` or `per_row`, for a function that works along an argument named `dim`.
    - A function of `(call, first, tensor)` that returns a label for each dimension, or None where that is
      needed whole. `call` is a dict of the arguments, `first` is the main input, and `tensor` is the tensor
      to label, or None for a result. `lambda call, x, _: range(x.ndim - 1)` keeps the last dimension whole.

    The function is first called on meta tensors of the whole shapes, so that all ranks raise alike. It must
    therefore read no values outside an operator that has a shape rule. A list that is given for an argument
    with labels becomes a tensor, and is split too. `torch.jit.trace` records the function as one operation.

    Args:
        run: Runs in the place of `on_shards`, and takes the same arguments. Give it if a shard must know more
            than its values, such as its place.
        out: The rule that all the results share. If the rules give a result another shape than the call on
            meta tensors did, the call raises `ValueError`.
        **rules: A rule for each tensor argument, by name, with the main input first. Beside a DTensor, a
            tensor without a rule raises `TypeError`, unless it is plain, 0-d and wants no gradient.
    """

    def decorate(function: _Function) -> _Function:
        parameters, record = Parameters(function), recorder(function)
        is_built_in = function.__module__.startswith(("gradops.ops.", "gradops.compat."))
        if not rules or not rules.keys() <= set(parameters.names):
            raise TypeError(f"rules must name the tensors among {parameters.names}, got {tuple(rules)}")
        for name, rule in (rules | {"out": out}).items():
            check_rule(name, rule, parameters.names)

        def wrapper(*args: Any, **keywords: Any) -> Any:
            if is_compiling() or is_jit_tracing():
                if is_exporting_to_onnx():
                    require_form(function.__name__, is_built_in)
                if not is_compiling():
                    return record(parameters.by_name(args, keywords))
                keywords = parameters.with_constant_defaults(args, keywords)
            for each in (*args, *keywords.values()) if keywords else args:
                if type(each) not in _ORDINARY and is_dtensor(each):
                    return _distribute(function, parameters.by_name(args, keywords), rules, out, run)
            return function(*args, **keywords)

        # With code in common, torch.compile would count the graphs of all functions against one limit.
        wrapper.__code__ = wrapper.__code__.replace(co_name=function.__name__)
        return cast(_Function, functools.update_wrapper(wrapper, function, updated=()))

    return decorate


def is_dtensor(value: Any) -> bool:
    return isinstance(value, Tensor) and hasattr(value, "device_mesh")


def _distribute(
    function: Function, call: Call, rules: Mapping[str, Rule], out: Rule | EachResult, run: Run
) -> Any:
    for name, value in call.items():
        if name not in rules and isinstance(value, Tensor) and not _is_constant(value):
            raise TypeError(f"{function.__name__} needs a sharding rule for the tensor {name}")
    expected = _check_as_a_whole(function, call, rules)
    for name, value in list(call.items()):
        if rules.get(name) and is_sequence(value):
            call[name] = as_data(name, value)  # such as lengths, which are split too
    tensors = {name: call[name] for name in rules if isinstance(call[name], Tensor)}
    first = next(iter(tensors.values()))
    labels = {name: labels_by(rules[name], call, first, tensor) for name, tensor in tensors.items()}
    results = run(function, call, labels, labels_by(out, call, first, None))
    if (shapes := _shapes_of(results)) != expected:
        raise ValueError(f"the sharding rules of {function.__name__} give shapes {shapes}, not {expected}")
    return results


def _is_constant(tensor: Tensor) -> bool:
    """Whether it is as good as a number, which needs no rule."""
    return tensor.ndim == 0 and not tensor.requires_grad and not is_dtensor(tensor)


def _shapes_of(results: Any) -> Shapes:
    return [tuple(each.shape) for each in ([results] if isinstance(results, Tensor) else results)]


class _Meta(NamedTuple):
    shape: tuple[int, ...]
    dtype: torch.dtype


def _check_as_a_whole(function: Function, call: Call, rules: Mapping[str, Rule]) -> Shapes:
    """Has the function check the global shapes, so that all ranks raise alike, before any communicates.

    Local shapes would not do: they differ between ranks, and may agree with each other by accident.
    """
    key = {
        name: _Meta(tuple(each.shape), each.dtype) if isinstance(each, Tensor) and name in rules else each
        for name, each in call.items()
    }
    can_remember = not is_compiling() and all(
        type(each) in _CONSTANTS or type(each) is _Meta for each in key.values()
    )
    return (_call_on_meta_once if can_remember else _call_on_meta)(function, **key)


def _call_on_meta(function: Function, /, **key: Any) -> Shapes:
    for name, each in list(key.items()):
        if isinstance(each, _Meta):
            key[name] = torch.empty(each.shape, dtype=each.dtype, device="meta")
    return _shapes_of(function(**key))


_call_on_meta_once = functools.lru_cache(maxsize=1024, typed=True)(_call_on_meta)
