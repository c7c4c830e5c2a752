"""The sweep back from the last cell. Each cell hands its visits to its predecessors, by their weights.

Far from the best path the visits die out. Such chunks are skipped, here and by what reads the alignment.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.dtw.gpu.edges import edge_of, flags_of, receive, send
from gradops.ops.dtw.gpu.lanes import from_lane, rotated
from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    Strip,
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
from gradops.ops.dtw.gpu.weights import best_of, log_weight, placed, unpacked


class Flow(NamedTuple):
    """What a lane's last cell sends to the row above, to the next cell, and to the cell above that."""

    upward: tl.tensor
    leftward: tl.tensor
    slanting: tl.tensor
    leaving: tl.tensor
    """What has left the strip's top row in this chunk, by column."""


@triton.jit(do_not_specialize=[*SIZES, "subsequence"], do_not_specialize_on_alignment=SLICED)
def distribute(
    value_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    changes_ptr: tl.tensor,
    tallies_ptr: tl.tensor,
    negligible: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    strips: tl.int32,
    stored_chunks: tl.int32,
    subsequence: tl.int32,
    batch: Batch,
    SIZE: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Replaces each cell's first weight with its visits, and its first change with theirs.

    A strip's tallies are its share of the gradient by the settings, or with changes of how that moves.
    """
    ticket = draw_ticket(state_ptr + 1)
    index = strips - 1 - ticket // pairs
    given = pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    pair = with_spare_row(given, subsequence)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    if (strip.last_lane < 0) | is_left_out(chosen_ptr, pair.number):
        return
    value = tl.load(value_ptr + pair.number).to(weights_ptr.dtype.element_ty)
    seed = tl.where(value == float("inf"), 0, value * 0 + 1)  # NaN for NaN
    edge = edge_of(state_ptr, pair.number, columns, value.dtype)
    flags_ptr = flags_of(state_ptr, pairs, columns, value.dtype)
    lanes, zero, top = tl.arange(0, SIZE), tl.full((SIZE,), 0, value.dtype), index * SIZE
    bottom = top + strip.last_lane

    flow, moved = Flow(zero, zero, zero, zero), Flow(zero, zero, zero, zero)
    tallies = zero.to(tl.float64), zero.to(tl.float64)
    for chunk in range(strip.last_chunk, strip.first_chunk - 1, -1):
        own_columns = chunk * SIZE + lanes
        met = own_columns - strip.last_lane
        seeds = tl.where((bottom == pair.rows - 1) & (met == pair.columns - 1), seed, zero)
        from_below = in_band(pair, bottom, met) & (bottom < pair.rows - 1)
        # Stamps are negative here, since the edge still holds those of the forward sweeps.
        defaults = (seeds,) if changes_ptr is None else (seeds, zero)
        arriving = receive(edge, met, defaults, -index - 1, from_below)
        under_way = arriving[0] + tl.where(lanes > 0, flow.upward, 0) + flow.leftward + flow.slanting
        if tl.sum(under_way) < negligible:
            flow, moved = Flow(zero, zero, zero, zero), Flow(zero, zero, zero, zero)
        else:
            tl.store(flags_ptr + chunk_number(strip, chunk), 1)
            steps, cells_ptr = steps_in_band(strip, chunk, SIZE), chunk_ptr(weights_ptr, strip, chunk, SIZE)
            stored: tl.tuple = stored_steps(cells_ptr, SIZE), stored_steps(cells_ptr + SIZE * SIZE, SIZE)
            if changes_ptr is not None:
                moves_ptr = chunk_ptr(changes_ptr, strip, chunk, SIZE)
                stored += stored_steps(moves_ptr, SIZE), stored_steps(moves_ptr + SIZE * SIZE, SIZE)
            # As in the forward sweep, only a run of steps is unrolled. Its weights are the last in the lists.
            for run in range(SIZE - RUN, -1, -RUN):
                for offset in tl.static_range(RUN - 1, -1, -1):
                    step = run + offset
                    inside = steps >> step & 1 != 0
                    visits = _visits(flow, arriving[0], step, strip)
                    tl.store(cells_ptr + lanes + step * SIZE, visits, inside)
                    packed = _two_at(stored[:2], SIZE - RUN + offset, inside)
                    weights = unpacked(packed)
                    sent = visits * weights[0], visits * weights[1], visits * weights[2]
                    flow = _handed(flow, sent, step)
                    if changes_ptr is not None:
                        change = _visits(moved, arriving[1], step, strip)
                        tl.store(moves_ptr + lanes + step * SIZE, change, inside)
                        shifts = _two_at(stored[2:], SIZE - RUN + offset, inside & (visits != 0))
                        sent = _changes_sent(visits, change, weights, shifts, best_of(packed))
                        moved = _handed(moved, sent, step)
                    if tallies_ptr is not None:
                        tallies = _tallied(tallies, sent, weights)
                stored = [rotated(each, SIZE - RUN) for each in stored]
        leaving = (flow.leaving,) if changes_ptr is None else (flow.leaving, moved.leaving)
        send(edge, own_columns, leaving, -index, in_band(pair, top - 1, own_columns))
    if tallies_ptr is not None:
        tl.store(tallies_ptr + 2 * strip.number, tl.sum(tallies[0]))
        is_real = top + lanes < given.rows
        tl.store(tallies_ptr + 2 * strip.number + 1, tl.sum(tl.where(is_real, tallies[1], 0)))


@triton.jit
def _visits(flow: Flow, arriving: tl.tensor, step: tl.tensor, strip: Strip) -> tl.tensor:
    lanes = tl.arange(0, arriving.shape[0])
    from_edge, from_next = from_lane(arriving, step), from_lane(flow.upward, lanes + 1)
    return tl.where(lanes == strip.last_lane, from_edge, from_next) + flow.leftward


@triton.jit
def _changes_sent(
    visits: tl.tensor, change: tl.tensor, weights: tl.tuple, shifts: tl.tuple, best: tl.tuple
) -> tl.tuple:
    """The product rule, for visits times weights. `shifts` are the changes of the two stored weights."""
    first, second = shifts[0] * visits, shifts[1] * visits
    up, left, between = placed(first, second, -first - second, best)
    return change * weights[0] + up, change * weights[1] + left, change * weights[2] + between


@triton.jit
def _handed(flow: Flow, sent: tl.tuple, step: tl.tensor) -> Flow:
    upward, lanes = sent[0] + flow.slanting, tl.arange(0, flow.upward.shape[0])
    return Flow(upward, sent[1], sent[2], tl.where(lanes == step, from_lane(upward, 0), flow.leaving))


@triton.jit
def _tallied(tallies: tl.tuple, sent: tl.tuple, weights: tl.tuple) -> tl.tuple:
    """The gradients are the paths' mean log-probability, and their mean count of penalised steps."""
    logs = sent[0] * log_weight(weights[0])
    for step in tl.static_range(1, 3):
        logs += sent[step] * log_weight(weights[step])
    return tallies[0] + logs, tallies[1] + (sent[0] + sent[1])


@triton.jit
def _two_at(lists: tl.tuple, PLACE: tl.constexpr, wanted: tl.tensor) -> tl.tuple:
    return tl.where(wanted, lists[0][PLACE], 0), tl.where(wanted, lists[1][PLACE], 0)
