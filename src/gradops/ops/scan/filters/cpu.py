"""The filters in Numba. A task takes one row, a block at a time, in float64."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_array, as_rows, filling_rows, item_numbers
from gradops._core.cpu import TaskKernel, inlined, summing

# The few arrays of one block stay in the first-level cache.
BLOCK = 512


def linear_filter(
    x: Tensor,
    b: Tensor,
    a: Tensor,
    initial: Tensor | None,
    reverse: bool,
    dtype: torch.dtype,
    out: Tensor,
    state: Tensor,
) -> None:
    b, a, state = b.unsqueeze(-2), a.unsqueeze(-2), state.unsqueeze(-2)
    _filter_in_stages(x, b, a, None if initial is None else initial.unsqueeze(-2), reverse, out, state)


def filter_sections(x: Tensor, sections: Tensor, initial: Tensor | None, out: Tensor, state: Tensor) -> None:
    _filter_in_stages(x, sections[..., :3], sections[..., 3:], initial, False, out, state)


def lagged_products(
    grad: Tensor, x: Tensor, y: Tensor | None, a: Tensor, lags: int, reverse: bool, out: Tensor
) -> None:
    signals = as_rows(x), None if y is None else as_rows(y)
    sums = out.zero_().numpy().reshape(-1, *out.shape[-2:])
    work = x.numel() * lags
    _correlate_row(as_rows(grad), *signals, *_for_rows(a, x), not reverse, sums, tasks=len(sums), work=work)


def _filter_in_stages(
    x: Tensor, b: Tensor, a: Tensor, initial: Tensor | None, reverse: bool, out: Tensor, state: Tensor
) -> None:
    """The coefficients and the states have a row for each stage."""
    if initial is None:
        state.zero_()
    else:
        state.copy_(initial)
    with filling_rows(out) as outputs:
        rows, work = len(outputs), x.numel() * b.shape[-2] * (b.shape[-1] + a.shape[-1]) // 2
        states = state.numpy().reshape(rows, *state.shape[-2:])
        _filter_row(as_rows(x), *_for_rows(b, x), *_for_rows(a, x), reverse, outputs, states, tasks=rows, work=work)


def _for_rows(coefficients: Tensor, x: Tensor) -> tuple[Array, Array]:
    """The distinct filters' coefficients, and which of them each row of x uses."""
    batch, own = coefficients.shape[: x.ndim - 1], coefficients.shape[x.ndim - 1 :]
    return as_array(coefficients, torch.float64).reshape(-1, *own), item_numbers(batch, x.shape[:-1])


@TaskKernel
def _filter_row(
    row: int,
    x: Array,
    b: Array,
    b_rows: Array,
    a: Array,
    a_rows: Array,
    reverse: bool,
    out: Array,
    state: Array,
) -> None:
    taps, feedback, states = b[b_rows[row]].copy(), a[a_rows[row]].copy(), state[row]
    scales = feedback[:, 0].copy()
    for stage, scale in enumerate(scales):
        _divide(taps[stage], scale)
        _divide(feedback[stage], -scale)
        _divide(states[stage], scale)
    samples, sums = np.empty(BLOCK + state.shape[2]), np.empty(BLOCK + state.shape[2])
    for time in range(0, x.shape[1], BLOCK):
        count = min(BLOCK, x.shape[1] - time)
        _read(x[row], time, reverse, samples[:count])
        for stage in range(len(states)):
            _filter_block(samples[:count], taps[stage], feedback[stage], states[stage], sums)
            samples, sums = sums, samples
        _write(out[row], time, reverse, samples[:count])
    for stage, scale in enumerate(scales):
        _divide(states[stage], 1 / scale)


@TaskKernel
def _correlate_row(
    row: int, grad: Array, x: Array, y: Any, a: Array, a_rows: Array, reverse: bool, out: Array
) -> None:
    """Walks u = grad / A in this direction. Each block of it meets the samples that come at or after it."""
    scale, order, lags, length = a[a_rows[row], 0], a.shape[1] - 1, out.shape[2], x.shape[1]
    taps, feedback = np.full(1, 1 / scale), a[a_rows[row]] / -scale
    samples, u, state = np.empty(BLOCK + lags), np.empty(BLOCK + order), np.zeros(order)
    for time in range(0, length, BLOCK):
        count, reach = min(BLOCK, length - time), min(BLOCK + lags, length - time)
        _read(grad[row], time, reverse, samples[:count])
        _filter_block(samples[:count], taps, feedback, state, u)
        _read(x[row], time, reverse, samples[:reach])
        _add_products(u[:count], samples[:reach], out[row, 0])
        if y is not None:
            _read(y[row], time, reverse, samples[:reach])
            _add_products(u[:count], samples[:reach], out[row, 1])


@inlined
def _divide(values: Array, divisor: float) -> None:
    for place in range(len(values)):
        values[place] /= divisor


@inlined
def _read(row: Array, time: int, reverse: bool, block: Array) -> None:
    """`time` counts in the direction of travel."""
    first = len(row) - time - len(block) if reverse else time
    _copy(row[first : first + len(block)], block, reverse)


@inlined
def _write(row: Array, time: int, reverse: bool, block: Array) -> None:
    first = len(row) - time - len(block) if reverse else time
    _copy(block, row[first : first + len(block)], reverse)


@inlined
def _copy(source: Array, target: Array, reverse: bool) -> None:
    for place in range(len(source)):  # an unsigned index needs no test for wrapping, so this vectorises
        target[place] = source[np.uint64(len(source) - 1 - place)] if reverse else source[place]


@inlined
def _filter_block(samples: Array, taps: Array, feedback: Array, state: Array, sums: Array) -> None:
    """Leaves the outputs at the start of `sums`, and advances the state."""
    count, order = len(samples), len(state)
    sums[order : order + count] = 0
    _copy(state, sums, False)
    for lag in range(len(taps) - 1, -1, -1):
        delayed, tap = sums[lag:], taps[lag]
        for time in range(count):
            delayed[time] += tap * samples[time]
    if len(feedback) > 1:
        _feed_back(sums[:count], feedback)
    for k in range(order):
        total = sums[count + k]
        for lag in range(min(len(feedback) - 1, count + k), k, -1):
            total += feedback[lag] * sums[count + k - lag]
        state[k] = total


@inlined
def _feed_back(sums: Array, feedback: Array) -> None:
    """In place. The two newest outputs stay in registers, and are added last, since a step waits for them."""
    first, second = feedback[1], feedback[2] if len(feedback) > 2 else 0.0
    last = before = 0.0
    for time in range(len(sums)):
        total = sums[time]
        for lag in range(min(len(feedback) - 1, time), 2, -1):
            total += feedback[np.uint64(lag)] * sums[np.uint64(time - lag)]
        last, before = total + second * before + first * last, last
        sums[time] = last


@summing
def _add_products(u: Array, samples: Array, out: Array) -> None:
    for lag in range(min(len(out), len(samples))):
        later, total = samples[lag:], 0.0
        for time in range(min(len(u), len(later))):
            total += u[time] * later[time]
        out[lag] += total
