"""From the states in which chunks end when they start at rest, the states in which they truly start.

Each start is M times the one before, plus an end, where M carries a state over one chunk. Many chunks are
joined in groups, and the groups in the same way, with a power of M.

Where poles cluster, M is huge and its product with a real state cancels. So M is held, and applied, in twice
the precision. It comes from stepping unit states along, since squaring would multiply its errors by M too.
These kernels are launched without fusing, which would lose the rounding errors that they collect.

A state lies across WIDTH threads. A power is stored as (filter, column, part, WIDTH), and its three parts are
the rounded entries, their rounding errors, and the largest entries on the way to it.
"""

import triton
import triton.language as tl

from gradops._core.gpu import block_range
from gradops.ops.scan.filters.gpu.coefficients import leading


@triton.jit
def raise_power(
    power: tl.tensor,
    base: tl.tensor,
    a: tl.tensor,
    stride: tl.int64,
    filters: tl.int64,
    exponent: tl.int32,
    A_COUNT: tl.constexpr,
    ORDER: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Of the base, or without one of a single step of the filter. Each lane makes one column."""
    lane, entry = block_range(tl.program_id(0), LANES)[:, None], tl.arange(0, WIDTH)[None, :]
    owner = tl.minimum(lane // ORDER, filters - 1)
    if base is None:
        matrix = _one_step(a + owner * stride, entry, A_COUNT, ORDER)
    else:
        matrix = _stored(base, owner, entry, ORDER, WIDTH)
    high = (entry == lane % ORDER).to(tl.float64)
    low, peak = tl.zeros_like(high), tl.zeros_like(high)
    for _ in range(exponent):
        high, low = _applied(matrix, high, low, tl.zeros_like(high))
        peak = tl.where(tl.abs(high) > peak, tl.abs(high), peak)
    parts = high, low, peak
    for part in tl.static_range(3):
        tl.store(power + (lane * 3 + part) * WIDTH + entry, parts[part], mask=lane < filters * ORDER)


@triton.jit
def join_ends(
    ends: tl.tensor,
    power: tl.tensor,
    group_power: tl.tensor,
    group_starts: tl.tensor,
    starts: tl.tensor,
    group_ends: tl.tensor,
    rows: tl.int64,
    filters: tl.int64,
    count: tl.int64,
    group_size: tl.int64,
    MOST_GROWTH: tl.constexpr,
    ORDER: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Each lane joins one group of a row's `count` ends: from rest for `group_ends`, or else for `starts`."""
    lane, entry = block_range(tl.program_id(0), LANES)[:, None], tl.arange(0, WIDTH)[None, :]
    groups = (count - 1) // group_size + 1
    row, first = tl.minimum(lane // groups, rows - 1), lane % groups * group_size
    is_live = (lane < rows * groups) & (entry < ORDER)
    steps = tl.minimum(group_size, count - first)
    matrix = _stored(power, row % filters, entry, ORDER, WIDTH)
    if group_starts is None:
        state = tl.zeros([LANES, WIDTH], tl.float64)
    else:
        state = tl.load(group_starts + lane * ORDER + entry, mask=is_live, other=0.0)
        # Even twice the precision cannot raise such a matrix, so the row's first lane joins all its ends.
        is_alone = _peak(group_power, row % filters, entry, ORDER, WIDTH) > MOST_GROWTH
        steps = tl.where(is_alone, tl.where(first == 0, count, 0), steps)
    steps = tl.where(is_live, steps, 0)

    offsets = (row * count + first) * ORDER + entry
    coming = tl.load(ends + offsets, mask=steps > 0, other=0.0)
    for step in range(tl.max(steps)):
        end = coming
        coming = tl.load(ends + offsets + (step + 1) * ORDER, mask=step + 1 < steps, other=0.0)
        if starts is not None:
            tl.store(starts + offsets + step * ORDER, state, mask=step < steps)
        state = _applied(matrix, state, None, end)[0]
    if starts is None:  # only a row's last group is ragged, and nothing follows from its end
        tl.store(group_ends + lane * ORDER + entry, state, mask=is_live)


@triton.jit
def _one_step(a: tl.tensor, entry: tl.tensor, A_COUNT: tl.constexpr, ORDER: tl.constexpr) -> tl.tuple:
    """The first entry of a state is fed back, and the others move up by one."""
    feedback = tl.load(a + 1 + entry, mask=entry < A_COUNT - 1, other=0.0).to(tl.float64) / -leading(a)
    columns: tl.tuple = ((feedback, tl.zeros_like(feedback)),)
    for column in tl.static_range(1, ORDER):
        shift = tl.broadcast_to((entry == column - 1).to(tl.float64), feedback.shape)
        columns += ((shift, tl.zeros_like(feedback)),)
    return columns


@triton.jit
def _stored(
    power: tl.tensor, owner: tl.tensor, entry: tl.tensor, ORDER: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tuple:
    columns: tl.tuple = ()
    for column in tl.static_range(ORDER):
        high = power + (owner * ORDER + column) * 3 * WIDTH + entry
        columns += ((tl.load(high), tl.load(high + WIDTH)),)
    return columns


@triton.jit
def _peak(
    power: tl.tensor, owner: tl.tensor, entry: tl.tensor, ORDER: tl.constexpr, WIDTH: tl.constexpr
) -> tl.tensor:
    peak = tl.zeros([owner.shape[0], WIDTH], tl.float64)
    for column in tl.static_range(ORDER):
        peak = tl.maximum(peak, tl.load(power + ((owner * ORDER + column) * 3 + 2) * WIDTH + entry))
    return tl.max(peak, 1, keep_dims=True)


@triton.jit
def _applied(matrix: tl.tuple, high: tl.tensor, low: tl.tensor, total: tl.tensor) -> tl.tuple:
    """total + matrix · (high + low), and its rounding error. A weight of 0 hides a column that overflowed."""
    error = tl.zeros_like(total)
    for column in tl.static_range(len(matrix)):
        weight = _entry_of(high, column)
        rounded, rest = (
            tl.where(weight == 0, 0, matrix[column][0]),
            tl.where(weight == 0, 0, matrix[column][1]),
        )
        product = rounded * weight
        small = tl.fma(rest, weight, tl.fma(rounded, weight, -product))
        if low is not None:
            small = tl.fma(rounded, _entry_of(low, column), small)
        total, sum_error = _exact_sum(total, product)
        error += small + sum_error
    return _exact_sum(total, error)


@triton.jit
def _entry_of(state: tl.tensor, ENTRY: tl.constexpr) -> tl.tensor:
    """In all the threads of each state."""
    return state if state.shape[1] == 1 else tl.gather(state, tl.full(state.shape, ENTRY, tl.int32), 1)


@triton.jit
def _exact_sum(first: tl.tensor, second: tl.tensor) -> tl.tuple:
    total = first + second
    from_second = total - first
    return total, (first - (total - from_second)) + (second - from_second)
