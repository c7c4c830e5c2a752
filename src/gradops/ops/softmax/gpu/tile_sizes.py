"""Chooses a kernel's tiles, and whether to split its rows. Tuned on an H100 and an H200."""

import math
from typing import Any, NamedTuple

from gradops.kit.gpu import MOST_WARPS, cdiv, is_small, next_power_of_two
from gradops.ops.softmax.gpu.rows import Rows

# A warp's share of a tile.
WARP_TILE = 1024
# As many float32 values as one program's registers hold.
LARGEST_TILE = 32768
# Fewer long rows than this are split into segments.
ENOUGH_ROWS = 256
SEGMENT_TILE = 4096
SEGMENT_PROGRAMS = 16384
# Shorter rows have too few whole vectors to pay for their edges.
SHORTEST_EDGED = 33
# Changing lengths share this tile, unless its padding would take more than about 0.1 ms.
SHARED_TILE = 1024
MOST_PADDING = 1 << 27


class Shape(NamedTuple):
    outer: int
    columns: int
    inner: int
    vector: int
    warps: int
    segments: int = 1
    hints: int = 0
    registers: int = 0
    trim: int = 8
    strips: int = 0
    lanes: int = 1
    last_span: int = 0
    edge: int = 0
    stages: Any = None


def choose_shape(rows: Rows, itemsize: int, work: Any) -> Shape:
    if is_small(rows.count, rows.length):
        columns = SHARED_TILE if rows.length >= SHORTEST_EDGED else next_power_of_two(rows.length)
        return Shape(max(SHARED_TILE // 2 // columns, 1), columns, 1, 1, 4)
    vector = 16 // itemsize if rows.has_neighbours else 1
    if rows.width > 1 or rows.length < SHORTEST_EDGED:
        vector = math.gcd(vector, rows.alignment)
    largest = LARGEST_TILE // (work.held * max(itemsize // 4, 1)) // (1 if vector > 1 else 2)
    if rows.width == 1:
        inner, columns = 1, next_power_of_two(rows.length // vector * vector)
    else:
        inner, columns = min(next_power_of_two(rows.width), 32), next_power_of_two(rows.length)
        largest //= 2
    if inner * columns <= largest:
        outer = max(WARP_TILE // (inner * columns), 1)
        return Shape(outer, columns, inner, vector, _warps(inner * columns // WARP_TILE))
    blocks = math.prod(rows.sizes) * cdiv(rows.width, inner)
    segments = min(
        SEGMENT_PROGRAMS // blocks, math.isqrt(rows.length) // 4, 2 * SEGMENT_TILE // max(inner, 8)
    )
    if not work.can_split or (work.sums and blocks >= ENOUGH_ROWS):
        segments = 1
    return Shape(1, max(SEGMENT_TILE // inner, vector), inner, vector, 4, max(segments, 1))


def can_share(rows: Rows, own: Shape, itemsize: int) -> bool:
    has_whole_vectors = rows.width == 1 and own.vector * itemsize == 16 and rows.length >= SHORTEST_EDGED
    fits = (
        rows.length // own.vector * own.vector <= own.columns <= SHARED_TILE
        and own.columns >= 2 * own.vector**2
    )
    return has_whole_vectors and fits and rows.count * (SHARED_TILE - own.columns) <= MOST_PADDING


def _warps(wanted: int) -> int:
    return min(max(wanted, 1), MOST_WARPS)
