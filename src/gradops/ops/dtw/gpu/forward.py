"""The sweep from the first cell to the last, which gives the value and each cell's weights.

A weight depends on the difference of two totals over gamma, which float32 loses once the totals are large.
So a total is a pair of floats, high + low. That keeps the digits without float64, slow on most cards.
"""

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.dtw.gpu.costs import distances, frames_of, given_costs
from gradops.ops.dtw.gpu.edges import edge_of, receive, send
from gradops.ops.dtw.gpu.lanes import from_lane, unstack
from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    chunk_ptr,
    in_band,
    is_left_out,
    pair_of,
    steps_in_band,
    strip_of,
)
from gradops.ops.dtw.gpu.swamping import is_swamped

INF = tl.constexpr(float("inf"))


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=SLICED)
def accumulate(
    value_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    softness: tl.float64,
    sharpness: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    stored_chunks: tl.int32,
    features: int,
    batch: Batch,
    MANHATTAN: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
    RUN: tl.constexpr,
    FAST_LOG: tl.constexpr,
    AGAIN: tl.constexpr,
) -> None:
    """`AGAIN` follows a float32 sweep, and replaces the weights of pairs for which that was not enough."""
    real: tl.constexpr = tl.float64 if AGAIN or x_ptr.dtype.element_ty.is_fp64() else tl.float32
    # A float32 distance is rounded already, so adding it exactly would gain nothing.
    EXACT: tl.constexpr = y_ptr is None or real == tl.float64
    temperature = tl.full((), softness, real), tl.full((), sharpness, real)
    ticket = draw_ticket(state_ptr)
    index, pair = ticket // pairs, pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    strip = strip_of(pair, index, tl.cdiv(rows, SIZE), stored_chunks, SIZE)
    if (strip.last_lane < 0) | is_left_out(chosen_ptr, pair.number):
        return
    width = pair.columns if y_ptr is None else features
    x = frames_of(x_ptr, pair.number, batch.sizes, batch.x, pair.rows, width)
    y = x if y_ptr is None else frames_of(y_ptr, pair.number, batch.sizes, batch.y, pair.columns, features)
    if AGAIN:
        rough = tl.load(value_ptr + pair.number)
        if not is_swamped(rough, temperature[0], pair, x, y, y_ptr is None, MANHATTAN, SIZE):
            return
    edge = edge_of(state_ptr, pair.number, columns, real)
    lanes, zero, top = tl.arange(0, SIZE), tl.full((SIZE,), 0, real), index * SIZE

    # Totals of this lane's last cell, and of the cell above that.
    unreached = zero + INF, zero
    left = unreached
    between = tl.where(top + lanes == 0, tl.where(pair.is_valid, zero, float("nan")), INF), zero
    earlier_costs = tl.full((SIZE, SIZE), 0, real)
    for chunk in range(strip.first_chunk, strip.last_chunk + 1):
        own_columns = chunk * SIZE + lanes
        if y_ptr is None:
            tile = given_costs(x, top + lanes, own_columns, real)
        else:
            tile = distances(x, y, top + lanes, own_columns, real, MANHATTAN, DEPTH)
        # Lane i meets column k - i at step k, which for k < i lies in the tile before.
        tile = tl.gather(tile, (lanes[None, :] - lanes[:, None]) & (SIZE - 1), 1)
        costs = unstack(tl.where(lanes[None, :] >= lanes[:, None], tile, earlier_costs))
        earlier_costs = tile

        belt = receive(edge, own_columns, unreached, index, in_band(pair, top - 1, own_columns))
        steps = steps_in_band(strip, chunk, SIZE)
        # Unrolling all the steps would take Triton most of a minute to compile.
        for run in range(0, SIZE, RUN):
            for step in tl.static_range(RUN):
                up, belt = _pass_down(left, belt, strip.last_lane)
                inside = steps & 1 << step != 0
                cost = tl.where(inside, costs[step], INF)
                left, weights = _relax(cost, up, left, between, temperature, EXACT, FAST_LOG)
                between = up
                if weights_ptr is not None:
                    cells = chunk_ptr(weights_ptr, strip, chunk, SIZE) + run * SIZE + lanes + step * SIZE
                    tl.store(cells, weights[0], inside)
                    tl.store(cells + SIZE * SIZE, weights[1], inside)
            costs, steps = costs[RUN:] + costs[:RUN], steps >> RUN

        bottom, finished = top + strip.last_lane, own_columns - strip.last_lane - 1
        send(edge, finished, belt, index + 1, in_band(pair, bottom, finished))
        if not AGAIN:
            is_end = (bottom == pair.rows - 1) & (finished == pair.columns - 1)
            value = belt[0].to(value_ptr.dtype.element_ty) + belt[1]
            tl.store(value_ptr + pair.number + 0 * lanes, value, is_end)


@triton.jit
def _pass_down(totals: tl.tuple, belt: tl.tuple, last_lane: tl.tensor) -> tl.tuple:
    """Each lane gets the total of the lane above. The first gets one off the belt, which then moves on.

    The last lane's total takes that place, so the belt brings the row above in and the bottom row out.
    """
    lanes = tl.arange(0, totals[0].shape[0])
    ups: tl.tuple = ()
    moved: tl.tuple = ()
    for part in tl.static_range(2):
        handed = from_lane(totals[part], tl.where(lanes == 0, last_lane, lanes - 1))
        ups += (tl.where(lanes == 0, belt[part], handed),)
        moved += (from_lane(tl.where(lanes == 0, handed, belt[part]), lanes + 1),)
    return ups, moved


@triton.jit
def _relax(
    cost: tl.tensor,
    up: tl.tuple,
    left: tl.tuple,
    between: tl.tuple,
    temperature: tl.tuple,
    EXACT: tl.constexpr,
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

    if EXACT:  # what each sum rounds away goes to low, which is never added to the cost
        rough, cost_is_larger = base + cost, tl.abs(cost) > tl.abs(base)
        error = tl.where(cost_is_larger, cost, base) - rough + tl.where(cost_is_larger, base, cost)
        high = rough + least
        low = tl.where(high == INF, 0, rough - high + least + error) - softness * _log2(odds, FAST_LOG)
    else:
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
