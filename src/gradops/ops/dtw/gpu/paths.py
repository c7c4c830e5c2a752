"""Walks back along the best steps that the forward sweep chose."""

import triton
import triton.language as tl

from gradops.ops.dtw.gpu.strips import (
    SIZES,
    SLICED,
    Batch,
    chunk_number,
    in_band,
    pair_of,
    strip_of,
    with_spare_row,
)


@triton.jit(do_not_specialize=[*SIZES, "subsequence"], do_not_specialize_on_alignment=[*SLICED, "path_ptr"])
def trace_back(
    path_ptr: tl.tensor,
    value_ptr: tl.tensor,
    extents_ptr: tl.tensor,
    choices_ptr: tl.tensor,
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
    BLOCK: tl.constexpr,
) -> None:
    """A program takes a pair. It writes the path from its end, and then turns it around."""
    number, room = tl.program_id(0), rows + columns - 1
    given = pair_of(number, extents_ptr, (rows, columns, below, above), batch)
    pair, own_ptr = with_spare_row(given, subsequence), path_ptr + number.to(tl.int64) * room * 2
    i, j, count = pair.rows - 1, pair.columns - 1, 0
    is_walking = tl.load(value_ptr + number) < float("inf")
    while is_walking:
        index = i // SIZE
        top, strip = index * SIZE, strip_of(pair, index, strips, stored_chunks, SIZE)
        words_ptr = choices_ptr + chunk_number(strip, 0) * SIZE
        while is_walking & (i >= top):
            step = j + i - top
            bits = tl.load(words_ptr + (step & -SIZE) + (i - top)) >> (step & SIZE - 1)
            tl.store(own_ptr + 2 * count, i, i < given.rows)
            tl.store(own_ptr + 2 * count + 1, j, i < given.rows)
            count += (i < given.rows).to(tl.int32)
            i, j = i - (bits & 1).to(tl.int32), j - (bits >> 32 & 1).to(tl.int32)
            is_walking = in_band(pair, i, j)
    tl.debug_barrier()

    for start in range(0, room, BLOCK):
        places, sides = start + tl.arange(0, BLOCK)[:, None], tl.arange(0, 2)[None, :]
        mirrored = count - 1 - places
        early_ptr, late_ptr = own_ptr + 2 * places + sides, own_ptr + 2 * mirrored + sides
        early, late = tl.load(early_ptr, places < mirrored), tl.load(late_ptr, places < mirrored, -1)
        tl.debug_barrier()  # the two loads may deal their cells to different threads
        tl.store(early_ptr, late, (places < mirrored) | ((places >= count) & (places < room)))
        tl.store(late_ptr, early, places < mirrored)
