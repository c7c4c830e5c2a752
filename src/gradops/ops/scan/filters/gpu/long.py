"""Filters with more coefficients than a thread can hold. `time` counts in the direction of travel."""

import triton
import triton.language as tl

from gradops._core.gpu import block_range
from gradops.ops.scan.filters.gpu.coefficients import leading
from gradops.ops.scan.filters.gpu.tiles import rounded


@triton.jit
def convolve_taps(
    x: tl.tensor,
    b: tl.tensor,
    a: tl.tensor,
    initial: tl.tensor,
    out: tl.tensor,
    state: tl.tensor,
    strides: tl.tuple,
    length: tl.int64,
    taps: tl.int64,
    order: tl.int64,
    REVERSE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """B x + initial, divided by a[0] if there is an a. What lies past the end is the state."""
    blocks = (length + order - 1) // BLOCK + 1
    row, time = tl.program_id(0) // blocks, block_range(tl.program_id(0) % blocks, BLOCK)
    total = tl.zeros([BLOCK], tl.float64)
    if initial is not None:
        total += tl.load(initial + row * strides[2] + time, mask=time < order, other=0.0).to(tl.float64)
    offsets = _offsets(row, time, length, REVERSE)
    for lag in range(taps):
        exists = (time >= lag) & (time < length + lag)
        samples = tl.load(x + offsets + (lag if REVERSE else -lag), mask=exists, other=0.0)
        total += tl.load(b + row * strides[0] + lag).to(tl.float64) * samples.to(tl.float64)
    tl.store(state + row * order + time - length, total, mask=(time >= length) & (time < length + order))
    if a is not None:
        total /= leading(a + row * strides[1])
    tl.store(out + offsets, rounded(total, out), mask=time < length)


@triton.jit
def feed_back(
    x: tl.tensor,
    a: tl.tensor,
    out: tl.tensor,
    state: tl.tensor,
    stride: tl.int64,
    length: tl.int64,
    order: tl.int64,
    REVERSE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """x / A. One warp walks a row, and takes each output's feedback from this block and the next."""
    row, place = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    a += row * stride
    inverse, reach = 1 / leading(a), tl.cast(order, tl.int32)
    current, coming = tl.zeros([BLOCK], tl.float64), tl.zeros([BLOCK], tl.float64)
    blocks = (length - 1) // BLOCK + 1
    for block in range(blocks):
        time = block_range(block, BLOCK)
        offsets = _offsets(row, time, length, REVERSE)
        current = coming + tl.load(x + offsets, mask=time < length, other=0.0).to(tl.float64)
        coming = tl.zeros_like(coming)
        for step in range(tl.minimum(length - block * BLOCK, BLOCK).to(tl.int32)):
            y = tl.gather(current, tl.full([BLOCK], step, tl.int32), 0) * inverse
            current = _less_feedback(current, y, a, place - step, reach)
            coming = _less_feedback(coming, y, a, place + BLOCK - step, reach)
        tl.store(out + offsets, rounded(current * inverse, out), mask=time < length)
    past = block_range(blocks - 1, BLOCK) - length
    tl.store(state + row * order + past, current, mask=(past >= 0) & (past < order))
    tl.store(state + row * order + past + BLOCK, coming, mask=past + BLOCK < order)


@triton.jit
def sum_lagged(
    u: tl.tensor,
    x: tl.tensor,
    out: tl.tensor,
    length: tl.int64,
    lags: tl.int64,
    segments: tl.int64,
    span: tl.int64,
    REVERSE: tl.constexpr,
    LAGS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """The sums of u[time + lag] x[time] over one segment of `span` blocks, for one group of lags."""
    groups = (lags - 1) // LAGS + 1
    part, lag = tl.program_id(0) // groups, block_range(tl.program_id(0) % groups, LAGS)
    row, segment = part // segments, part % segments
    sums = tl.zeros([LAGS, BLOCK], tl.float64)
    for block in range(segment * span, tl.minimum((segment + 1) * span, (length - 1) // BLOCK + 1)):
        time = block_range(block, BLOCK)[None, :]
        later = time + lag[:, None]
        samples = tl.load(x + _offsets(row, time, length, REVERSE), mask=time < length, other=0.0)
        weights = tl.load(u + _offsets(row, later, length, REVERSE), mask=later < length, other=0.0)
        sums += tl.where(later < length, weights * samples.to(tl.float64), 0)
    tl.store(out + part * lags + lag, tl.sum(sums, 1), mask=lag < lags)


@triton.jit
def _offsets(row: tl.tensor, time: tl.tensor, length: tl.tensor, REVERSE: tl.constexpr) -> tl.tensor:
    return row * length + (length - 1 - time if REVERSE else time)


@triton.jit
def _less_feedback(
    pending: tl.tensor, y: tl.tensor, a: tl.tensor, lag: tl.tensor, order: tl.tensor
) -> tl.tensor:
    is_reached = (lag > 0) & (lag <= order)
    return tl.where(is_reached, pending - tl.load(a + lag, mask=is_reached).to(tl.float64) * y, pending)
