"""A forward sweep over the stored weights: how they change as the costs move (Mensch and Blondel, 2018).

A change of the penalty moves the tolls. So does one of gamma, by the logarithm of each step's weight.
"""

import triton
import triton.language as tl

from gradops._core.waiting import draw_ticket
from gradops.ops.dtw.gpu.edges import edge_of, receive, send
from gradops.ops.dtw.gpu.lanes import pass_down, rotated
from gradops.ops.dtw.gpu.rules import LN_2, settings_of, temperature_of
from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    chunk_ptr,
    in_band,
    is_left_out,
    pair_of,
    steps_in_band,
    stored_steps,
    strip_of,
    with_spare_row,
)
from gradops.ops.dtw.gpu.weights import best_of, log_weight, unpacked


@triton.jit(do_not_specialize=[*SIZES, "subsequence"], do_not_specialize_on_alignment=SLICED)
def follow(
    changes_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    settings_ptr: tl.tensor,
    settings_move_ptr: tl.tensor,
    chosen_ptr: tl.tensor,
    state_ptr: tl.tensor,
    gamma: tl.float64,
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
    """Replaces each cell's move with the changes of its two stored weights."""
    real: tl.constexpr = weights_ptr.dtype.element_ty
    ticket = draw_ticket(state_ptr + 2)
    index, given = ticket // pairs, pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch)
    pair = with_spare_row(given, subsequence)
    strip = strip_of(pair, index, strips, stored_chunks, SIZE)
    if (strip.last_lane < 0) | is_left_out(chosen_ptr, pair.number):
        return
    own_gamma = settings_of(settings_ptr, pair.number, gamma, 0.0)[0]
    rate = tl.where(own_gamma > 0, temperature_of(own_gamma, real)[1] * tl.full((), LN_2, real), 0)
    edge = edge_of(state_ptr, pair.number, columns, real)
    lanes, zero, top = tl.arange(0, SIZE), tl.full((SIZE,), 0, real), index * SIZE
    is_real = top + lanes < given.rows
    gamma_move, penalty_move = settings_of(settings_move_ptr, pair.number, 0.0, 0.0)
    toll_moves = gamma_move.to(real), tl.where(is_real, penalty_move.to(real), 0)

    left, between = (zero, zero), (zero, zero)
    for chunk in range(strip.first_chunk, strip.last_chunk + 1):
        own_columns, cells_ptr = chunk * SIZE + lanes, chunk_ptr(changes_ptr, strip, chunk, SIZE)
        firsts = stored_steps(chunk_ptr(weights_ptr, strip, chunk, SIZE), SIZE)
        seconds = stored_steps(chunk_ptr(weights_ptr, strip, chunk, SIZE) + SIZE * SIZE, SIZE)
        moves = stored_steps(cells_ptr, SIZE)
        # The edge still holds the first sweep's stamps, which go up to the number of strips.
        belt = receive(edge, own_columns, (zero, zero), strips + index, in_band(pair, top - 1, own_columns))
        steps = steps_in_band(strip, chunk, SIZE)
        for run in range(0, SIZE, RUN):
            for step in tl.static_range(RUN):
                up, belt = pass_down(left, belt, strip.last_lane)
                inside = steps & 1 << step != 0
                packed = tl.where(inside, firsts[step], 0), tl.where(inside, seconds[step], 0)
                totals = up, left, between
                if settings_move_ptr is not None:
                    totals = _tolled(totals, unpacked(packed), toll_moves)
                left, changes = _advance(tl.where(inside & is_real, moves[step], 0), totals, packed)
                between = up
                cells = cells_ptr + run * SIZE + lanes + step * SIZE
                tl.store(cells, changes[0] * rate, inside)
                tl.store(cells + SIZE * SIZE, changes[1] * rate, inside)
            firsts, seconds = rotated(firsts, RUN), rotated(seconds, RUN)
            moves, steps = rotated(moves, RUN), steps >> RUN
        finished = own_columns - strip.last_lane - 1
        send(edge, finished, belt, strips + index + 1, in_band(pair, top + strip.last_lane, finished))


@triton.jit
def _tolled(totals: tl.tuple, weights: tl.tuple, toll_moves: tl.tuple) -> tl.tuple:
    gamma_move, penalty_move = toll_moves
    tolled: tl.tuple = ()
    for step in tl.static_range(3):
        low = totals[step][1] + gamma_move * log_weight(weights[step])
        tolled += ((totals[step][0], low + penalty_move if step < 2 else low),)
    return tolled


@triton.jit
def _advance(move: tl.tensor, totals: tl.tuple, packed: tl.tuple) -> tl.tuple:
    """The change of a cell's total, as high + low, and gamma times those of its stored weights.

    A step that is never taken may come from a cell whose move is not finite.
    """
    up, left, between = totals
    up_is_best, left_is_best = best_of(packed)
    base, rest = _either(up_is_best, up, _either(left_is_best, left, between))
    rivals = _either(up_is_best, between, up), _either(left_is_best, between, left)
    first, second = tl.abs(packed[0]), tl.abs(packed[1])
    first_gap = tl.where(first == 0, 0, rivals[0][0] - base + (rivals[0][1] - rest))
    second_gap = tl.where(second == 0, 0, rivals[1][0] - base + (rivals[1][1] - rest))
    mean = first * first_gap + second * second_gap
    rise = move + rest + mean
    high = base + rise
    return (high, rise - (high - base)), (first * (mean - first_gap), second * (mean - second_gap))


@triton.jit
def _either(condition: tl.tensor, first: tl.tuple, second: tl.tuple) -> tl.tuple:
    return tl.where(condition, first[0], second[0]), tl.where(condition, first[1], second[1])
