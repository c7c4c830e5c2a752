"""What a kernel does, for either backend. Both passes are walks: the backward one runs the other way.

Time is cut into chunks. The forward walk keeps each state only where a chunk starts, and the backward walk
replays a chunk's steps from there. That costs less than writing and reading every state.
"""

import functools
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import torch

from gradops.recurrence.delays import WALKED, masked_until_reached
from gradops.recurrence.linear import is_zero, slopes, with_zeros
from gradops.recurrence.step import Step
from gradops.recurrence.values import Value, in_order

Places = tuple[int, ...]
_Each = TypeVar("_Each")

# Joining segments of time takes the cube of this number.
MOST_STATES_IN_PARALLEL = 4


class Operands(NamedTuple, Generic[_Each]):
    """A kernel reads the first four groups, and writes the others."""

    states: Sequence[_Each] = ()
    parameters: Sequence[_Each] = ()
    sequences: Sequence[_Each] = ()
    replayed: Sequence[_Each] = ()
    """The forward walk's states, at each chunk's start."""
    lasts: Sequence[_Each] = ()
    outputs: Sequence[_Each] = ()
    sums: Sequence[_Each] = ()
    kept: Sequence[_Each] = ()
    """This walk's states, at each chunk's start."""

    def flat(self) -> list[_Each]:
        return [each for group in self for each in group]


class Slot(NamedTuple):
    name: str
    value: Value
    """What a step reads from this operand, or gives to it."""
    place: int
    """Where the caller has its tensor, or wants it."""


@dataclass(frozen=True, eq=False)
class Walk:
    name: str
    chunk: int
    reverse: bool
    slots: Operands[Slot]
    next_replayed: Sequence[Value] = ()
    clock: Sequence[Slot] = ()
    """`WALKED`, if a step reads it."""
    from_zero: Container[Value] = ()
    """The states that start at zero. Their tensors are not read."""

    @functools.cached_property
    def slopes(self) -> tuple[list[Value], list[Value]] | None:
        """If it is affine in a few states: a change to them, and what that does to the next ones."""
        states = self.slots.states
        changes = {value: Value("input", torch.float64, name=name) for name, value, _ in states}
        if len(states) > MOST_STATES_IN_PARALLEL or not all(each.dtype.is_floating_point for each in changes):
            return None
        moved = slopes([each.value for each in self.slots.lasts], changes)
        return ([*changes.values()], moved) if moved else None


@functools.cache
def chunk_length(step: Step) -> int:
    """A GPU holds a chunk in registers, and compiles each of its steps. So a larger step gets fewer."""
    size = len(in_order([*step.results, *step.input_grads]))
    return 16 if size <= 100 else 8 if size <= 250 else 4


@functools.cache
def forward_walk(step: Step, sequences: Places, reverse: bool, keeps: bool) -> Walk:
    """Its tensors are the step's inputs, of which those at `sequences` vary in time."""
    count, inputs = step.state_count, _input_slots(step)
    read = set(in_order(step.results))
    arguments = [each for each in inputs[count:] if each.value in read]
    results = [Slot(name, step.results[place], place) for place, name in enumerate(_result_names(step))]
    kept = [Slot(f"kept_{name}", value, len(results) + place) for name, value, place in inputs[:count]]
    slots = Operands(
        states=inputs[:count],
        parameters=[each for each in arguments if each.place not in sequences],
        sequences=[each for each in arguments if each.place in sequences],
        lasts=results[:count],
        outputs=results[count:],
        kept=kept if keeps else (),
    )
    return Walk(f"{step.name}_forward", chunk_length(step), reverse, slots)


@functools.cache
def backward_walk(step: Step, sequences: Places, reverse: bool, given: Places, wanted: Places) -> Walk:
    """From the gradients of the results at `given`, those of the inputs at `wanted` that are not zero.

    Its tensors are the step's inputs, a gradient for each result, and the states that were kept.
    """
    count, inputs = step.state_count, _input_slots(step)
    grads, reached = _gradients(step, given)
    wanted_states = [step.result_grads[place] for place in wanted if place < count and place in reached]
    found = [
        Slot(f"grad_{name}", grads[place], place)
        for name, _, place in inputs[count:]
        if place in wanted and not is_zero(grads[place])
    ]
    results = [each.value for each in found]
    carried = _closure([*results, *wanted_states], step.result_grads[:count], grads.__getitem__)
    results += [grads[place] for place in carried]
    replayed = _closure(results, step.inputs[:count], step.results.__getitem__)
    next_replayed = [step.results[place] for place in replayed]
    read = set(in_order([*results, *next_replayed]))

    names = [each.name for each in inputs[:count]] + _result_names(step)[count:]
    arriving = [Slot(f"grad_{name}", step.result_grads[n], len(inputs) + n) for n, name in enumerate(names)]
    arguments = [each for each in inputs[count:] if each.value in read]
    slots = Operands(
        states=[arriving[place] for place in carried],
        parameters=[each for each in arguments if each.place not in sequences],
        sequences=[each for each in arguments if each.place in sequences]
        + [each for each in arriving[count:] if each.value in read],
        replayed=[inputs[place]._replace(place=len(inputs) + len(arriving) + place) for place in replayed],
        lasts=[Slot(f"grad_initial_{names[place]}", grads[place], place) for place in carried],
        outputs=[each for each in found if each.place in sequences],
        sums=[each for each in found if each.place not in sequences],
    )
    clock = [Slot(WALKED.name, WALKED, 0)] * (WALKED in read)
    from_zero = [step.result_grads[place] for place in carried if place not in given]
    name = f"{step.name}_backward"
    return Walk(name, chunk_length(step), not reverse, slots, next_replayed, clock, from_zero)


def _gradients(step: Step, given: Places) -> tuple[list[Value], Container[int]]:
    """The inputs' gradients, and the results that have one: those given, and the states that they reach."""
    delays = dict.fromkeys(given, 0)
    while True:
        absent = {each for place, each in enumerate(step.result_grads) if place not in delays}
        grads = with_zeros(step.input_grads, absent)
        if not (more := [n for n in range(step.state_count) if n not in delays and not is_zero(grads[n])]):
            late = {step.result_grads[place]: delay for place, delay in delays.items()}
            return masked_until_reached(grads, late), delays
        delays |= dict.fromkeys(more, max(delays.values()) + 1)


def _closure(results: Iterable[Value], states: Sequence[Value], next_of: Callable[[int], Value]) -> list[int]:
    """The places of the states that the results need, in this step or by way of an earlier one."""
    places: list[int] = []
    while True:
        read = set(in_order([*results, *map(next_of, places)]))
        if (needed := [place for place, each in enumerate(states) if each in read]) == places:
            return places
        places = needed


def _input_slots(step: Step) -> list[Slot]:
    return [Slot(each.name or f"state{place}", each, place) for place, each in enumerate(step.inputs)]


def _result_names(step: Step) -> list[str]:
    states = _input_slots(step)[: step.state_count]
    outputs = len(step.results) - len(states)
    names = ["out"] if outputs == 1 else [f"out{number}" for number in range(outputs)]
    return [f"last_{each.name}" for each in states] + names
