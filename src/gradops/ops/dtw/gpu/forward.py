"""The sweep from the first cell to the last, which gives the value and each cell's weights.

A weight depends on the difference of two totals over gamma, which float32 loses once the totals are large.
So a total is a pair of floats, high + low. That keeps as many digits without float64, which most cards lack.
"""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.costs import distances, frames_of, given_costs
from gradops.ops.dtw.gpu.lanes import from_lane, unstack
from gradops.ops.dtw.gpu.strips import (
    FINISHED,
    FORWARD,
    SIZES,
    announce,
    band_of,
    draw_ticket,
    pair_of,
    record_size,
    cell_ptrs,
    tile_ptr,
    strip_of,
    wait_for,
    within,
)

INF = tl.constexpr(float("inf"))


@triton.jit(do_not_specialize=SIZES[:-1])
def accumulate(
    value_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    state_ptr: tl.tensor,
    edges_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    softness: tl.float64,
    sharpness: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    tiles: tl.int32,
    features: int,
    batch: tl.tuple,
    MANHATTAN: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
    RUN: tl.constexpr,
    FAST_LOG: tl.constexpr,
) -> None:
    """`softness` is gamma * ln 2, and `sharpness` is its inverse, or the largest float."""
    real: tl.constexpr = value_ptr.dtype.element_ty
    temperature = tl.full((), softness, real), tl.full((), sharpness, real)
    ticket = draw_ticket(state_ptr, FORWARD)
    index, pair = ticket // pairs, pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    strip = strip_of(pair, index, state_ptr, tl.cdiv(rows, SIZE), tiles, SIZE)
    if strip.last_lane < 0:
        return
    x = frames_of(
        x_ptr, pair.number, batch[0], batch[1], pair.rows, pair.columns if y_ptr is None else features
    )
    edge_ptr = edges_ptr + pair.number.to(tl.int64) * columns * 2
    lanes = tl.arange(0, SIZE)
    top_start, top_stop = band_of(pair, index * SIZE - 1)
    upstream = tl.where(index == 0, FINISHED, 0)

    # Each is (high, low): of this lane's last cell, and of the cell above that.
    zero = tl.full((SIZE,), 0, real)
    left = zero + INF, zero
    between = tl.where(index * SIZE + lanes == 0, tl.where(pair.is_valid, zero, float("nan")), INF), zero
    earlier_costs = tl.full((SIZE, SIZE), 0, real)
    for chunk in range(strip.first_chunk, strip.last_chunk + 1):
        own_rows, own_columns = index * SIZE + lanes, chunk * SIZE + lanes
        if y_ptr is None:
            tile = given_costs(x, own_rows, own_columns, real)
        else:
            y = frames_of(y_ptr, pair.number, batch[0], batch[2], pair.columns, features)
            tile = distances(x, y, own_rows, own_columns, MANHATTAN, DEPTH)
        # Lane i meets column k - i at step k, which for k < i lies in the tile before.
        tile = tl.gather(tile, (lanes[None, :] - lanes[:, None]) & (SIZE - 1), 1)
        costs = unstack(tl.where(lanes[None, :] >= lanes[:, None], tile, earlier_costs))
        earlier_costs = tile

        upstream = wait_for(strip.record_ptr - record_size(tiles) + FORWARD, chunk + 2, upstream)
        on_top, top_ptr = within(own_columns, top_start, top_stop), edge_ptr + own_columns
        top = (
            tl.load(top_ptr, on_top, INF, volatile=True),
            tl.load(top_ptr + columns, on_top, 0, volatile=True),
        )
        bottom_ptr = edge_ptr + chunk * SIZE - strip.last_lane + lanes * 0
        starts, stops = strip.starts - chunk * SIZE, strip.stops - chunk * SIZE
        # Unrolling all the steps would take Triton most of a minute to compile.
        for run in range(0, SIZE, RUN):
            for ahead in tl.static_range(RUN):
                step = run + ahead
                up = _from_above(left[0], top[0], step), _from_above(left[1], top[1], step)
                inside = within(step, starts, stops)
                cost = tl.where(inside, costs[ahead], INF)
                left, weights = _relax(cost, up, left, between, temperature, FAST_LOG)
                between = up
                for part in tl.static_range(2):
                    tl.store(
                        bottom_ptr + part * columns + step, left[part], inside & (lanes == strip.last_lane)
                    )
                    if weights_ptr is not None:
                        cells = cell_ptrs(tile_ptr(weights_ptr, strip, chunk, SIZE), step, lanes, SIZE)
                        tl.store(cells + part * SIZE * SIZE, weights[part], inside)
            costs = costs[RUN:] + costs[:RUN]
        announce(strip.record_ptr + FORWARD, tl.where(chunk == strip.last_chunk, FINISHED, chunk + 1))

    if index * SIZE + SIZE >= pair.rows:
        tl.store(value_ptr + pair.number, tl.load(edge_ptr + pair.columns - 1, volatile=True))


@triton.jit
def _from_above(own: tl.tensor, top: tl.tensor, step: tl.tensor) -> tl.tensor:
    lanes = tl.arange(0, own.shape[0])
    return tl.where(lanes == 0, from_lane(top, step), from_lane(own, lanes - 1))


@triton.jit
def _relax(
    cost: tl.tensor,
    up: tl.tuple,
    left: tl.tuple,
    between: tl.tuple,
    temperature: tl.tuple,
    FAST_LOG: tl.constexpr,
) -> tl.tuple:
    """A cell's total from its three predecessors', and their weights, packed for `backward._unpack`."""
    softness, sharpness = temperature
    # The cap keeps inf - inf away from a cell that no path reaches. Its total still overflows to inf.
    cap = tl.full((), 1.7976931348623157e308 if cost.dtype.is_fp64() else 3.4028234663852886e38, cost.dtype)
    base = tl.minimum(tl.minimum(tl.minimum(left[0], between[0]), cap), up[0])
    by_up, by_left, by_between = (
        up[0] - base + up[1],
        left[0] - base + left[1],
        between[0] - base + between[1],
    )
    least = tl.minimum(tl.minimum(by_up, by_left), tl.minimum(by_between, cap))
    for_up, for_left = tl.exp2((least - by_up) * sharpness), tl.exp2((least - by_left) * sharpness)
    for_between = tl.exp2((least - by_between) * sharpness)
    odds = tl.maximum(for_up + for_left + for_between, 1, tl.PropagateNan.ALL)

    rise = cost + least - softness * _log2(odds, FAST_LOG)
    high = base + rise
    low = tl.where(high == INF, 0, rise - (high - base))

    # Two of the three weights are stored, and never the largest, which is safe to find by subtraction.
    share, up_is_best = 1 / odds, by_up == least
    first = tl.where(up_is_best, for_between * -1, for_up) * share
    second = tl.where((by_left == least) & ~up_is_best, for_between * -1, for_left) * share
    return (high, low), (first, second)


@triton.jit
def _log2(values: tl.tensor, FAST_LOG: tl.constexpr) -> tl.tensor:
    if FAST_LOG:  # from 1 to 3, one instruction is as exact as the library's thirty
        return tl.inline_asm_elementwise("lg2.approx.ftz.f32 $0, $1;", "=f,f", [values], tl.float32, True, 1)
    else:
        return tl.log2(values)
