"""Chooses the tiles of a softmax, and whether to split its rows. Tuned on an H100 and an H200."""

import math
from typing import NamedTuple

from gradops.kit.gpu import MOST_WARPS, cdiv, next_power_of_two

SMALLEST_TILE = 1024
# As many float32 values as one program's registers hold.
LARGEST_TILE = 32768
# Fewer long rows than this are split into segments.
ENOUGH_ROWS = 256
SEGMENT_TILE = 4096
SEGMENT_PROGRAMS = 16384
# Changing lengths share this tile, unless its padding would take more than about 0.1 ms.
SHARED_TILE, SHARED_WARPS = 1024, 4
NARROWEST_SHARING = 64
MOST_PADDING = 1 << 27
THREADS_A_WARP = 1024 // MOST_WARPS


class Shape(NamedTuple):
    rows: int
    columns: int
    warps: int
    segments: int = 1


def choose_shape(
    row_count: int, length: int, side_by_side: int, vector: int, itemsize: int, held: int
) -> Shape:
    """`side_by_side` rows are neighbours in memory, and `vector` cells of a row load at once."""
    columns = next_power_of_two(length)
    largest = LARGEST_TILE // (held * max(itemsize // 4, 1))
    if side_by_side == 1 and vector == 1:
        # Each scalar load takes an address and a mask of its own, so a thread can have few under way.
        largest = min(largest, LARGEST_TILE // 4)
        if columns <= largest:
            rows = max(SMALLEST_TILE // 2 // columns, 1)
            return Shape(rows, columns, _warps(min(2 * columns, rows * columns) // 256))

    # Two sectors of memory across, or one where that would make the tile large.
    across = min(next_power_of_two(side_by_side), (64 if columns < 1024 else 32) // itemsize)
    if across > 1:  # the tile may be turned around in shared memory
        largest = min(largest, LARGEST_TILE // max(itemsize, 4))
    if across * columns <= largest:
        rows = max(across, SMALLEST_TILE // columns)
        return Shape(rows, columns, _warps(rows * columns // (1024 if rows * columns < 4096 else 512)))
    if across == 1 and row_count >= ENOUGH_ROWS:
        return Shape(1, min(largest, LARGEST_TILE // 2), MOST_WARPS)

    across = min(next_power_of_two(side_by_side), 32, SEGMENT_TILE // 2)
    # Each segment reads the summaries of its whole row, as one tile.
    most = min(math.isqrt(length) // 4, 2 * SEGMENT_TILE // max(across, 8))
    segments = min(SEGMENT_PROGRAMS // cdiv(row_count, across), most)
    return Shape(across, SEGMENT_TILE // across, 4 * min(held, 2), max(segments, 1))


def can_share(row_count: int, length: int, own: Shape) -> bool:
    padding = row_count * (SHARED_TILE - own.columns)
    return max(length, NARROWEST_SHARING) <= own.columns <= SHARED_TILE and padding <= MOST_PADDING


def _warps(wanted: int) -> int:
    return min(max(wanted, 1), MOST_WARPS)
