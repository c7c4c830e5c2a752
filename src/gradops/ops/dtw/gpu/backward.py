"""The sweep back from the last cell. Each cell hands its visits to its predecessors, by their weights.

Far from the best path the visits die out. Such chunks are skipped, here and by what reads the alignment.
"""

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.dtw.gpu.edges import edge_of, flags_of, receive, send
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
    visited_ptr,
)


@triton.jit(do_not_specialize=SIZES, do_not_specialize_on_alignment=SLICED)
def distribute(
    value_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    negligible: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    stored_chunks: tl.int32,
    batch: Batch,
    SIZE: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Replaces each cell's first weight with its visits."""
    ticket, strips = draw_ticket(state_ptr + 1), tl.cdiv(rows, SIZE)
    index = strips - 1 - ticket // pairs
    pair = pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    if (strip.last_lane < 0) | is_left_out(chosen_ptr, pair.number):
        return
    value = tl.load(value_ptr + pair.number).to(weights_ptr.dtype.element_ty)
    seed = tl.where(value == float("inf"), 0, value * 0 + 1)  # NaN for NaN
    edge = edge_of(state_ptr, pair.number, columns, value.dtype)
    flags_ptr = flags_of(state_ptr, pairs, columns, value.dtype)
    lanes, zero, top = tl.arange(0, SIZE), tl.full((SIZE,), 0, value.dtype), index * SIZE
    bottom = top + strip.last_lane

    # What this lane's last cell sends to the row above, to the next cell, and to the cell above that.
    upward, leftward, slanting = zero, zero, zero
    for chunk in range(strip.last_chunk, strip.first_chunk - 1, -1):
        own_columns = chunk * SIZE + lanes
        met = own_columns - strip.last_lane
        seeds = tl.where((bottom == pair.rows - 1) & (met == pair.columns - 1), seed, zero)
        from_below = in_band(pair, bottom, met) & (bottom < pair.rows - 1)
        # Stamps are negative here, since the edge still holds those of the forward sweep.
        arriving = receive(edge, met, (seeds,), -index - 1, from_below)[0]
        leaving = zero
        if tl.sum(arriving + tl.where(lanes > 0, upward, 0) + leftward + slanting) < negligible:
            upward, leftward, slanting = zero, zero, zero
        else:
            tl.store(visited_ptr(flags_ptr, strip, chunk), 1)
            steps, cells_ptr = steps_in_band(strip, chunk, SIZE), chunk_ptr(weights_ptr, strip, chunk, SIZE)
            # All loads come first, since the compiler would not move one across a store.
            cells = cells_ptr + lanes[:, None] + lanes[None, :] * SIZE
            firsts, seconds = unstack(tl.load(cells)), unstack(tl.load(cells + SIZE * SIZE))
            # As in the forward sweep, only a run of steps is unrolled. Its weights are the last in the lists.
            for run in range(SIZE - RUN, -1, -RUN):
                for offset in tl.static_range(RUN - 1, -1, -1):
                    step = run + offset
                    from_edge, from_next = from_lane(arriving, step), from_lane(upward, lanes + 1)
                    visits = tl.where(lanes == strip.last_lane, from_edge, from_next) + leftward
                    inside = steps >> step & 1 != 0
                    tl.store(cells_ptr + lanes + step * SIZE, visits, inside)
                    first = tl.where(inside, firsts[SIZE - RUN + offset], 0)
                    second = tl.where(inside, seconds[SIZE - RUN + offset], 0)
                    for_up, for_left, for_between = _unpack(first, second)
                    upward = visits * for_up + slanting
                    leftward, slanting = visits * for_left, visits * for_between
                    leaving = tl.where(lanes == step, from_lane(upward, 0), leaving)
                firsts = firsts[SIZE - RUN :] + firsts[: SIZE - RUN]
                seconds = seconds[SIZE - RUN :] + seconds[: SIZE - RUN]
        send(edge, own_columns, (leaving,), -index, in_band(pair, top - 1, own_columns))


@triton.jit
def _unpack(first: tl.tensor, second: tl.tensor) -> tl.tuple:
    """A negative sign marks the place of the largest weight, which holds the third one instead."""
    largest = 1 - tl.abs(first) - tl.abs(second)
    up_is_best, left_is_best = _has_sign(first), _has_sign(second)
    for_between = tl.where(up_is_best, tl.abs(first), tl.where(left_is_best, tl.abs(second), largest))
    return tl.where(up_is_best, largest, first), tl.where(left_is_best, largest, second), for_between


@triton.jit
def _has_sign(values: tl.tensor) -> tl.tensor:
    return values.to(tl.int64 if values.dtype.is_fp64() else tl.int32, bitcast=True) < 0
