"""The gradient of the weights: for each entry and head, a source's row times a segment's."""

from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, filling
from gradops._core.cpu import TaskKernel, summing
from gradops._core.layout import cdiv
from gradops.ops.gather.cpu.memory import LOOK_AHEAD
from gradops.ops.gather.segments.cpu.terms import (
    GATES,
    as_table,
    by_entry,
    element,
    entry_at,
    level_of,
    passed,
    prefetch_row,
)
from gradops.ops.gather.terms import Terms

ENTRIES_A_TASK = 1024


def dots(
    terms: Terms, by_segment: Tensor, keys: Tensor, order: Tensor | None, trailing: int, out: Tensor
) -> None:
    gate, heads = terms.gate, out.numel() // keys.numel()
    tables = [as_table(each, trailing) for each in (terms.values, by_segment, gate.x, gate.peaks)]
    entries = [by_entry(each, keys) for each in (keys, order, terms.rows)]
    items, _, width = tables[1].shape
    operands = *entries, *tables, by_entry(gate.weight, keys, heads), GATES.index(gate.kind)
    tasks = items * cdiv(keys.shape[-1], ENTRIES_A_TASK)
    with filling(out) as buffer:
        _dots(*operands, by_entry(buffer, keys, heads), tasks=tasks, work=keys.numel() * width)


@TaskKernel
def _dots(
    task: int,
    keys: Array,
    order: Array | None,
    index: Array,
    by_source: Array | None,
    by_segment: Array,
    x: Array | None,
    peaks: Array | None,
    weight: Array | None,
    gate: int,
    out: Array,
) -> None:
    _, entries, heads = out.shape
    item, part = divmod(task, (entries + ENTRIES_A_TASK - 1) // ENTRIES_A_TASK)
    depth = by_segment.shape[2] // heads
    terms = np.empty(depth)
    for place in range(part * ENTRIES_A_TASK, min((part + 1) * ENTRIES_A_TASK, entries)):
        coming = entry_at(order, item, min(place + LOOK_AHEAD, entries - 1))
        prefetch_row(by_source, item, index[item, coming])
        entry, segment = entry_at(order, item, place), keys[item, place]
        row = index[item, entry]
        for head in range(heads):
            slope = element(weight, item, entry, head)
            for offset in range(depth):
                column = np.uint64(head * depth + offset)
                term = level_of(by_segment[item, segment, column], element(by_source, item, row, column))
                if x is not None:
                    level = level_of(x[item, row, column], slope)
                    term = passed(term, level, element(peaks, item, segment, column), gate, 0.0)
                terms[offset] = term
            out[item, entry, head] = _sum(terms)


@summing
def _sum(terms: Array) -> Any:
    total = 0.0
    for place in range(len(terms)):
        total += terms[place]
    return total
