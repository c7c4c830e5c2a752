"""Shares out long rows among more threads than there are rows.

Each segment of a row starts from an estimate of the state before it, made from products of gates. Those can
overflow or miss a distant NaN, so a segment whose estimate turns out to be wrong is walked again.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, inlined, thread_count
from gradops._core.layout import cdiv
from gradops.ops.scan.cpu.cells import Cell
from gradops.ops.scan.cpu.lanes import Extent

# Below this, the further launch and the checks cost more than the threads save.
SHORTEST_SHARED_ROW = 1 << 17
# An estimate leaves out the steps whose weight is less.
NEGLIGIBLE = 1e-18
# The relative error that an estimate may have, for results in single and in double precision.
TOLERANCE, DOUBLE_TOLERANCE = 1e-9, 1e-12


class Segments(NamedTuple):
    """Those that one launch works on, two to a task."""

    numbers: Array
    """Counted through all the rows."""
    in_a_row: int
    states: Array
    """Before each segment, and on return after it."""
    products: Array
    """Of each segment's gates. Only a rehearsal finds them."""
    is_rehearsal: bool


def segment_count(out: Tensor, dim: int) -> int:
    """For each row of a contiguous result: 1, or two for each of the row's threads."""
    steps = out.shape[dim]
    if steps < SHORTEST_SHARED_ROW or out.stride(dim) > 2:  # more lanes advance side by side
        return 1
    threads = thread_count(out.numel()) // (out.numel() // steps)
    return 2 * threads if threads > 1 else 1


def walk_in_segments(
    kernel: TaskKernel, extent: Extent, zero: complex, in_a_row: int, operands: Sequence[Any], out: Tensor
) -> None:
    def run(numbers: Array, states: Array, is_rehearsal: bool = False) -> tuple[Array, Array]:
        products = np.full(states.size, zero)
        found = Segments(numbers.flatten(), in_a_row, states.flatten(), products, is_rehearsal)
        kernel(extent, zero, found, *operands, tasks=cdiv(numbers.size, 2), work=out.numel())
        return found.states.reshape(numbers.shape), products.reshape(numbers.shape)

    numbers = np.arange(extent.groups * extent.lanes * in_a_row).reshape(-1, in_a_row)
    before = np.full(numbers.shape, zero)
    tolerance = DOUBLE_TOLERANCE if out.dtype in (torch.float64, torch.complex128) else TOLERANCE
    with np.errstate(all="ignore"):
        sums, products = run(numbers[:, :-1], before[:, :-1], is_rehearsal=True)
        for place in range(in_a_row - 1):
            before[:, place + 1] = sums[:, place] + products[:, place] * before[:, place]
        after, _ = run(numbers, before)
        for place in range(1, in_a_row):
            estimate, actual = before[:, place], after[:, place - 1]
            is_wrong = ~((estimate == actual) | (abs(estimate - actual) < tolerance * abs(actual)))
            if is_wrong.any():
                after[is_wrong, place], _ = run(numbers[is_wrong, place], actual[is_wrong])


class _Run(NamedTuple):
    """The steps of one segment, which is at `place` in its launch."""

    place: int
    group: int
    lane: int
    segment: int
    first: int
    steps: int


@inlined
def _run_of(extent: Extent, segments: Segments, place: int) -> _Run:
    if place == len(segments.numbers):
        return _Run(place - 1, 0, 0, 0, 0, 0)
    row, segment = divmod(segments.numbers[place], segments.in_a_row)
    first = segment * extent.steps // segments.in_a_row
    end = (segment + 1) * extent.steps // segments.in_a_row
    return _Run(place, row // extent.lanes, row % extent.lanes, segment, first, end - first)


@inlined
def _cell(run: _Run, step: int, extent: Extent, is_rehearsal: bool) -> Cell:
    return Cell(run.group, run.lane, run.first + step, extent, run.segment, run.first, is_rehearsal)


@inlined
def _counts(product: Any) -> bool:
    return abs(product.real) + abs(product.imag) >= NEGLIGIBLE


def segment_walker(advance: Callable[..., tuple[Any, Any]]) -> Any:
    """Each step waits for the one before it, so a task interleaves two segments."""

    @inlined
    def walk(one: _Run, other: _Run, extent: Extent, states: Array, operands: Any) -> None:
        state, other_state = states[one.place], states[other.place]
        for step in range(max(one.steps, other.steps)):
            if step < one.steps:
                state, _ = advance(state, _cell(one, step, extent, False), *operands)
            if step < other.steps:
                other_state, _ = advance(other_state, _cell(other, step, extent, False), *operands)
        states[other.place], states[one.place] = other_state, state

    @inlined
    def extended(run: _Run, taken: int, span: Any, extent: Extent, zero: Any, operands: Any) -> Any:
        """The sum of a run's last steps and the product of their gates, with one more step."""
        total, product = span
        if taken >= run.steps or not _counts(product):
            return span
        term, gate = advance(zero, _cell(run, run.steps - 1 - taken, extent, True), *operands)
        return total + product * term, product * gate

    @helper
    def do_task(task: int, extent: Extent, zero: Any, segments: Segments, *operands: Any) -> None:
        one, other = _run_of(extent, segments, 2 * task), _run_of(extent, segments, 2 * task + 1)
        if not segments.is_rehearsal:
            walk(one, other, extent, segments.states, operands)
            return
        span, other_span = (zero, zero + 1), (zero, zero + (other.steps > 0))
        for taken in range(max(one.steps, other.steps)):
            if not (_counts(span[1]) or _counts(other_span[1])):
                break
            span = extended(one, taken, span, extent, zero, operands)
            other_span = extended(other, taken, other_span, extent, zero, operands)
        segments.states[other.place], segments.products[other.place] = other_span
        segments.states[one.place], segments.products[one.place] = span

    return do_task
