"""The loop that all scans share.

A stretch of steps acts on the state before it as h -> gate * h + value, unless an episode ends within it.
Such maps compose associatively, so a tile is one parallel scan, and a row carries its state between tiles.

Where rows are too few to fill the GPU, each is split into segments and swept twice. The first sweep only
summarises each segment as one such map. The second starts each segment from the composition of those before.
"""

import triton
import triton.language as tl

from gradops.kit.gpu import block_rows


@triton.jit
def sweep(
    read: tl.constexpr,
    write: tl.constexpr,
    operands: tl.tuple,
    summaries_ptr: tl.tensor,
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    """`read` gives a tile's gates, values and links, and a fourth tile to pass on to `write`."""
    row_count, length, span, segments = extent
    block = tl.program_id(0).to(tl.int64)
    segment = tl.full((), 0, tl.int64)
    if summaries_ptr is not None:
        block, segment = block // segments, block % segments
    rows = block_rows(block, sizes, TILING.ROWS, TILING.ROW_VECTOR)
    real = rows < row_count
    start = segment * span

    state = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    if summaries_ptr is not None and not TILING.SUMMARISE:
        state = _state_before(segment, summaries_ptr + (rows * segments * 3)[:, None], real[:, None], TILING)
    product = tl.full((TILING.ROWS, 1), 1, TILING.FLOAT)
    unbroken = tl.full((TILING.ROWS, 1), 1, TILING.FLOAT)

    tiles = 1 if TILING.ONE_TILE else tl.cdiv(tl.minimum(span, length - start), TILING.STEPS)
    for done in tl.range(tiles, num_stages=TILING.STAGES):
        first = start + tl.cast(done, tl.int64) * TILING.STEPS
        tile = rows, real, first, length, sizes
        gates, values, linked, kept = read(operands, strides, tile, TILING)
        if not TILING.ONE_TILE:
            values = _carry_in(state, done > 0 if TILING.SUMMARISE else first > 0, gates, values, linked)
        if TILING.RUN > 1:
            gates, states, linked, state = _scan_in_runs(gates, values, linked, TILING)
        else:
            gates, states, linked = _scan(gates, values, linked, TILING)
            state = _last(states)
        if TILING.SUMMARISE:
            product *= _last(gates)
            unbroken *= _last(linked.to(TILING.FLOAT)) if TILING.CUTS else 1
        else:
            write(operands, strides, states, kept, tile, TILING)

    if TILING.SUMMARISE:
        summary = summaries_ptr + ((rows * segments + segment) * 3)[:, None]
        tl.store(summary, product, real[:, None])
        tl.store(summary + 1, state, real[:, None])
        tl.store(summary + 2, unbroken, real[:, None])


@triton.jit
def _state_before(
    segment: tl.tensor, summaries: tl.tensor, real: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    state = tl.full((TILING.ROWS, 1), 0, TILING.FLOAT)
    WIDTH: tl.constexpr = max(TILING.STEPS // 8, 2)
    for first in range(0, segment, WIDTH):
        earlier = first + tl.arange(0, WIDTH)[None, :]
        summary, exists = summaries + earlier * 3, real & (earlier < segment)
        gates, values = tl.load(summary, exists, 1), tl.load(summary + 1, exists, 0)
        linked = tl.load(summary + 2, exists, 1) != 0
        values = _carry_in(state, first > 0, gates, values, linked)
        state = _last(_scan(gates, values, linked, TILING)[1])
    return state


@triton.jit
def _carry_in(
    state: tl.tensor, has_state: tl.tensor, gates: tl.tensor, values: tl.tensor, linked: tl.tensor
) -> tl.tensor:
    """The values, with the state before the tile folded into the first."""
    is_first = tl.arange(0, values.shape[1])[None, :] == 0
    return tl.where(is_first & has_state & linked, gates * state + values, values)


@triton.jit
def _last(values: tl.tensor) -> tl.tensor:
    is_last = tl.arange(0, values.shape[1])[None, :] == values.shape[1] - 1
    return tl.sum(tl.where(is_last, values, 0), 1, keep_dims=True)


@triton.jit
def _scan_in_runs(gates: tl.tensor, values: tl.tensor, linked: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """Each thread scans a run of steps alone, and only the runs' ends are scanned across threads.

    Returns the ends' gates, every state, the ends' links, and the last state.
    """
    RUNS: tl.constexpr = TILING.STEPS // TILING.RUN
    gates, values, linked = _scan(
        _as_runs(gates, TILING), _as_runs(values, TILING), _as_runs(linked, TILING), TILING
    )
    end_gates, ends, end_links = _scan(_end(gates), _end(values), _end(linked.to(tl.int32)) != 0, TILING)
    run = tl.broadcast_to(tl.arange(0, RUNS)[None, :], (TILING.ROWS, RUNS))
    before = tl.gather(ends, tl.maximum(run - 1, 0), 1)
    states = tl.where((run > 0)[:, None, :] & linked, gates * before[:, None, :] + values, values)
    return end_gates, tl.reshape(states, (TILING.ROWS, TILING.STEPS)), end_links, _last(ends)


@triton.jit
def _as_runs(values: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return tl.reshape(values, (TILING.ROWS, TILING.RUN, TILING.STEPS // TILING.RUN))


@triton.jit
def _end(runs: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, runs.shape[1])[None, :, None] == runs.shape[1] - 1, runs, 0), 1)


@triton.jit
def _scan(gates: tl.tensor, values: tl.tensor, linked: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    if TILING.CUTS:
        gates, values, linked = tl.associative_scan((gates, values, linked), 1, _compose_linked)
    else:
        gates, values = tl.associative_scan((gates, values), 1, _compose)
    return gates, values, linked


@triton.jit
def _compose(gate: tl.tensor, value: tl.tensor, next_gate: tl.tensor, next_value: tl.tensor) -> tl.tuple:
    return gate * next_gate, value * next_gate + next_value


@triton.jit
def _compose_linked(
    gate: tl.tensor,
    value: tl.tensor,
    linked: tl.tensor,
    next_gate: tl.tensor,
    next_value: tl.tensor,
    next_linked: tl.tensor,
) -> tl.tuple:
    # Selecting, where a zero gate would multiply, is what stops a NaN.
    value = tl.where(next_linked, value * next_gate + next_value, next_value)
    return gate * next_gate, value, linked & next_linked
