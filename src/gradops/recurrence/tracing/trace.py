"""Traces a step and its backward pass, for one set of argument types."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core import threads
from gradops.recurrence.step import Step
from gradops.recurrence.tracing.outside import Ran, noting_calls
from gradops.recurrence.tracing.recorder import Recorder, UncompilableError
from gradops.recurrence.values import Value, constant

FlatStep = Callable[..., list[Tensor]]
"""From the states and the other arguments to the next states and the outputs."""


class Input(NamedTuple):
    name: str
    dtype: torch.dtype
    is_scalar: bool = False
    """A 0-d integer does not widen the integers that it meets."""


_tracing = threading.Lock()  # torch keeps a few flags about modes for all threads together
threads.LOCKS.append(_tracing)
_THREAD = "gradops tracer"


def trace(
    name: str, function: FlatStep, states: Sequence[Input], arguments: Sequence[Input]
) -> tuple[Step, Ran]:
    """On a new thread, which is outside the caller's autocast, transforms, tracers and `no_grad`."""
    if threading.current_thread().name.startswith(_THREAD):
        raise UncompilableError(
            f"a step cannot run the recurrence {name}; call `{name}.step` for one of its steps"
        )
    with _tracing, ThreadPoolExecutor(1, _THREAD) as thread:
        return thread.submit(_trace_twice, name, function, states, arguments).result()


def _trace_twice(
    name: str, function: FlatStep, states: Sequence[Input], arguments: Sequence[Input]
) -> tuple[Step, Ran]:
    """First until the states' types settle. Then at another shape, which must make no difference."""
    while True:
        step = _trace(Recorder(name, (1,), 1), name, function, states, arguments)
        settled = [
            state._replace(dtype=result.dtype) for state, result in zip(states, step.results, strict=False)
        ]
        if settled == [*states]:
            break
        floats = [each.dtype for each in (*settled, *arguments) if each.dtype.is_floating_point]
        widest = torch.float64 if torch.float64 in floats else torch.float32
        states = [each._replace(dtype=widest) if each.dtype.is_floating_point else each for each in settled]
    with noting_calls() as ran:
        again = _trace(Recorder(name, (2, 3), 2), name, function, states, arguments)
    if again.text() != step.text():
        raise UncompilableError(
            f"{name} cannot be compiled: it did different things on two calls. It may read a tensor's shape "
            "or values, draw a random number in Python, or count its calls. Pass that number as an argument"
        )
    return step, ran


def _trace(
    recorder: Recorder, name: str, function: FlatStep, states: Sequence[Input], arguments: Sequence[Input]
) -> Step:
    leaves = [recorder.new_input(each.dtype, each.name, each.is_scalar) for each in (*states, *arguments)]
    inputs = [recorder.value_of(each.requires_grad_(each.is_floating_point())) for each in leaves]
    with recorder:
        copies = [each.clone() for each in leaves]
        try:
            results = function(*copies)
        except RuntimeError as error:
            types = ", ".join(f"{each.name or 'a state'} as {each.dtype}" for each in inputs)
            error.add_note(
                f"{name} was being traced, with {types}. A step can use only torch's own operations"
            )
            raise
        recorder.take_names()
        for place, state in enumerate(states):
            results[place] = results[place].to(torch.promote_types(state.dtype, results[place].dtype))
    for place in range(len(states), len(inputs)):
        if recorder.value_of(copies[place]) is not inputs[place]:
            raise UncompilableError(
                f"{name} changes its argument {inputs[place].name} in place. Only a state can be changed: "
                "make it one, or assign a new tensor to the name"
            )
    grads = [recorder.new_input(each.dtype, is_scalar=not each.ndim) for each in results]
    zeros = [constant(0, each.dtype) for each in inputs]
    result_values, grad_values = ([*map(recorder.value_of, each)] for each in (results, grads))
    step = Step(name, len(states), inputs, result_values, grad_values, zeros)
    try:
        found = _gradients(recorder, leaves, results, grads)
    except (RuntimeError, UncompilableError) as error:  # it matters only once a gradient is wanted
        return replace(step, no_derivative=str(error))
    return replace(step, input_grads=[found.get(place, zero) for place, zero in enumerate(zeros)])


def _gradients(
    recorder: Recorder, leaves: Sequence[Tensor], results: Sequence[Tensor], grads: Sequence[Tensor]
) -> dict[int, Value]:
    varied = {place: each for place, each in enumerate(leaves) if each.requires_grad}
    used = [place for place, each in enumerate(results) if each.requires_grad]
    if not used:
        return {}
    with recorder, torch.autograd.set_detect_anomaly(False):
        found = torch.autograd.grad(
            [results[place] for place in used],
            [*varied.values()],
            [grads[place] for place in used],
            allow_unused=True,
        )
    recorder.take_names()
    return {
        place: recorder.value_of(each) for place, each in zip(varied, found, strict=True) if each is not None
    }
