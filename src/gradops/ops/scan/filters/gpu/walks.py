"""Filters of low order. Each thread walks one chunk of a row in the transposed direct form II, in float64.

A row of several chunks is walked twice: from rest, for the chunks' ends, and then from the true starts that
`joins.py` makes of those. `strides` are those of the rows of b, a and `initial`, and 0 where rows share one.
"""

import triton
import triton.language as tl

from gradops.ops.scan.filters.gpu.coefficients import divided, leading
from gradops.ops.scan.filters.gpu.tiles import load_tile, rounded, steps_of, store_steps, tile_cells


@triton.jit
def walk_chunks(
    x: tl.tensor,
    b: tl.tensor,
    a: tl.tensor,
    initial: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    ends: tl.tensor,
    strides: tl.tuple,
    lanes: tl.int64,
    chunks: tl.int64,
    length: tl.int64,
    tiles: tl.int32,
    B_COUNT: tl.constexpr,
    A_COUNT: tl.constexpr,
    ORDER: tl.constexpr,
    REVERSE: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    VECTOR: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """With `out`, `ends` gets each row's last state. Without, it gets each chunk's. An absent b is 1."""
    # The first walk runs its programs backwards, so the second starts on what is still in the cache.
    block = tl.program_id(0) if out is not None else tl.num_programs(0) - 1 - tl.program_id(0)
    lane, row, chunk = _lanes_of(block, lanes, chunks, LANES, INDEX)
    scale = leading(a + row * strides[1])
    feedback = divided(a + row * strides[1] + 1, -scale, A_COUNT - 1)
    taps = (1 / scale,) if b is None else divided(b + row * strides[0], scale, B_COUNT)
    state = _start(starts, lane, ORDER)
    if initial is not None:
        state = _selected(chunk == 0, divided(initial + row * strides[2], scale, ORDER), state)
    last = state

    origin, steps = _extent(row, chunk, length, tiles * STEPS, REVERSE, INDEX)
    for tile in range(tiles):
        cells = tile_cells(origin, steps, tile * STEPS, REVERSE, STEPS, VECTOR)
        samples = steps_of(load_tile(x, cells), REVERSE)
        outputs: tl.tuple = ()
        for step in tl.static_range(STEPS):
            y, state = _step(samples[step], state, taps, feedback)
            if out is not None:
                outputs += (rounded(y, out),)
                if step % VECTOR == VECTOR - 1:  # a row can end only here
                    last = _selected(step < steps - tile * STEPS, state, last)
        if out is not None:
            store_steps(out, cells, outputs, REVERSE)

    for k in tl.static_range(ORDER):
        if out is None:  # only a row's last chunk is ragged, and nothing follows from its end
            tl.store(ends + lane * ORDER + k, state[k])
        else:
            tl.store(ends + row * ORDER + k, last[k] * scale, mask=chunk == chunks - 1)


@triton.jit
def correlate_chunks(
    grad: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
    a: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    stride: tl.int64,
    lanes: tl.int64,
    chunks: tl.int64,
    length: tl.int64,
    tiles: tl.int32,
    LAGS: tl.constexpr,
    ORDER: tl.constexpr,
    REVERSE: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    VECTOR: tl.constexpr,
    INDEX: tl.constexpr,
) -> None:
    """Each chunk's share of the lagged products. It walks u = grad / A, which never reaches memory."""
    lane, row, chunk = _lanes_of(tl.program_id(0), lanes, chunks, LANES, INDEX)
    scale = leading(a + row * stride)
    taps, feedback = (1 / scale,), divided(a + row * stride + 1, -scale, ORDER)
    state = _start(starts, lane, ORDER)
    recent, by_x, by_y = _zeros(lane, LAGS), _zeros(lane, LAGS), _zeros(lane, LAGS)

    origin, steps = _extent(row, chunk, length, tiles * STEPS, REVERSE, INDEX)
    for tile in range(tiles):
        cells = tile_cells(origin, steps, tile * STEPS, REVERSE, STEPS, VECTOR)
        # An exchange waits for its load, so all the loads come first.
        grad_tile, x_tile = load_tile(grad, cells), load_tile(x, cells)
        if y is not None:
            ys = steps_of(load_tile(y, cells), REVERSE)
        grads, xs = steps_of(grad_tile, REVERSE), steps_of(x_tile, REVERSE)
        for step in tl.static_range(STEPS):
            u, state = _step(grads[step], state, taps, feedback)
            recent = _pushed(tl.where(step < steps - tile * STEPS, u, 0), recent)
            by_x = _added(by_x, recent, xs[step])
            if y is not None:
                by_y = _added(by_y, recent, ys[step])

    for step in tl.static_range(LAGS - 1):  # the chunk's last u also meet the next chunk's first samples
        later = (chunk + 1) * tiles * STEPS + step
        offset = row * length + (length - 1 - later if REVERSE else later)
        recent = _pushed(tl.zeros_like(scale), recent)
        by_x = _added(by_x, recent, tl.load(x + offset, mask=later < length, other=0.0))
        if y is not None:
            by_y = _added(by_y, recent, tl.load(y + offset, mask=later < length, other=0.0))

    sums = by_x if y is None else by_x + by_y
    for place in tl.static_range(len(sums)):
        tl.store(out + (row * len(sums) + place) * chunks + chunk, sums[place])


@triton.jit
def _lanes_of(
    block: tl.tensor, lanes: tl.tensor, chunks: tl.tensor, LANES: tl.constexpr, INDEX: tl.constexpr
) -> tl.tuple:
    """Lanes past the last repeat it, down to storing the same values, so they need no mask."""
    place = block.to(INDEX) * LANES + tl.arange(0, LANES)
    lane, divisor = tl.minimum(place, tl.cast(lanes - 1, INDEX)), tl.cast(chunks, INDEX)
    return lane.to(tl.int64), (lane // divisor).to(tl.int64), (lane % divisor).to(tl.int64)


@triton.jit
def _extent(
    row: tl.tensor,
    chunk: tl.tensor,
    length: tl.tensor,
    span: tl.tensor,
    REVERSE: tl.constexpr,
    INDEX: tl.constexpr,
) -> tl.tuple:
    """The offset of the edge at which each chunk starts, and its number of steps."""
    time = chunk * span
    origin = row * length + (length - time if REVERSE else time)
    return origin.to(INDEX), tl.minimum(length - time, span).to(tl.int32)


@triton.jit
def _start(starts: tl.tensor, lane: tl.tensor, ORDER: tl.constexpr) -> tl.tuple:
    state: tl.tuple = ()
    for k in tl.static_range(ORDER):
        state += (tl.zeros(lane.shape, tl.float64) if starts is None else tl.load(starts + lane * ORDER + k),)
    return state


@triton.jit
def _step(sample: tl.tensor, state: tl.tuple, taps: tl.tuple, feedback: tl.tuple) -> tl.tuple:
    """The output, and the next state."""
    x = sample.to(tl.float64)
    y = tl.fma(taps[0], x, state[0]) if len(state) > 0 else taps[0] * x
    following: tl.tuple = ()
    for k in tl.static_range(len(state)):
        entry = state[k + 1] if k + 1 < len(state) else tl.zeros_like(x)
        if k + 1 < len(taps):
            entry = tl.fma(taps[k + 1], x, entry)
        if k < len(feedback):
            entry = tl.fma(feedback[k], y, entry)
        following += (entry,)
    return y, following


@triton.jit
def _selected(condition: tl.tensor, chosen: tl.tuple, otherwise: tl.tuple) -> tl.tuple:
    entries: tl.tuple = ()
    for k in tl.static_range(len(chosen)):
        entries += (tl.where(condition, chosen[k], otherwise[k]),)
    return entries


@triton.jit
def _zeros(lane: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    return _start(None, lane, COUNT)


@triton.jit
def _pushed(newest: tl.tensor, recent: tl.tuple) -> tl.tuple:
    entries: tl.tuple = (newest,)
    for lag in tl.static_range(len(recent) - 1):
        entries += (recent[lag],)
    return entries


@triton.jit
def _added(sums: tl.tuple, recent: tl.tuple, sample: tl.tensor) -> tl.tuple:
    x = sample.to(tl.float64)
    entries: tl.tuple = ()
    for lag in tl.static_range(len(sums)):
        entries += (tl.fma(recent[lag], x, sums[lag]),)
    return entries
