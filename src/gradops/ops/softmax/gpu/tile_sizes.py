"""Chooses a kernel's tiles, and whether to split its rows. Tuned on an H200."""

import math
from typing import Any, NamedTuple

from gradops.kit.gpu import MOST_WARPS, cdiv, is_small, next_power_of_two
from gradops.ops.softmax.gpu.rows import Rows

THREADS_A_WARP = 1024 // MOST_WARPS
# The least that a program takes, or launching it would take longer than its memory.
SMALLEST_TILE = 1024
# As many float32 values as one program's registers hold, and as one warp's do.
LARGEST_TILE, WARP_TILE = 32768, 2048
# Rows up to this long have too few whole vectors to pay for their edges.
LONGEST_TURNED = 64
# A program walks a longer row twice if there are enough rows, and the cache holds those that are under way.
ENOUGH_ROWS, LONGEST_CACHED = 128, 1 << 17
# Otherwise a row is split, into tiles of this size for a block of so many rows at most.
SEGMENT_TILE, WIDEST_SEGMENT, MOST_SUMMARIES = 4096, 128, 8192
ENOUGH_WARPS = 8192
# A store that fills only part of a cache line is slow, unless the rest follows at once.
LINE_BYTES = 128
NARROWEST_BLOCK = 32
# Changing lengths share this tile, unless its padding would take more than about 0.1 ms.
SHARED_TILE = 1024
MOST_PADDING = 1 << 27


class Work(NamedTuple):
    """A kernel, and what its tiles depend on."""

    kernel: Any
    form: Any
    sums: int
    """How many it adds up for each row."""
    held: int = 1
    """How many values it keeps for each cell."""
    writes: bool = True
    """Whether it writes cells, or only numbers for each row."""
    can_split: bool = True


class Shape(NamedTuple):
    outer: int
    columns: int
    inner: int
    vector: int
    warps: int
    segments: int = 1
    edge: int = 0
    """Where the body of a row should start, if not just on a vector."""
    turned: bool = False
    hints: int = 0
    registers: int = 0
    last_span: int = 0
    stages: Any = None


def choose_shape(rows: Rows, itemsize: int, work: Work) -> Shape:
    if is_small(rows.row_count, rows.length):
        columns = SHARED_TILE if rows.length > LONGEST_TURNED // 2 else next_power_of_two(rows.length)
        return Shape(max(SHARED_TILE // 2 // columns, 1), columns, 1, 1, 4)
    registers = work.held * max(itemsize // 4, 1)
    vector = 16 // itemsize if rows.has_neighbours else 1
    if rows.width > 1:
        return _side_by_side(rows, min(math.gcd(vector, rows.alignment), 4), registers, work)
    if rows.length * registers <= LONGEST_TURNED and rows.alignment % vector:
        columns = next_power_of_two(rows.length)
        warps = _warps(min(LONGEST_TURNED // columns, 4))
        return Shape(warps * THREADS_A_WARP, columns, 1, 1, warps, turned=True)
    if rows.alignment % vector:
        vector = min(vector, _longest_edged_vector(next_power_of_two(rows.length)))
    columns = next_power_of_two(
        max(rows.length // vector * vector, 2 * vector**2 if rows.alignment % vector else 1)
    )
    if columns <= SMALLEST_TILE:
        return Shape(SMALLEST_TILE // columns, columns, 1, vector, 1)
    if work.sums and work.writes and columns * registers <= LARGEST_TILE:
        return Shape(1, columns, 1, vector, _warps(columns * registers // WARP_TILE))
    shape = _in_many_tiles(rows, itemsize, vector, registers, work)
    vector = min(vector, _longest_edged_vector(shape.columns))
    edge = min(LINE_BYTES // itemsize, shape.columns // vector // 2) if vector > 1 else 0
    return shape._replace(vector=vector, edge=edge)


def _longest_edged_vector(columns: int) -> int:
    """A tile needs a vector for each cell of its two edges."""
    return next_power_of_two(math.isqrt(columns // 2) + 1) // 2 or 1


def _in_many_tiles(rows: Rows, itemsize: int, vector: int, registers: int, work: Work) -> Shape:
    if not work.sums:
        columns = SEGMENT_TILE // 2
        return Shape(1, columns, 1, vector, 4, cdiv(rows.length, 4 * columns))
    if not work.writes:  # one warp needs no barrier for its sums
        columns = max(WARP_TILE // registers, vector)
        segments = min(ENOUGH_WARPS // 2 // rows.row_count, cdiv(rows.length, columns), MOST_SUMMARIES)
        return Shape(1, columns, 1, vector, 1, max(segments, 1))
    if not work.can_split or (rows.row_count >= ENOUGH_ROWS and rows.length * work.held <= LONGEST_CACHED):
        columns = max(LARGEST_TILE * min(itemsize, 4) // 4 // registers, vector)
        return Shape(1, columns, 1, vector, _warps(columns * registers // SMALLEST_TILE))
    return _split(rows, 1, vector, work)


def _side_by_side(rows: Rows, vector: int, registers: int, work: Work) -> Shape:
    """Blocks are as wide as they can be, since neighbouring ones share the cache lines at their seams."""
    columns, widest = next_power_of_two(rows.length), next_power_of_two(rows.width)
    room = LARGEST_TILE // (columns * registers)
    if room < min(widest, NARROWEST_BLOCK):
        return _split(rows, min(widest, WIDEST_SEGMENT), vector, work)
    inner = min(widest, room, max(WIDEST_SEGMENT, SMALLEST_TILE // columns))
    outer = max(SMALLEST_TILE // (inner * columns), 1)
    return Shape(outer, columns, inner, min(vector, inner), _warps(inner * columns * registers // WARP_TILE))


def _split(rows: Rows, inner: int, vector: int, work: Work) -> Shape:
    columns, warps = max(SEGMENT_TILE // inner, vector), 4 * min(work.held, 2)
    blocks = math.prod(rows.sizes) * cdiv(rows.width, inner)
    segments = (
        min(cdiv(2 * ENOUGH_WARPS // warps, blocks), MOST_SUMMARIES // max(inner, 8))
        if work.sums
        else rows.length
    )
    return Shape(1, columns, inner, vector, warps, max(segments, 2) if work.can_split else 1)


def can_widen(rows: Rows, own: Shape) -> bool:
    """Whether the shared tile would sum as this one does, which takes a thread for each cell of the edges."""
    is_in_vectors = rows.width == 1 and own.vector > 1 and own.warps == 1
    fits = max(2 * own.vector**2, rows.length // own.vector * own.vector) <= own.columns <= SHARED_TILE
    return is_in_vectors and fits and rows.row_count * (SHARED_TILE - own.columns) <= MOST_PADDING


def _warps(wanted: int) -> int:
    return min(max(wanted, 1), MOST_WARPS)
