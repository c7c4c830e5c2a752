"""How a pair's matrix is shared among programs, and where they keep its weights.

A program is one warp, and owns a strip of SIZE rows, one a lane. Each lane runs one column behind the lane
above it, so a step computes an anti-diagonal and needs only a shuffle. SIZE steps make a chunk. The strips of
a pair form a pipeline, each two chunks behind its neighbour.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of
from gradops.ops.dtw.gpu.lanes import unstack

# The band's corners and the lanes' lag give a strip up to this many more chunks than it stores.
SPARE_CHUNKS = tl.constexpr(3)
# A new length must not compile a new kernel, and neither must the place where a block of pairs starts.
SIZES = ["pairs", "rows", "columns", "below", "above", "strips", "stored_chunks"]
SLICED = ["value_ptr", "extents_ptr", "chosen_ptr"]


class Batch(NamedTuple):
    """The batch's sizes, and each operand's strides along them. Those of x and y end with their own two."""

    sizes: tl.tuple
    x: tl.tuple
    y: tl.tuple
    extents: tl.tuple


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
    number: tl.tensor
    """Among the strips of all pairs, in 64 bits."""
    stored_chunks: tl.tensor


@triton.jit
def pair_of(number: tl.tensor, extents_ptr: tl.tensor, shared: tl.tuple, batch: Batch) -> Pair:
    """A pair with a bad length gets the shared extents, so that no length moves an access out of bounds."""
    rows, columns, below, above = shared
    is_valid = rows > 0
    if extents_ptr is not None:
        own_ptr = extents_ptr + offset_of(number, batch.sizes, batch.extents)
        own_rows, own_columns = tl.load(own_ptr), tl.load(own_ptr + 1)
        is_valid = (own_rows >= 1) & (own_rows <= rows) & (own_columns >= 1) & (own_columns <= columns)
        rows = tl.where(is_valid, own_rows.to(tl.int32), rows)
        columns = tl.where(is_valid, own_columns.to(tl.int32), columns)
        below = tl.where(is_valid, clamped(tl.load(own_ptr + 2), below), below)
        above = tl.where(is_valid, clamped(tl.load(own_ptr + 3), above), above)
    return Pair(number, rows, columns, below, above, is_valid)


@triton.jit
def with_spare_row(pair: Pair, subsequence: tl.tensor) -> Pair:
    """The sweeps give a subsequence one more row, which `rules.tolls_of` explains."""
    return Pair(pair.number, pair.rows + subsequence, pair.columns, pair.below, pair.above, pair.is_valid)


@triton.jit
def is_left_out(chosen_ptr: tl.tensor, number: tl.tensor) -> tl.tensor:
    return False if chosen_ptr is None else tl.load(chosen_ptr + number) == 0


@triton.jit
def clamped(count: tl.tensor, most: tl.tensor) -> tl.tensor:
    return tl.maximum(tl.minimum(count, most), 0).to(tl.int32)


@triton.jit
def band_of(pair: Pair, row: tl.tensor) -> tl.tuple:
    """A row's first column in the band, and the column after its last."""
    exists = (row >= 0) & (row < pair.rows)
    stop = tl.where(exists, tl.minimum(row + pair.above + 1, pair.columns), 0)
    return tl.maximum(row - pair.below, 0), stop


@triton.jit
def within(position: tl.tensor, start: tl.tensor, stop: tl.tensor) -> tl.tensor:
    return (position >= start) & (position < stop)


@triton.jit
def in_band(pair: Pair, row: tl.tensor, columns: tl.tensor) -> tl.tensor:
    start, stop = band_of(pair, row)
    return within(columns, start, stop)


@triton.jit
def strip_of(
    pair: Pair, index: tl.tensor, strips: tl.tensor, stored_chunks: tl.tensor, SIZE: tl.constexpr
) -> Strip:
    lanes, top = tl.arange(0, SIZE), index * SIZE
    last_lane = tl.minimum(pair.rows - top, SIZE) - 1
    starts, stops = band_of(pair, top + lanes)
    # One step early, to meet the band's first diagonal neighbour.
    first_chunk = tl.maximum(top - pair.below - 1, 0) // SIZE
    # One step late, to pass on the last cell.
    last_chunk = (band_of(pair, top + last_lane)[1] + last_lane) // SIZE
    number = pair.number.to(tl.int64) * strips + index
    return Strip(last_lane, starts + lanes, stops + lanes, first_chunk, last_chunk, number, stored_chunks)


@triton.jit
def steps_in_band(strip: Strip, chunk: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """For each lane, a bit for each step."""
    one = tl.full((SIZE,), 1, tl.int64)
    start, stop = clamped(strip.starts - chunk * SIZE, SIZE), clamped(strip.stops - chunk * SIZE, SIZE)
    return (((one << stop) - 1) & -(one << start)).to(tl.int32)


@triton.jit
def chunk_ptr(weights_ptr: tl.tensor, strip: Strip, chunk: tl.tensor, SIZE: tl.constexpr) -> tl.tensor:
    """A chunk's first weights, as steps by lanes, and then its second ones.

    Storage wraps around. A lane's steps in the band are too few to meet themselves, so the lag takes no room.
    """
    return weights_ptr + (strip.number * strip.stored_chunks + chunk % strip.stored_chunks) * (
        2 * SIZE * SIZE
    )


@triton.jit
def stored_steps(cells_ptr: tl.tensor, SIZE: tl.constexpr) -> tl.tuple:
    """Either half of a chunk. Load it before the steps, since the compiler moves no load across a store."""
    lanes = tl.arange(0, SIZE)
    return unstack(tl.load(cells_ptr + lanes[:, None] + lanes[None, :] * SIZE))


@triton.jit
def chunk_number(strip: Strip, chunk: tl.tensor) -> tl.tensor:
    """Among the swept chunks of all strips. A flag for each says whether the path can visit it."""
    return strip.number * (strip.stored_chunks + SPARE_CHUNKS) + chunk - strip.first_chunk
