"""Writes a walk as a Numba kernel."""

from collections.abc import Iterator, Sequence

import torch

from gradops.recurrence import writing
from gradops.recurrence.operations import OPERATIONS
from gradops.recurrence.step import type_name
from gradops.recurrence.values import Value
from gradops.recurrence.walks import Operands, Slot, Walk
from gradops.recurrence.writing import identifier, indented, listed, targets

_IMPORTS = """import numpy as np

from gradops.kit.cpu import TaskKernel
from gradops.recurrence.cpu import elementary
from gradops.recurrence.cpu.tiles import WIDTH, load_steps, new_tile, own_lanes, rows_of, store_steps
from gradops.recurrence.cpu.tiles import exact, where"""
_RESERVED = (
    f"{_IMPORTS} step replay task strides sizes width steps outer first lanes lane chunk start count k cell"
)
_LANE, _CELL = "[lane]", "_steps[cell]"


def source(walk: Walk) -> str:
    slots = writing.named_slots(walk, _RESERVED)
    given = [*slots.parameters, *slots.sequences]
    results = [each.value for each in (*slots.lasts, *slots.outputs, *slots.sums)]
    # Replaying has given the next states too, so a step need not work them out again.
    nexts = [
        Slot(f"next_{each.name}", value, 0)
        for each, value in zip(slots.replayed, walk.next_replayed, strict=True)
    ]
    parts = [
        _IMPORTS,
        _function("step", [*slots.states, *slots.replayed, *nexts, *given, *walk.clock], results),
    ]
    if slots.replayed:
        parts.append(_function("replay", [*slots.replayed, *given], walk.next_replayed))
    return "\n\n\n".join([*parts, "\n".join(_kernel(walk, slots))]) + "\n"


def _function(name: str, inputs: Sequence[Slot], results: Sequence[Value]) -> str:
    return "@exact\n" + writing.function(name, inputs, results, _spell, _RESERVED)


def _spell(value: Value, operands: Sequence[str]) -> str:
    if value.operation in ("constant", "to"):
        return f"{_type(value)}({operands[0] if operands else writing.literal(value.number)})"
    text = OPERATIONS[value.operation].numba.format(*operands)
    if value.operation == "fmod" and not value.dtype.is_floating_point:
        text = "elementary.integer_fmod({}, {})".format(*operands)
    is_widened = not value.dtype.is_floating_point and value.dtype not in (torch.bool, torch.int64)
    return f"{_type(value)}({text})" if is_widened else text


def _type(value: Value) -> str:
    return "np.bool_" if value.dtype == torch.bool else f"np.{type_name(value.dtype)}"


def _tile_type(value: Value) -> str:
    return "np.uint8" if value.dtype == torch.bool else _type(value)


def _kernel(walk: Walk, slots: Operands[Slot]) -> Iterator[str]:
    names = [each.name for each in slots.flat()]
    yield "@TaskKernel"
    parameters = ["task", "strides", "sizes", "width", "steps", *[f"{name}_data" for name in names]]
    yield listed(f"def {identifier(walk.name)}(", parameters, "):")
    yield "    outer, first, lanes = own_lanes(task, sizes, width)"
    for number, name in enumerate(names):
        yield f"    {name}_rows = rows_of({name}_data, strides[{number}], sizes, outer, first)"
    for name, value, _ in (*slots.states, *slots.parameters, *slots.replayed):
        yield f"    {name} = new_tile(1, {_tile_type(value)})"
    for name, value, _ in (*slots.sequences, *slots.replayed, *slots.outputs):
        yield f"    {name}_steps = new_tile({walk.chunk}, {_tile_type(value)})"
    for name, value, _ in slots.replayed:
        yield f"    {name}_next = new_tile({walk.chunk}, {_tile_type(value)})"
    for name, _, _ in slots.sums:
        yield f"    {name} = new_tile(1, np.float64)"
    zeros = [each for each in slots.states if each.value in walk.from_zero] + [*slots.sums]
    for name, _, _ in [each for each in (*slots.states, *slots.parameters) if each not in zeros]:
        yield f"    load_steps({name}, {name}_rows, lanes, 0, 1)"
    if zeros:
        yield "    for lane in range(lanes):"
        yield f"        {' = '.join(_places(zeros, _LANE))} = 0"
    yield f"    for chunk in {_range(f'(steps + {walk.chunk - 1}) // {walk.chunk}', walk.reverse)}:"
    yield from indented(indented(_chunk(walk, slots)))
    for tile, (name, _, _) in zip([*slots.states, *slots.sums], [*slots.lasts, *slots.sums], strict=True):
        yield f"    store_steps({tile.name}, {name}_rows, lanes, 0, 1)"


def _chunk(walk: Walk, slots: Operands[Slot]) -> Iterator[str]:
    yield f"start = chunk * {walk.chunk}"
    yield f"count = min(steps - start, {walk.chunk})"
    for name, _, _ in slots.sequences:
        yield f"load_steps({name}_steps, {name}_rows, lanes, start, count)"
    for state, (name, _, _) in zip(slots.states, slots.kept, strict=False):
        yield f"store_steps({state.name}, {name}_rows, lanes, chunk, 1)"
    given = _read(slots.parameters, _LANE) + _read(slots.sequences, _CELL)
    if replayed := slots.replayed:
        yield from (f"load_steps({name}, {name}_rows, lanes, chunk, 1)" for name, _, _ in replayed)
        yield from _loops(not walk.reverse)
        yield from (f"        {name}_steps[cell] = {name}[lane]" for name, _, _ in replayed)
        yield _call(_places(replayed, _LANE), "replay", _read(replayed, _LANE) + given)
        yield from (f"        {name}_next[cell] = {name}[lane]" for name, _, _ in replayed)
        given = _read(replayed, _CELL) + _read(replayed, "_next[cell]") + given
    yield from _loops(walk.reverse)
    given += ["steps - 1 - start - k" if walk.reverse else "start + k"] * len(walk.clock)
    results = _places(slots.states, _LANE) + _places(slots.outputs, _CELL) + _places(slots.sums, "_term")
    yield _call(results, "step", _read(slots.states, _LANE) + given)
    yield from (f"        {name}[lane] += {name}_term" for name, _, _ in slots.sums)
    for name, _, _ in slots.outputs:
        yield f"store_steps({name}_steps, {name}_rows, lanes, start, count)"


def _call(results: Sequence[str], function: str, arguments: Sequence[str]) -> str:
    return listed(f"        {targets(results)} = {function}(", arguments, ")", width=writing.WIDTH - 8)


def _loops(reverse: bool) -> list[str]:
    return [
        f"for k in {_range('count', reverse)}:",
        "    for lane in range(lanes):",
        "        cell = k * WIDTH + lane",
    ]


def _range(end: str, reverse: bool) -> str:
    return f"range({end} - 1, -1, -1)" if reverse else f"range({end})"


def _places(slots: Sequence[Slot], suffix: str) -> list[str]:
    return [each.name + suffix for each in slots]


def _read(slots: Sequence[Slot], suffix: str) -> list[str]:
    return [name + suffix + " != 0" * (value.dtype == torch.bool) for name, value, _ in slots]
