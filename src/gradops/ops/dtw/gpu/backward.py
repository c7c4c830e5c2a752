"""The sweep from the last cell to the first. Each cell hands its visits to its predecessors, by their weights.

Far from the best path the visits die out. Such chunks are skipped, here and by what reads the alignment.
"""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.lanes import from_lane, unstack
from gradops.ops.dtw.gpu.strips import (
    BACKWARD,
    FINISHED,
    SIZES,
    Strip,
    announce,
    band_of,
    draw_ticket,
    pair_of,
    record_size,
    cell_ptrs,
    tile_ptr,
    strip_of,
    visited_ptr,
    wait_for,
    within,
)


@triton.jit(do_not_specialize=SIZES[:-1])
def distribute(
    value_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    state_ptr: tl.tensor,
    edges_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    negligible: tl.float64,
    pairs: tl.int32,
    rows: tl.int32,
    columns: tl.int32,
    below: tl.int32,
    above: tl.int32,
    tiles: tl.int32,
    batch: tl.tuple,
    SIZE: tl.constexpr,
) -> None:
    """Replaces each cell's first weight with its visits."""
    ticket, strips = draw_ticket(state_ptr, BACKWARD), tl.cdiv(rows, SIZE)
    index, pair = (
        strips - 1 - ticket // pairs,
        pair_of(ticket % pairs, extents_ptr, (rows, columns, below, above), batch),
    )
    strip = strip_of(pair, index, state_ptr, strips, tiles, SIZE)
    if strip.last_lane < 0:
        return
    edge_ptr = edges_ptr + pair.number.to(tl.int64) * columns * 2
    lanes = tl.arange(0, SIZE)
    bottom_start, bottom_stop = band_of(pair, index * SIZE + strip.last_lane)
    is_last = index * SIZE + SIZE >= pair.rows
    downstream = tl.where(is_last, FINISHED, 0)
    value = tl.load(value_ptr + pair.number)
    seed = tl.where(value == float("inf"), 0, value * 0 + 1)  # NaN for NaN

    # What this lane's last cell sends to the row above, to the next cell, and to the cell above that.
    zero = tl.full((SIZE,), 0, value.dtype)
    upward, leftward, slanting = zero, zero, zero
    for done in range(strip.last_chunk - strip.first_chunk + 1):
        chunk = strip.last_chunk - done
        progress = tl.cdiv(columns, SIZE) + 1 - chunk
        downstream = wait_for(strip.record_ptr + record_size(tiles) + BACKWARD, progress + 1, downstream)
        met = chunk * SIZE + lanes - strip.last_lane
        arriving = tl.load(
            edge_ptr + met, within(met, bottom_start, bottom_stop) & ~is_last, 0, volatile=True
        )
        arriving = tl.where(is_last & (met == pair.columns - 1), seed, arriving)
        leaving = zero
        if tl.sum(arriving + tl.where(lanes > 0, upward, 0) + leftward + slanting) < negligible:
            upward, leftward, slanting = zero, zero, zero
        else:
            tl.store(visited_ptr(strip, chunk), 1)
            chunk_ptr = tile_ptr(weights_ptr, strip, chunk, SIZE)
            starts, stops = strip.starts - chunk * SIZE, strip.stops - chunk * SIZE
            # All loads come first, since the compiler would not move one across a store.
            cells = cell_ptrs(chunk_ptr, lanes[:, None], lanes[None, :], SIZE)
            in_band = within(lanes[:, None], starts[None, :], stops[None, :])
            firsts = unstack(tl.load(cells, in_band, 0).T)
            seconds = unstack(tl.load(cells + SIZE * SIZE, in_band, 0).T)
            for step in tl.static_range(SIZE - 1, -1, -1):
                from_below = tl.where(
                    lanes == strip.last_lane, from_lane(arriving, step), from_lane(upward, lanes + 1)
                )
                inside = within(step, starts, stops)
                visits = tl.where(inside, from_below + leftward, 0)
                tl.store(cell_ptrs(chunk_ptr, step, lanes, SIZE), visits, inside)
                for_up, for_left, for_between = _unpack(firsts[step], seconds[step])
                upward = visits * for_up + slanting
                leftward, slanting = visits * for_left, visits * for_between
                leaving = tl.where(lanes == step, from_lane(upward, 0), leaving)
        tl.store(edge_ptr + chunk * SIZE + lanes, leaving, chunk * SIZE + lanes < pair.columns)
        announce(strip.record_ptr + BACKWARD, tl.where(chunk == strip.first_chunk, FINISHED, progress))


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


@triton.jit
def visited_halves(strip: Strip, tile: tl.tensor) -> tl.tuple:
    """Whether the path can visit each of the two chunks that share a tile."""
    exists = strip.last_lane >= 0
    first = tl.load(
        visited_ptr(strip, tile), exists & within(tile, strip.first_chunk, strip.last_chunk + 1), 0
    )
    second = tl.load(
        visited_ptr(strip, tile + 1), exists & within(tile, strip.first_chunk, strip.last_chunk), 0
    )
    return first != 0, second != 0


@triton.jit
def visits_of(
    weights_ptr: tl.tensor, strip: Strip, tile: tl.tensor, halves: tl.tuple, SIZE: tl.constexpr
) -> tl.tensor:
    """One tile of the alignment, as rows by columns."""
    lanes, steps = tl.arange(0, SIZE)[:, None], tl.arange(0, SIZE)[None, :]
    is_first = steps >= lanes
    met = tile * SIZE + tl.where(is_first, steps, steps + SIZE)
    known = within(met, strip.starts[:, None], strip.stops[:, None]) & tl.where(
        is_first, halves[0], halves[1]
    )
    cells = tile_ptr(weights_ptr, strip, tile, SIZE) + steps * SIZE + lanes
    return tl.gather(tl.load(cells, known, 0), (steps + lanes) & (SIZE - 1), 1)
