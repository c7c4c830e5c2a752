"""The sweep from the first cell to the last, which gives the value and each cell's weights or best step."""

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.dtw.gpu.costs import distances, given_costs, series_of
from gradops.ops.dtw.gpu.edges import edge_of, receive, send
from gradops.ops.dtw.gpu.lanes import pass_down, rotated, skewed, unstack
from gradops.ops.dtw.gpu.rules import INF, settings_of, temperature_of, tolls_of
from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    chunk_number,
    chunk_ptr,
    in_band,
    is_left_out,
    pair_of,
    steps_in_band,
    stored_steps,
    strip_of,
    with_spare_row,
)
from gradops.ops.dtw.gpu.swamping import is_swamped
from gradops.ops.dtw.gpu.totals import choose, options_of, relax


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=SLICED)
def accumulate(
    value_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    settings_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    costs_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    choices_ptr: tl.tensor,
    gamma: tl.float64,
    penalty: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    strips: tl.int32,
    stored_chunks: tl.int32,
    features: int,
    batch: Batch,
    RULES: tl.constexpr,
    SIZE: tl.constexpr,
    DEPTH: tl.constexpr,
    RUN: tl.constexpr,
    FAST_LOG: tl.constexpr,
    AGAIN: tl.constexpr,
) -> None:
    """`costs_ptr` has the distances, if `lay_out` has worked them out. `choices_ptr` gets two bits a cell.

    `AGAIN` follows a float32 sweep, and replaces what that stored for pairs for which it was not enough.
    """
    real: tl.constexpr = tl.float64 if AGAIN or x_ptr.dtype.element_ty.is_fp64() else tl.float32
    # A float32 distance is rounded already, so adding it exactly would gain nothing.
    EXACT: tl.constexpr = y_ptr is None or real == tl.float64
    ticket = draw_ticket(state_ptr)
    index, given = ticket // pairs, pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    pair = with_spare_row(given, RULES.subsequence)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    if (strip.last_lane < 0) | is_left_out(chosen_ptr, pair.number):
        return
    x, y = series_of(x_ptr, y_ptr, given, batch, features)
    own_gamma, own_penalty = settings_of(settings_ptr, pair.number, gamma, penalty)
    temperature = temperature_of(own_gamma, real)
    if AGAIN:
        rough = tl.load(value_ptr + pair.number)
        if not is_swamped(rough, temperature[0], given, x, y, y_ptr is None, RULES, SIZE):
            return
    edge = edge_of(state_ptr, pair.number, columns, real)
    lanes, zero, top = tl.arange(0, SIZE), tl.full((SIZE,), 0, real), index * SIZE
    tolls = tolls_of(top + lanes, given.rows, own_penalty.to(real), RULES)
    is_spare = top + lanes == given.rows
    is_valid = pair.is_valid & (own_gamma >= 0) & (own_gamma < INF) & (tl.abs(own_penalty) < INF)

    # Totals of the cells that no strip sends, of this lane's last cell, and of the cell above that.
    outside = tl.where(index == 0, zero, INF) if RULES.subsequence else zero + INF, zero
    left = zero + INF, zero
    between = tl.where(top + lanes == 0, tl.where(is_valid, zero, float("nan")), INF), zero
    earlier_costs = tl.full((SIZE, SIZE), 0, real)
    for chunk in range(strip.first_chunk, strip.last_chunk + 1):
        own_columns = chunk * SIZE + lanes
        if costs_ptr is not None:
            costs = stored_steps(chunk_ptr(costs_ptr, strip, chunk, SIZE), SIZE)
        else:
            if y_ptr is None:
                tile = skewed(given_costs(x, top + lanes, own_columns, real))
            else:
                tile = skewed(distances(x, y, top + lanes, own_columns, real, RULES, DEPTH))
            # At a step before its own number, a lane is still in the tile before.
            costs = unstack(tl.where(lanes[None, :] >= lanes[:, None], tile, earlier_costs))
            earlier_costs = tile

        belt = receive(edge, own_columns, outside, index, in_band(pair, top - 1, own_columns))
        steps = steps_in_band(strip, chunk, SIZE)
        rising, receding = tl.full((SIZE,), 0, tl.int32), tl.full((SIZE,), 0, tl.int32)
        # Unrolling all the steps would take Triton most of a minute to compile.
        for run in range(0, SIZE, RUN):
            for step in tl.static_range(RUN):
                up, belt = pass_down(left, belt, strip.last_lane)
                inside = steps & 1 << step != 0
                cost = tl.where(is_spare, 0, costs[step]) if RULES.subsequence else costs[step]
                cost = tl.where(inside, cost, INF)
                base, options = options_of((up, left, between), tolls, RULES)
                between = up
                if choices_ptr is not None:
                    left, choice = choose(cost, base, options, is_spare, RULES)
                    rising |= tl.where(choice[0], 1 << step << run, 0)
                    receding |= tl.where(choice[1], 1 << step << run, 0)
                else:
                    left, weights = relax(cost, base, options, temperature, EXACT, FAST_LOG)
                    if weights_ptr is not None:
                        cells = chunk_ptr(weights_ptr, strip, chunk, SIZE) + run * SIZE + lanes + step * SIZE
                        tl.store(cells, weights[0], inside)
                        tl.store(cells + SIZE * SIZE, weights[1], inside)
            costs, steps = rotated(costs, RUN), steps >> RUN

        bottom, finished = top + strip.last_lane, own_columns - strip.last_lane - 1
        send(edge, finished, belt, index + 1, in_band(pair, bottom, finished))
        if choices_ptr is not None:
            words = receding.to(tl.int64) << 32 | rising.to(tl.uint32).to(tl.int64)
            tl.store(choices_ptr + chunk_number(strip, chunk) * SIZE + lanes, words)
        if not AGAIN:
            is_end = (bottom == pair.rows - 1) & (finished == pair.columns - 1)
            value = belt[0].to(value_ptr.dtype.element_ty) + belt[1]
            tl.store(value_ptr + pair.number + 0 * lanes, value, is_end)
