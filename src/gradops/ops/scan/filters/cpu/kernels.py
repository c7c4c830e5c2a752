"""The tasks, each of which takes a row or a segment of one, a block at a time.

All segments but a row's first start at rest. `mend_segments` then walks each again from its true start, only
for as long as that start still matters.
"""

from typing import Any, NamedTuple

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, helper, inlined
from gradops.ops.scan.filters.cpu.blocks import BLOCK, add_products, filter_block, read, write

# So far below rounding that it stays there where clustered poles make it grow for a while.
NEGLIGIBLE = 1e-24


class Coefficients(NamedTuple):
    distinct: Array
    of_row: Array
    """Which of those each row of x uses."""


class _Stages(NamedTuple):
    """One row's filters, divided by their a[0], which are the `scales`."""

    taps: Array
    feedback: Array
    scales: Array


@TaskKernel
def filter_segment(
    task: int, x: Array, b: Coefficients, a: Coefficients, reverse: bool, out: Array, states: Array
) -> None:
    """`states` is (row, segment, stage, order). It holds those before each segment, and then those after."""
    row, segment = divmod(task, states.shape[1])
    stages, (first, end) = _stages_of(b, a, row), _extent(segment, states.shape[1], x.shape[1])
    _walk(x[row], first, end, reverse, stages, states[row, segment], out[row])


@TaskKernel
def mend_segments(
    row: int, x: Array, b: Coefficients, a: Coefficients, reverse: bool, out: Array, states: Array
) -> None:
    stages, silence, echo = _stages_of(b, a, row), np.zeros(BLOCK, x.dtype), np.empty(BLOCK, out.dtype)
    for segment in range(1, states.shape[1]):
        time, end = _extent(segment, states.shape[1], x.shape[1])
        state, left_of_start = states[row, segment - 1].copy(), states[row, segment - 1].copy()
        halfway = (time + end) // 2  # beyond it, following the start too would cost more than it can save
        while time + BLOCK <= halfway and not _is_negligible(left_of_start, state):
            _walk(x[row], time, time + BLOCK, reverse, stages, state, out[row])
            _walk(silence, 0, BLOCK, reverse, stages, left_of_start, echo)
            time += BLOCK
        if not _is_negligible(left_of_start, state):
            _walk(x[row], time, end, reverse, stages, state, out[row])
            _assign(states[row, segment], state)


@TaskKernel
def correlate_row(
    row: int, grad: Array, x: Array, y: Any, a: Coefficients, reverse: bool, out: Array
) -> None:
    """Walks u = grad / A in this direction. Each block of it meets the samples that come at or after it."""
    own, lags, length = a.distinct[a.of_row[row]], out.shape[2], x.shape[1]
    taps, feedback, state = np.full(1, 1 / own[0]), own / -own[0], np.zeros(len(own) - 1)
    samples, u = np.empty(BLOCK + lags), np.empty(BLOCK + len(state))
    for time in range(0, length, BLOCK):
        count, reach = min(BLOCK, length - time), min(BLOCK + lags, length - time)
        read(grad[row], time, reverse, samples[:count])
        filter_block(samples[:count], taps, feedback, state, u)
        read(x[row], time, reverse, samples[:reach])
        add_products(u[:count], samples[:reach], out[row, 0])
        if y is not None:
            read(y[row], time, reverse, samples[:reach])
            add_products(u[:count], samples[:reach], out[row, 1])


@inlined
def _extent(segment: int, segments: int, length: int) -> tuple[int, int]:
    return segment * length // segments, (segment + 1) * length // segments


@helper
def _stages_of(b: Coefficients, a: Coefficients, row: int) -> _Stages:
    taps, feedback = b.distinct[b.of_row[row]].copy(), a.distinct[a.of_row[row]].copy()
    scales = feedback[:, 0].copy()
    for stage, scale in enumerate(scales):
        _divide(taps[stage], scale)
        _divide(feedback[stage], -scale)
    return _Stages(taps, feedback, scales)


@helper
def _walk(x: Array, first: int, end: int, reverse: bool, stages: _Stages, states: Array, out: Array) -> None:
    """Fills that part of `out`, and advances the states."""
    samples, sums = np.empty(BLOCK + states.shape[1]), np.empty(BLOCK + states.shape[1])
    for stage, scale in enumerate(stages.scales):
        _divide(states[stage], scale)
    for time in range(first, end, BLOCK):
        count = min(BLOCK, end - time)
        read(x, time, reverse, samples[:count])
        for stage in range(len(states)):
            filter_block(samples[:count], stages.taps[stage], stages.feedback[stage], states[stage], sums)
            samples, sums = sums, samples
        write(out, time, reverse, samples[:count])
    for stage, scale in enumerate(stages.scales):
        _divide(states[stage], 1 / scale)


@inlined
def _divide(values: Array, divisor: float) -> None:
    for place in range(len(values)):
        values[place] /= divisor


@inlined
def _assign(target: Array, source: Array) -> None:
    for index in np.ndindex(target.shape):
        target[index] = source[index]


@inlined
def _is_negligible(part: Array, whole: Array) -> bool:
    """In every stage. What is not finite never is."""
    for stage in range(len(part)):
        size = _size(part[stage])
        if not (size == 0 or size < NEGLIGIBLE * _size(whole[stage])):
            return False
    return True


@inlined
def _size(state: Array) -> float:
    total = 0.0
    for entry in state:
        total += abs(entry)
    return total
