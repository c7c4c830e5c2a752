"""The loops around a function that advances one lane by one step, and how threads share them.

That function takes the state before, a `Cell` and the operands. It writes the step's results, and returns
the new state and the factor by which the old one entered it. States are float64 or complex128.

Too few rows for the threads are cut into segments. Each starts from an estimate of the state before it, made
from products of gates. Those can overflow or miss a distant NaN, so a segment whose estimate turns out to be
wrong is walked again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array
from gradops._core.cpu import PARALLEL_WORK, TaskKernel, helper, inlined, thread_count
from gradops._core.layout import cdiv
from gradops.ops.scan.cpu.cells import Cell
from gradops.ops.scan.cpu.lanes import Extent, parts

# Below this, the two further launches cost more than the threads save.
SHORTEST_SHARED_ROW = 2 * PARALLEL_WORK
# An estimate leaves out the steps whose weight is less.
NEGLIGIBLE = 1e-18
# The relative error that an estimate may have, by whether the results are in double precision.
TOLERANCE = {True: 1e-12, False: 1e-9}


class Segments(NamedTuple):
    """Those that one launch works on. With none, it walks whole rows."""

    numbers: Array
    """Counted through all the rows."""
    states: Array
    """Before each segment, and on return after it."""
    products: Array
    """If there is room for the products of their gates, the segments are only rehearsed."""
    in_a_row: int


def _segments(numbers: Array, states: Array, in_a_row: int, rehearse: bool = False) -> Segments:
    return Segments(numbers, states, np.empty(len(states) * rehearse, states.dtype), in_a_row)


_WHOLE_ROWS = {
    is_complex: _segments(np.empty(0, np.int64), np.empty(0, complex if is_complex else float), 1)
    for is_complex in (False, True)
}


def segment_count(out: Tensor, dim: int) -> int:
    """For each row of a contiguous result. It is two for each thread, which walks them together."""
    steps = out.shape[dim]
    if steps < SHORTEST_SHARED_ROW or out.stride(dim) > 2:  # else lanes advance side by side
        return 1
    threads = thread_count(steps)
    return max(1, 2 * (threads // (out.numel() // steps))) if threads > 1 else 1


def walk(
    kernel: TaskKernel,
    dim: int,
    descending: bool,
    starts: bool,
    tensors: Sequence[Any],
    *numbers: Any,
    in_a_row: int = 0,
) -> None:
    """The kernel's operands are the tensors, of which the first is a contiguous result, and the numbers."""
    out = tensors[0]
    in_a_row, whole_rows = in_a_row or segment_count(out, dim), _WHOLE_ROWS[out.is_complex()]
    for extent, operands in parts(dim, descending, starts, *tensors):
        if in_a_row == 1:
            kernel(extent, whole_rows, *operands, *numbers, tasks=extent.tasks, work=out.numel())
        else:
            _walk_in_segments(kernel, extent, (*operands, *numbers), in_a_row, out)


def _walk_in_segments(
    kernel: TaskKernel, extent: Extent, operands: Sequence[Any], in_a_row: int, out: Tensor
) -> None:
    def run(numbers: Array, states: Array, rehearse: bool = False) -> Segments:
        segments = _segments(numbers.flatten(), states.flatten(), in_a_row, rehearse)
        tasks = numbers.size if rehearse else cdiv(numbers.size, 2)
        kernel(extent, segments, *operands, tasks=tasks, work=out.numel())
        return segments._replace(states=segments.states.reshape(numbers.shape))

    numbers = np.arange(extent.groups * extent.lanes * in_a_row).reshape(-1, in_a_row)
    before = np.zeros(numbers.shape, complex if out.is_complex() else float)
    tolerance = TOLERANCE[out.dtype in (torch.float64, torch.complex128)]
    with np.errstate(all="ignore"):
        _, sums, products, _ = run(numbers[:, :-1], before[:, :-1], rehearse=True)
        for place, product in enumerate(products.reshape(sums.shape).T):
            before[:, place + 1] = sums[:, place] + product * before[:, place]
        after = run(numbers, before).states
        for place in range(1, in_a_row):
            actual = after[:, place - 1]
            is_wrong = ~_agree(before[:, place], actual, tolerance)
            if is_wrong.any():
                after[is_wrong, place] = run(numbers[is_wrong, place], actual[is_wrong]).states


def _agree(estimate: Array, actual: Array, tolerance: float) -> Array:
    return (estimate == actual) | (abs(estimate - actual) < tolerance * abs(actual))


class _Run(NamedTuple):
    """Some consecutive steps of one lane."""

    group: int
    lane: int
    segment: int
    first: int
    steps: int


@inlined
def _run_of(extent: Extent, segments: Segments, place: int) -> _Run:
    if place >= len(segments.numbers):
        return _Run(0, 0, 0, 0, 0)
    row, segment = divmod(segments.numbers[place], segments.in_a_row)
    first, end = (
        segment * extent.steps // segments.in_a_row,
        (segment + 1) * extent.steps // segments.in_a_row,
    )
    return _Run(row // extent.lanes, row % extent.lanes, segment, first, end - first)


@inlined
def _cell(run: _Run, step: int, extent: Extent, is_rehearsal: bool) -> Cell:
    return Cell(run.group, run.lane, run.first + step, extent, run.segment, step == 0, is_rehearsal)


def walker(advance: Callable[..., tuple[Any, Any]]) -> Any:
    """The body of a `TaskKernel` for `walk`. Only one that is no closure can be cached."""

    @inlined
    def walk_two(one: _Run, other: _Run, state: Any, other_state: Any, extent: Extent, operands: Any) -> Any:
        """Each step waits for the one before it, and a second run fills that wait."""
        for step in range(max(one.steps, other.steps)):
            if step < one.steps:
                state, _ = advance(state, _cell(one, step, extent, False), *operands)
            if step < other.steps:
                other_state, _ = advance(other_state, _cell(other, step, extent, False), *operands)
        return state, other_state

    @inlined
    def rehearse(run: _Run, zero: Any, extent: Extent, operands: Any) -> Any:
        """From the run's end, so that it can stop where the earlier steps no longer count."""
        total, product = zero, zero + 1
        for step in range(run.steps - 1, -1, -1):
            term, gate = advance(zero, _cell(run, step, extent, True), *operands)
            total, product = total + product * term, product * gate
            if abs(product.real) + abs(product.imag) < NEGLIGIBLE:
                return total, zero
        return total, product

    @helper
    def do_task(task: int, extent: Extent, segments: Segments, *operands: Any) -> None:
        states, zero = segments.states, segments.states.dtype.type(0)
        if len(segments.products):
            run = _run_of(extent, segments, task)
            states[task], segments.products[task] = rehearse(run, zero, extent, operands)
            return
        blocks, state, other_state = extent.tasks // extent.groups, zero, zero
        if len(states):
            one, other = _run_of(extent, segments, 2 * task), _run_of(extent, segments, 2 * task + 1)
            state, other_state = states[2 * task], states[2 * task + (other.steps > 0)]
        else:
            # Tasks follow the walk's direction through memory, so that the prefetcher sees unbroken streams.
            group, block = divmod(extent.tasks - 1 - task if extent.descending else task, blocks)
            if extent.lanes_a_task > 2:
                first = block * extent.lanes_a_task
                lanes = np.zeros(min(extent.lanes_a_task, extent.lanes - first), states.dtype)
                for step in range(extent.steps):
                    for lane in range(len(lanes)):
                        cell = Cell(group, first + lane, step, extent, 0, step == 0, False)
                        lanes[lane], _ = advance(lanes[lane], cell, *operands)
                return
            one = _Run(group, block, 0, 0, extent.steps)
            other = _Run(group, block + blocks, 0, 0, extent.steps if block + blocks < extent.lanes else 0)
        state, other_state = walk_two(one, other, state, other_state, extent, operands)
        if len(states):
            states[2 * task] = state
            if other.steps:
                states[2 * task + 1] = other_state

    return do_task
