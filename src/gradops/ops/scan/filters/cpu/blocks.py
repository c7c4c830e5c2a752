"""The arithmetic on one block of a row, which is copied to float64 in the order of travel."""

import numpy as np

from gradops._core.arrays import Array
from gradops._core.cpu import inlined, summing

# The few arrays of one block stay in the first-level cache.
BLOCK = 512


@inlined
def read(row: Array, time: int, reverse: bool, block: Array) -> None:
    """`time` counts in the direction of travel."""
    first = len(row) - time - len(block) if reverse else time
    _copy(row[first : first + len(block)], block, reverse)


@inlined
def write(row: Array, time: int, reverse: bool, block: Array) -> None:
    first = len(row) - time - len(block) if reverse else time
    _copy(block, row[first : first + len(block)], reverse)


@inlined
def _copy(source: Array, target: Array, reverse: bool) -> None:
    for place in range(len(source)):  # an unsigned index needs no test for wrapping, so this vectorises
        target[place] = source[np.uint64(len(source) - 1 - place)] if reverse else source[place]


@inlined
def filter_block(samples: Array, taps: Array, feedback: Array, state: Array, sums: Array) -> None:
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
def add_products(u: Array, samples: Array, out: Array) -> None:
    for lag in range(min(len(out), len(samples))):
        later, total = samples[lag:], 0.0
        for time in range(min(len(u), len(later))):
            total += u[time] * later[time]
        out[lag] += total
