"""Repeats a call that came down to one GPU launch, without checking and planning it again.

That work takes longer than a small kernel, and depends only on the tensors' layouts and the other arguments.
"""

import functools
import threading
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core.backends import choice
from gradops._core.private.torch import TensorGuards, is_plain_eager

# What each function remembers: sets of sizes and constants, and for each set, layouts and types.
MOST_OUTLINES, MOST_LAYOUTS = 256, 4

Run = Callable[[Sequence[Any]], None]
"""Launches a compiled kernel on its operands: addresses (which are ints, and aligned), floats and None."""

_Function = TypeVar("_Function", bound=Callable[..., Any])
_CONSTANTS = frozenset({type(None), bool, int, float, str})
_TENSORS = frozenset({Tensor, torch.nn.Parameter})


class _Log(threading.local):
    def __init__(self) -> None:
        self.launches: list[tuple[Run, Sequence[Any]] | None] | None = None
        """While a call is watched, `Launch` adds each launch here, or None for one that it cannot repeat."""


log = _Log()


class _Script(NamedTuple):
    fits: Callable[..., bool]
    """Whether tensors are in every way but their values like those that it was recorded on."""
    allocators: list[Callable[[Tensor], Tensor]]
    """Each makes a result, given the first tensor."""
    constants: list[float | None]
    operands: Callable[[list[Any]], Sequence[Any]]
    """Picks them from the addresses of the tensors and of the results, followed by the constants."""
    run: Run


def replayable(function: _Function) -> _Function:
    """For a function that does nothing else when it launches once, on only its arguments and its results."""
    if TensorGuards is None:
        return function
    scripts: dict[tuple[Any, ...], list[_Script]] = {}

    @functools.wraps(function)
    def call(*args: Any, **keywords: Any) -> Any:
        if is_dynamo_compiling() or not is_plain_eager():
            return function(*args, **keywords)
        trains = torch.is_grad_enabled()
        outline: list[Any] = [choice.forced, *keywords]
        tensors = []
        for arg in (*args, *keywords.values()):
            if (kind := type(arg)) in _CONSTANTS:
                # True == 1 and -0.0 == 0.0, but they are not the same argument.
                outline += kind, arg if arg or kind is not float else str(arg)
            elif kind in _TENSORS and arg.is_cuda and not (trains and arg.requires_grad):
                outline.append(arg.numel())
                tensors.append(arg)
            else:
                return function(*args, **keywords)
        for script in scripts.get(key := tuple(outline), ()):
            if script.fits(*tensors) and (result := _play(script, tensors)) is not None:
                return result

        result, launches = _watched(function, args, keywords)
        if len(launches) == 1 and launches[0] and (recorded := _record(launches[0], tensors, result)):
            if len(scripts) >= MOST_OUTLINES:
                scripts.clear()
            scripts[key] = [recorded, *scripts.get(key, ())][:MOST_LAYOUTS]
        return result

    return cast(_Function, call)


def _play(script: _Script, tensors: list[Tensor]) -> Any:
    """The results, or None if a tensor is not aligned."""
    _, allocators, constants, operands, run = script
    addresses, results = [], []
    for tensor in tensors:
        if (address := tensor.data_ptr()) & 15:
            return None
        addresses.append(address)
    for allocate in allocators:
        results.append(result := allocate(tensors[0]))
        addresses.append(result.data_ptr())
    run(operands(addresses + constants))
    return result if len(results) == 1 else tuple(results)


def _watched(function: Callable[..., Any], args: Any, keywords: Any) -> tuple[Any, list[Any]]:
    outer, log.launches = log.launches, []
    try:
        return function(*args, **keywords), log.launches
    finally:
        log.launches = outer


def _record(launch: tuple[Run, Sequence[Any]], tensors: list[Tensor], result: Any) -> _Script | None:
    (run, operands), results = launch, result if isinstance(result, tuple) else (result,)
    known = [each.data_ptr() for each in (*tensors, *results)]
    used = {each for each in operands if type(each) is int}
    # Tensors that share an address this time may not the next.
    if used != set(known) or len(used) < len(known):
        return None
    if not all(each.is_contiguous() and each.nbytes == each.untyped_storage().nbytes() for each in results):
        return None
    sizes, strides = [[*each.shape] for each in tensors], [[*each.stride()] for each in tensors]
    guards = TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    allocators = [_allocator(each, tensors[0]) for each in results]
    constants = [None if type(each) is int else each for each in operands]
    places = [known.index(each) if type(each) is int else len(known) + n for n, each in enumerate(operands)]
    return _Script(guards.check, allocators, constants, itemgetter(*places), run)


def _allocator(result: Tensor, first: Tensor) -> Callable[[Tensor], Tensor]:
    if (result.shape, result.stride(), result.dtype) == (first.shape, first.stride(), first.dtype):
        return torch.empty_like
    sizes, dtype = tuple(result.shape) or ((),), result.dtype  # torch is quicker to parse them unpacked
    return lambda like: like.new_empty(*sizes, dtype=dtype)
