"""How a pair's matrix is shared among programs, and how they hand work to each other.

A program is one warp, and owns a strip of SIZE rows, one a lane. Each lane runs one column behind the lane
above it, so a step computes an anti-diagonal and needs only a shuffle. SIZE steps make a chunk. Strips form a
pipeline: each passes its outermost row to the next through the pair's `edge`, and counts its finished chunks.

Programs draw tickets as they start, and wait only for lower tickets, which are already running. So they
cannot hang, in whatever order the GPU starts them.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.kit.gpu import offset_of

# The state starts with a ticket counter for each direction. Then each strip has a record: its progress in each
# direction, and for each chunk whether the path can visit it.
FORWARD, BACKWARD, DIRECTIONS = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)
FINISHED = tl.constexpr(2**31 - 1)
# A new length must not compile a new kernel.
SIZES = ["pairs", "rows", "columns", "below", "above", "tiles", "features"]


class Pair(NamedTuple):
    number: tl.tensor
    rows: tl.tensor
    columns: tl.tensor
    below: tl.tensor
    above: tl.tensor
    is_valid: tl.tensor


class Strip(NamedTuple):
    last_lane: tl.tensor
    """Negative if the strip lies past the pair's length."""
    starts: tl.tensor
    """For each lane, the first step that lies in the band."""
    stops: tl.tensor
    first_chunk: tl.tensor
    last_chunk: tl.tensor
    record_ptr: tl.tensor
    first_tile: tl.tensor
    """Which stored tile would hold column 0."""


@triton.jit
def pair_of(number: tl.tensor, extents_ptr: tl.tensor, shared: tl.tuple, batch: tl.tuple) -> Pair:
    """A pair with a bad length gets the shared extents, so that no length moves an access out of bounds."""
    rows, columns, below, above = shared
    is_valid = rows > 0
    if extents_ptr is not None:
        own_ptr = extents_ptr + offset_of(number, batch[0], batch[3])
        own_rows, own_columns = tl.load(own_ptr), tl.load(own_ptr + 1)
        is_valid = (own_rows >= 1) & (own_rows <= rows) & (own_columns >= 1) & (own_columns <= columns)
        rows = tl.where(is_valid, own_rows.to(tl.int32), rows)
        columns = tl.where(is_valid, own_columns.to(tl.int32), columns)
        below = tl.where(is_valid, _at_most(tl.load(own_ptr + 2), below), below)
        above = tl.where(is_valid, _at_most(tl.load(own_ptr + 3), above), above)
    return Pair(number, rows, columns, below, above, is_valid)


@triton.jit
def _at_most(count: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(count, most), 0).to(tl.int32)


@triton.jit
def band_of(pair: Pair, row: tl.tensor) -> tl.tuple:
    """A row's first column in the band, and the column after its last."""
    exists = (row >= 0) & (row < pair.rows)
    return tl.maximum(row - pair.below, 0), tl.where(
        exists, tl.minimum(row + pair.above + 1, pair.columns), 0
    )


@triton.jit
def strip_of(
    pair: Pair,
    index: tl.tensor,
    state_ptr: tl.tensor,
    strips: tl.tensor,
    tiles: tl.tensor,
    SIZE: tl.constexpr,
) -> Strip:
    lanes, top = tl.arange(0, SIZE), index * SIZE
    last_lane = tl.minimum(pair.rows - top, SIZE) - 1
    starts, stops = band_of(pair, top + lanes)
    # One column early, where the first cell of the band finds its diagonal neighbour.
    first_chunk = tl.maximum(top - pair.below - 1, 0) // SIZE
    last_chunk = (band_of(pair, top + last_lane)[1] - 1 + last_lane) // SIZE
    number = pair.number.to(tl.int64) * strips + index
    record_ptr = state_ptr + DIRECTIONS + number * record_size(tiles)
    first_tile = number * tiles - first_chunk
    return Strip(last_lane, starts + lanes, stops + lanes, first_chunk, last_chunk, record_ptr, first_tile)


@triton.jit
def record_size(tiles: tl.tensor) -> tl.tensor:
    return DIRECTIONS + tiles + 1


@triton.jit
def visited_ptr(strip: Strip, chunk: tl.tensor) -> tl.tensor:
    return strip.record_ptr + DIRECTIONS + chunk - strip.first_chunk


@triton.jit
def within(position: tl.tensor, start: tl.tensor, stop: tl.tensor) -> tl.tensor:
    return (position >= start) & (position < stop)


@triton.jit
def tile_ptr(weights_ptr: tl.tensor, strip: Strip, tile: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """A tile of SIZE columns holds its first weights as steps by lanes, and then its second ones."""
    return weights_ptr + (strip.first_tile + tile) * (2 * SIZE * SIZE)


@triton.jit
def cell_ptrs(chunk_ptr: tl.tensor, step: tl.tensor, lanes: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """Lanes that lag behind the step are still in the tile before the chunk's own."""
    return tl.where(lanes <= step, chunk_ptr + lanes, chunk_ptr + lanes - 2 * SIZE * SIZE) + step * SIZE


@triton.jit
def draw_ticket(state_ptr: tl.tensor, DIRECTION: tl.constexpr) -> tl.tensor:
    return tl.atomic_add(state_ptr + DIRECTION, 1, sem="relaxed")


@triton.jit
def wait_for(progress_ptr: tl.tensor, needed: tl.tensor, known: tl.tensor) -> tl.tensor:
    """Returns the neighbour's progress, once it has reached what is needed."""
    while known < needed:
        known = tl.atomic_add(progress_ptr, 0, sem="acquire")
    return known


@triton.jit
def announce(progress_ptr: tl.tensor, progress: tl.tensor) -> None:
    tl.debug_barrier()  # one thread announces what all have written
    tl.atomic_xchg(progress_ptr, progress, sem="release")
