"""Writes a walk as Triton kernels."""

import itertools
from collections.abc import Iterator, Sequence

import torch

from gradops.recurrence import writing
from gradops.recurrence.operations import OPERATIONS
from gradops.recurrence.step import type_name
from gradops.recurrence.values import Value
from gradops.recurrence.walks import Operands, Slot, Walk
from gradops.recurrence.writing import identifier, indented, listed, targets

_IMPORTS = """import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradops.kit.gpu import round_down
from gradops.recurrence.gpu.arithmetic import divide, fmod, maximum, minimum, sqrt, tanh
from gradops.recurrence.gpu.segments import entering, own_tiles, store_map
from gradops.recurrence.gpu.tiles import load_tile, rows_of, steps_in, steps_of, store_tile"""
_RESERVED = f"""{_IMPORTS} step replay slopes maps sizes lanes steps chunks tiles segments span
LANES STEPS CHUNKS VECTOR lane segment first end turn tile coming chunk count k entries"""


def source(walk: Walk) -> str:
    slots = writing.named_slots(walk, _RESERVED)
    given = [*slots.parameters, *slots.sequences]
    results = [each.value for each in (*slots.lasts, *slots.outputs, *slots.sums)]
    parts = [_function("step", [*slots.states, *slots.replayed, *given, *walk.clock], results)]
    if slots.replayed:
        parts.append(_function("replay", [*slots.replayed, *given], walk.next_replayed))
    parts.append("\n".join(_kernel(walk, slots, summarises=False)))
    if walk.slopes:
        changes, moved = walk.slopes
        directions = [each._replace(value=change) for each, change in zip(slots.states, changes, strict=True)]
        parts.append(_function("slopes", [*directions, *slots.replayed, *given, *walk.clock], moved))
        parts.append("\n".join(_kernel(walk, slots, summarises=True)))
    return "\n\n\n@triton.jit\n".join([_IMPORTS, *parts]) + "\n"


def kernel_name(walk: Walk, summarises: bool) -> str:
    return identifier(walk.name) + "_summary" * summarises


def operand_names(walk: Walk) -> list[str]:
    return [each.name for each in writing.named_slots(walk, _RESERVED).flat()]


def _function(name: str, inputs: Sequence[Slot], results: Sequence[Value]) -> str:
    return writing.function(name, inputs, results, _spell, _RESERVED)


def _spell(value: Value, operands: Sequence[str]) -> str:
    if repr(value.number) == "-0.0":  # which `full` takes for 0
        return f"tl.full([], 0, {_type(value)}) * -1"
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
    parameters += ["sizes", "lanes", "steps: tl.int64", "segments: tl.int32", "span: tl.int64"]
    parameters += [f"{name}: tl.constexpr" for name in ("LANES", "STEPS", "VECTOR")]
    yield listed(f"def {kernel_name(walk, summarises)}(", parameters, "):")
    written = Operands[Slot]() if summarises else slots
    yield "    steps = round_down(steps, VECTOR)"
    yield f"    chunks, tiles = tl.cdiv(steps, {walk.chunk}), tl.cdiv(steps, STEPS)"
    yield f"    CHUNKS: tl.constexpr = STEPS // {walk.chunk}"
    maps = None if summarises else "maps_ptr"
    yield f"    lane, segment, first, end = own_tiles({maps}, lanes, tiles, span, LANES)"
    for name, _, _ in Operands(*slots[:4], *written[4:]).flat():
        yield f"    {name}_rows = rows_of({name}_strides, lane, sizes, VECTOR)"
    for name, value, _ in (*slots.states, *slots.parameters):
        loaded = f"tl.load({name}_ptr + {name}_rows).to({_type(value)})"
        yield f"    {name} = {f'tl.zeros([LANES], {_type(value)})' if value in walk.from_zero else loaded}"
    yield from _start_summary(slots) if summarises else _start_walk(slots)
    yield from indented(_load(slots, _tile_at("first", walk)))
    yield "    for turn in tl.range(first, end, num_stages=1):"
    yield from indented(indented(_tile(walk, slots, written, summarises)))
    if summarises:
        entries = itertools.chain([each.name for each in slots.states], *_slope_names(slots))
        yield listed("    entries = (", entries, ",)")
        yield "    store_map(maps_ptr, entries, lane, segment, lanes, segments)"
    for state, last in zip(slots.states, written.lasts, strict=False):
        yield f"    tl.store({last.name}_ptr + {last.name}_rows, {state.name}, mask=end == tiles)"
    for name, _, _ in written.sums:
        yield f"    tl.store({name}_ptr + {name}_rows + segment * {name}_strides[-1], {name})"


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
    """For each state at the segment's start, how it moves each one now. No user's name starts like these."""
    numbers = range(len(slots.states))
    return [[f"_slope_{row}{column}" for row in numbers] for column in numbers]


def _tile_at(turn: str, walk: Walk) -> str:
    return f"tiles - 1 - {turn}" if walk.reverse else turn


def _load(slots: Operands[Slot], tile: str) -> Iterator[str]:
    for name, _, _ in slots.sequences:
        yield f"{name}_tile = load_tile({name}_ptr, {name}_rows, {name}_strides, {tile}, steps, STEPS)"
    for name, _, _ in slots.replayed:
        yield f"{name}_tile = load_tile({name}_ptr, {name}_rows, {name}_strides, {tile}, chunks, CHUNKS)"


def _tile(walk: Walk, slots: Operands[Slot], written: Operands[Slot], summarises: bool) -> Iterator[str]:
    yield f"tile = {_tile_at('turn', walk)}"
    yield "count = steps_in(tile, steps, STEPS)"
    for name, value, _ in slots.sequences:
        yield f"{name}_steps = steps_of({name}_tile, STEPS, {_type(value)})"
    for name, value, _ in slots.replayed:
        yield f"{name}_starts = steps_of({name}_tile, CHUNKS, {_type(value)})"
    yield f"coming = {_tile_at('tl.minimum(turn + 1, end - 1)', walk)}  # it arrives while this one is walked"
    yield from _load(slots, "coming")
    yield from (f"{each.name}_steps = ()" for each in (*written.outputs, *written.kept))
    yield from (f"{name}_part = tl.zeros([LANES], {_type(value)})" for name, value, _ in written.sums)
    yield f"for chunk in tl.static_range({'CHUNKS - 1, -1, -1' if walk.reverse else 'CHUNKS'}):"
    yield from indented(_chunk(walk, slots, written, summarises))
    for name, _, _ in written.outputs:
        yield f"store_tile({name}_ptr, {name}_rows, {name}_strides, tile, steps, {name}_steps)"
    for name, _, _ in written.kept:
        yield f"store_tile({name}_ptr, {name}_rows, {name}_strides, tile, chunks, {name}_steps)"
    yield from (f"{name} += {name}_part" for name, _, _ in written.sums)


def _chunk(walk: Walk, slots: Operands[Slot], written: Operands[Slot], summarises: bool) -> Iterator[str]:
    for state, kept in zip(slots.states, written.kept, strict=False):
        yield _collect(kept.name, state.name, walk.reverse)
    given = [each.name for each in slots.parameters] + [f"{each.name}_steps[k]" for each in slots.sequences]
    if replayed := [each.name for each in slots.replayed]:
        yield from (f"{name}, {name}_steps = {name}_starts[chunk], ()" for name in replayed)
        yield _loop(walk.chunk, not walk.reverse)
        yield from indented(_collect(name, name, not walk.reverse) for name in replayed)
        yield from _advance("replay", replayed, given)
    given = [f"{name}_steps[k % {walk.chunk}]" for name in replayed] + given
    given += ["steps - 1 - tile * STEPS - k" if walk.reverse else "tile * STEPS + k"] * len(walk.clock)
    yield _loop(walk.chunk, walk.reverse)
    results = [each.name for each in slots.outputs] + [f"{each.name}_term" for each in slots.sums]
    yield from _advance("step", [each.name for each in slots.states], given, results)
    for names in _slope_names(slots) if summarises else ():
        yield from _advance("slopes", names, given)
    yield from indented(_collect(name, name, walk.reverse) for name, _, _ in written.outputs)
    yield from (f"    {name}_part += tl.where(k < count, {name}_term, 0)" for name, _, _ in written.sums)


def _loop(length: int, reverse: bool) -> str:
    start = f"chunk * {length}"
    bounds = f"{start} + {length - 1}, {start} - 1, -1" if reverse else f"{start}, {start} + {length}"
    return f"for k in tl.static_range({bounds}):"


def _collect(name: str, item: str, reverse: bool) -> str:
    """In the order of memory."""
    return f"{name}_steps = ({item},) + {name}_steps" if reverse else f"{name}_steps += ({item},)"


def _advance(
    function: str, states: Sequence[str], given: Sequence[str], others: Sequence[str] = ()
) -> Iterator[str]:
    results = targets([*[f"{name}_next" for name in states], *others])
    yield listed(f"    {results} = {function}(", [*states, *given], ")", width=writing.WIDTH - 12)
    yield from (f"    {name} = tl.where(k < count, {name}_next, {name})" for name in states)
