"""Reduces each run of equal keys. Each task takes as many entries, so skewed keys cost nothing extra.

A run within one task goes straight to the output. The parts of the others are carried to one more task.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, filling
from gradops._core.cpu import TaskKernel, inlined, thread_count
from gradops._core.layout import cdiv
from gradops.ops.gather.cpu.memory import LOOK_AHEAD
from gradops.ops.gather.segments.cpu.terms import (
    GATES,
    as_table,
    by_entry,
    constant,
    element,
    entry_at,
    level_of,
    passed,
    prefetch_row,
)
from gradops.ops.gather.terms import Reduction, Terms

SUM, MIN, MAX = range(3)
_REDUCTIONS = {"sum": SUM, "mean": SUM, "min": MIN, "max": MAX, "peak": MAX}


class Options(NamedTuple):
    reduce: tuple[int, ...]
    gate: tuple[int, ...]
    is_mean: bool
    is_transposed: bool
    heads: int
    nothing: Any
    """What a total starts from."""
    empty: Any


def reduce_runs(
    terms: Terms,
    keys: Tensor,
    order: Tensor | None,
    lengths: Tensor,
    reduce: Reduction,
    trailing: int,
    out: Tensor,
) -> None:
    gate, heads = terms.gate, terms.heads(keys.numel())
    values, x, peaks = (as_table(each, trailing) for each in (terms.values, gate.x, gate.peaks))
    factors, weight = (by_entry(each, keys, heads) for each in (terms.factors, gate.weight))
    operands = values, by_entry(terms.rows, keys), factors, x, weight, peaks
    with filling(out) as buffer:
        result = as_table(buffer, trailing)
        groups, size, width = result.shape
        work = groups * (keys.shape[-1] + size) * width
        chunks = cdiv(thread_count(work), groups)
        carried = np.empty((groups, 2 * chunks, width), _total_type(reduce, result.dtype))
        carried_keys = np.empty((math.prod(keys.shape[:-1]), 2 * chunks), np.int32)
        options = Options(
            constant(_REDUCTIONS[reduce]),
            constant(GATES.index(gate.kind)),
            reduce == "mean",
            terms.is_transposed,
            heads,
            carried.dtype.type(_identity(reduce, out.dtype)),
            result.dtype.type(-math.inf if reduce == "peak" else 0),
        )
        shared = by_entry(lengths, lengths), options, carried, carried_keys, result
        _walk(
            *operands, by_entry(keys, keys), by_entry(order, keys), *shared, tasks=groups * chunks, work=work
        )
        if chunks > 1:
            _join(*shared, tasks=groups, work=0)


def _total_type(reduce: Reduction, dtype: Any) -> Any:
    """An extreme of floats is exact in their own type."""
    return dtype if dtype == np.int64 or (dtype == np.float32 and _REDUCTIONS[reduce] != SUM) else np.float64


def _identity(reduce: Reduction, dtype: torch.dtype) -> float:
    if reduce in ("sum", "mean"):
        return 0
    least, most = (-(2**63), 2**63 - 1) if dtype == torch.int64 else (-math.inf, math.inf)
    return most if reduce == "min" else least


@TaskKernel
def _walk(
    task: int,
    values: Array | None,
    index: Array | None,
    factors: Array | None,
    x: Array | None,
    weight: Array | None,
    peaks: Array | None,
    keys: Array,
    order: Array | None,
    lengths: Array,
    options: Options,
    carried: Array,
    carried_keys: Array,
    out: Array,
) -> None:
    """A run's total waits in `carried` if the run enters the chunk, or leaves it. Unused keys are -1."""
    reduce, gate, heads, nothing = len(options.reduce), len(options.gate), options.heads, options.nothing
    chunks = carried.shape[1] // 2
    group, chunk = divmod(task, chunks)
    item, (size, width), entries = group // (len(out) // len(keys)), out.shape[1:], keys.shape[1]
    for segment in range(chunk * size // chunks, (chunk + 1) * size // chunks):
        if lengths[item, segment] == 0:
            out[group, segment] = options.empty

    first, end = chunk * entries // chunks, (chunk + 1) * entries // chunks
    entering = keys[item, first] if 0 < first < entries and keys[item, first - 1] == keys[item, first] else -1
    leaving = keys[item, end] if 0 < end < entries and keys[item, end - 1] == keys[item, end] else -1
    total, depth = np.full(width, nothing), width // heads
    carried[group, 2 * chunk] = nothing
    for place in range(first, end):
        coming = _row(index, item, entry_at(order, item, min(place + LOOK_AHEAD, end - 1)))
        prefetch_row(values, group, coming)
        if options.is_transposed:
            prefetch_row(peaks, group, coming)
        else:
            prefetch_row(x, group, coming)
        key, entry = keys[item, place], entry_at(order, item, place)
        row = _row(index, item, entry)
        x_row, peak_row = (key, row) if options.is_transposed else (row, key)
        for head in range(heads):
            factor, slope = element(factors, item, entry, head), element(weight, item, entry, head)
            for offset in range(depth):
                column = np.uint64(head * depth + offset)
                term = _term(element(values, group, row, column), factor)
                if x is not None:
                    level = level_of(x[group, x_row, column], slope)
                    term = passed(term, level, element(peaks, group, peak_row, column), gate, nothing)
                total[column] = _combined(total[column], term, reduce)
        if place + 1 == entries or keys[item, place + 1] != key:
            if key == entering:
                _move(total, 1, nothing, carried[group, 2 * chunk])
            else:
                _move(total, lengths[item, key] if options.is_mean else 1, nothing, out[group, key])
    _move(total, 1, nothing, carried[group, 2 * chunk + 1])
    carried_keys[item, 2 * chunk], carried_keys[item, 2 * chunk + 1] = entering, leaving


@TaskKernel
def _join(group: int, lengths: Array, options: Options, carried: Array, keys: Array, out: Array) -> None:
    item, reduce, nothing = group // (len(out) // len(keys)), len(options.reduce), options.nothing
    total = np.full(out.shape[2], nothing)
    for place, key in enumerate(keys[item]):
        if key >= 0:
            for column in range(len(total)):
                total[column] = _combined(total[column], carried[group, place, column], reduce)
            if keys[item, place + 1] != key:
                _move(total, lengths[item, key] if options.is_mean else 1, nothing, out[group, key])


@inlined
def _row(index: Array | None, item: int, entry: int) -> int:
    return entry if index is None else index[item, entry]


@inlined
def _term(value: Any, factor: Any) -> Any:
    if value is None:
        return level_of(np.int8(1), factor)  # Numba joins the two types, and this one widens no other
    return level_of(value, factor)


@inlined
def _combined(total: Any, term: Any, reduce: int) -> Any:
    """An extreme keeps a NaN."""
    if reduce == SUM:
        return total + term
    return np.minimum(total, term) if reduce == MIN else np.maximum(total, term)


@inlined
def _move(total: Array, divisor: int, nothing: Any, out: Array) -> None:
    """It leaves the total ready for the next run."""
    if divisor == 1:
        for column in range(len(total)):
            out[column], total[column] = total[column], nothing
    else:
        for column in range(len(total)):
            out[column], total[column] = total[column] / divisor, nothing
