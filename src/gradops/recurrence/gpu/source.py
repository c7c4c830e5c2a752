"""Writes a walk as Triton kernels."""

from collections.abc import Iterator, Sequence

import torch

from gradops.recurrence import writing
from gradops.recurrence.operations import OPERATIONS
from gradops.recurrence.step import type_name
from gradops.recurrence.values import Value
from gradops.recurrence.walks import Operands, Slot, Walk
from gradops.recurrence.writing import identifier, listed, targets

# Joining segments takes the cube of the number of states.
MOST_STATES_IN_PARALLEL = 4

_IMPORTS = """import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradops.recurrence.gpu.arithmetic import divide, fmod, maximum, minimum, sqrt
from gradops.recurrence.gpu.segments import entering, own_chunks, store_map
from gradops.recurrence.gpu.tiles import load_steps, rows_of, store_steps"""
_RESERVED = """triton tl libdevice divide fmod maximum minimum sqrt entering own_chunks store_map load_steps
rows_of store_steps step replay slopes maps sizes lanes steps chunks segments span LANES STAGES lane segment
first end turn chunk start count k zeros"""


def is_parallel(walk: Walk) -> bool:
    """Whether it can be split in time."""
    return len(walk.slots.states) <= MOST_STATES_IN_PARALLEL and walk.slopes is not None


def source(walk: Walk) -> str:
    slots = writing.named_slots(walk, _RESERVED)
    given = [*slots.parameters, *slots.sequences]
    results = [each.value for each in (*slots.lasts, *slots.outputs, *slots.sums)]
    parts = [_function("step", [*slots.states, *slots.replayed, *given], results)]
    if slots.replayed:
        parts.append(_function("replay", [*slots.replayed, *given], walk.next_replayed))
    parts.append("\n".join(_kernel(walk, slots, summarises=False)))
    if is_parallel(walk) and walk.slopes:
        changes, moved = walk.slopes
        directions = [each._replace(value=change) for each, change in zip(slots.states, changes, strict=True)]
        parts.append(_function("slopes", [*directions, *slots.replayed, *given], moved))
        parts.append("\n".join(_kernel(walk, slots, summarises=True)))
    return "\n\n\n@triton.jit\n".join([_IMPORTS, *parts]) + "\n"


def kernel_name(walk: Walk, summarises: bool) -> str:
    return identifier(walk.name) + "_summary" * summarises


def operand_names(walk: Walk) -> list[str]:
    return [each.name for each in writing.named_slots(walk, _RESERVED).flat()]


def _function(name: str, inputs: Sequence[Slot], results: Sequence[Value]) -> str:
    return writing.function(name, inputs, results, _spell, _RESERVED)


def _spell(value: Value, operands: Sequence[str]) -> str:
    if value.operation == "constant":  # a bare float would be rounded to float32
        return f"tl.full([], {writing.literal(value.number)}, {_type(value)})"
    if value.operation == "to":
        return f"{operands[0]}.to({_type(value)})"
    if value.operation == "neg" and not value.dtype.is_floating_point:
        return f"-{operands[0]}"
    return OPERATIONS[value.operation].triton.format(*operands)


def _type(value: Value) -> str:
    return "tl.int1" if value.dtype == torch.bool else f"tl.{type_name(value.dtype)}"


def _kernel(walk: Walk, slots: Operands[Slot], summarises: bool) -> Iterator[str]:
    """One that `summarises` takes the same arguments, but writes only what its segment does to the states."""
    names = [each.name for each in slots.flat()]
    parameters = [*[f"{name}_ptr" for name in names], "maps_ptr", *[f"{name}_strides" for name in names]]
    parameters += ["sizes", "lanes", "steps", "segments: tl.int32", "span: tl.int64"]
    yield listed(f"def {kernel_name(walk, summarises)}(", [*parameters, "LANES: tl.constexpr", "STAGES: tl.constexpr"], "):")
    written = Operands[Slot]() if summarises else slots
    yield f"    chunks = tl.cdiv(tl.cast(steps, tl.int64), {walk.chunk})"
    yield f"    lane, segment, first, end = own_chunks({None if summarises else 'maps_ptr'}, lanes, chunks, span, LANES)"
    for name, _, _ in Operands(*slots[:4], *written[4:]).flat():
        yield f"    {name}_rows = rows_of({name}_ptr, {name}_strides, lane, sizes)"
    for name, value, _ in (*slots.states, *slots.parameters):
        yield f"    {name} = tl.load({name}_rows).to({_type(value)})"
    yield from _start_summary(slots) if summarises else _start_walk(slots)
    yield "    for turn in tl.range(first, end, num_stages=STAGES):"
    yield from (f"        {line}" for line in _chunk(walk, slots, written, summarises))
    if summarises:
        entries = [each.name for each in slots.states] + [name for each in _slope_names(slots) for name in each]
        yield listed("    entries = (", entries, ",)")
        yield "    store_map(maps_ptr, entries, lane, segment, lanes, segments)"
    for state, last in zip(slots.states, written.lasts, strict=False):
        yield f"    tl.store({last.name}_rows, {state.name}, mask=end == chunks)"
    for name, _, _ in written.sums:
        yield f"    tl.store({name}_rows + segment * {name}_strides[-1], {name})"


def _start_walk(slots: Operands[Slot]) -> Iterator[str]:
    for number, (name, _, _) in enumerate(slots.states):
        yield f"    {name} = entering({name}, maps_ptr, {number}, lane, segment, lanes, segments)"
    for name, _, _ in slots.sums:
        yield f"    {name} = tl.zeros([LANES], tl.float64)"


def _start_summary(slots: Operands[Slot]) -> Iterator[str]:
    for name, _, _ in slots.states:
        yield f"    {name} = tl.where(segment == 0, {name}, 0)"
    for column, names in enumerate(_slope_names(slots)):
        for row, name in enumerate(names):
            yield f"    {name} = tl.full([LANES], {int(row == column)}, tl.float64)"


def _slope_names(slots: Operands[Slot]) -> list[list[str]]:
    """For each state at the segment's start, how it moves each one now."""
    return [[f"_{row.name}_by_{number}" for row in slots.states] for number in range(len(slots.states))]


def _chunk(walk: Walk, slots: Operands[Slot], written: Operands[Slot], summarises: bool) -> Iterator[str]:
    yield f"chunk = {'chunks - 1 - turn' if walk.reverse else 'turn'}"
    yield f"start = chunk * {walk.chunk}"
    yield f"count = tl.minimum(steps - start, {walk.chunk}).to(tl.int32)"
    for name, value, _ in slots.sequences:
        yield f"{name}_steps = load_steps({name}_rows, {name}_strides[-1], start, count, {walk.chunk}, {_type(value)})"
    for state, (name, _, _) in zip(slots.states, written.kept, strict=False):
        yield f"tl.store({name}_rows + chunk * {name}_strides[-1], {state.name})"
    given = [each.name for each in slots.parameters] + [f"{each.name}_steps[k]" for each in slots.sequences]
    if slots.replayed:
        yield from _replay(walk, slots.replayed, given)
    given = [f"{each.name}_steps[k]" for each in slots.replayed] + given
    yield from (f"{each.name}_steps = ()" for each in written.outputs)
    yield from (f"{name}_chunk = tl.zeros([LANES], {_type(value)})" for name, value, _ in written.sums)

    yield _loop(walk.chunk, walk.reverse)
    results = [each.name for each in slots.outputs] + [f"{each.name}_term" for each in slots.sums]
    yield from _advance("step", [each.name for each in slots.states], given, results)
    for names in _slope_names(slots) if summarises else ():
        yield from _advance("slopes", names, given)
    yield from (_collect(each.name, walk.reverse) for each in written.outputs)
    yield from (f"    {name}_chunk += tl.where(k < count, {name}_term, 0)" for name, _, _ in written.sums)

    for name, _, _ in written.outputs:
        yield f"store_steps({name}_rows, {name}_strides[-1], start, count, {name}_steps)"
    yield from (f"{name} += {name}_chunk" for name, _, _ in written.sums)


def _replay(walk: Walk, replayed: Sequence[Slot], given: Sequence[str]) -> Iterator[str]:
    for name, _, _ in replayed:
        yield f"{name} = tl.load({name}_rows + chunk * {name}_strides[-1])"
        yield f"{name}_steps = ()"
    yield _loop(walk.chunk, not walk.reverse)
    yield from (_collect(each.name, not walk.reverse) for each in replayed)
    yield from _advance("replay", [each.name for each in replayed], given)


def _loop(chunk: int, reverse: bool) -> str:
    return f"for k in tl.static_range({f'{chunk - 1}, -1, -1' if reverse else chunk}):"


def _collect(name: str, reverse: bool) -> str:
    """In the order of memory."""
    return f"    {name}_steps = ({name},) + {name}_steps" if reverse else f"    {name}_steps += ({name},)"


def _advance(function: str, states: Sequence[str], given: Sequence[str], others: Sequence[str] = ()) -> Iterator[str]:
    results = targets([*[f"{name}_next" for name in states], *others])
    yield f"    {results} = {function}({', '.join([*states, *given])})"
    yield from (f"    {name} = tl.where(k < count, {name}_next, {name})" for name in states)
