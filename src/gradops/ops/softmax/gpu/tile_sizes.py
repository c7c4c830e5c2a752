"""Chooses a kernel's tiles, and whether to split its rows. Tuned on an H200."""

import math
from typing import Any, NamedTuple

from gradops.kit.gpu import MOST_WARPS, cdiv, is_small, next_power_of_two
from gradops.ops.softmax.gpu.rows import Rows

THREADS_A_WARP = 1024 // MOST_WARPS
# One warp takes short rows until it has this many bytes, or cells. With less, starting it is what takes time.
ENOUGH_BYTES, SHORT_TILE = 1536, 1024
# As many float32 values as one program's registers hold, and as one warp's should.
LARGEST_TILE, WARP_TILE = 32768, 2048
# Rows up to this long have too few whole vectors to pay for their edges.
LONGEST_TURNED = 64
# A program walks a longer row twice if there are enough rows, and the cache holds those that are under way.
ENOUGH_ROWS, LONGEST_CACHED = 128, 1 << 17
# Otherwise rows are split, until there are so many warps or a block has so many summaries.
SEGMENT_TILE, ENOUGH_WARPS, MOST_SUMMARIES = 4096, 16384, 8192
# A row that is only read is split past twice this length too, so that the last programs end together.
READ_SPAN = 30_000
# Reading half precision is bound by latency, and the compiler would take more than it needs.
READING_REGISTERS = 96
# Memory moves in lines. A store that fills only part of one is slow, unless the rest follows at once.
LINE_BYTES = 128
NARROWEST_BLOCK, WIDEST_BLOCK = 32, 128
# Changing lengths share the short tile, unless its padding would take more than about 0.1 ms.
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
    """The multiple on which the body of a row should start, if not just on a vector."""
    turned: bool = False
    registers: int = 0
    """A cap on a thread's, if any."""


def choose_shape(rows: Rows, itemsize: int, work: Work) -> Shape:
    columns = next_power_of_two(rows.length)
    if is_small(rows.row_count, rows.length):
        columns = columns if columns < LONGEST_TURNED else SHORT_TILE
        return Shape(max(SHORT_TILE // 2 // columns, 1), columns, 1, 1, 4)

    registers = work.held * max(itemsize // 4, 1)
    vector = 16 // itemsize if rows.has_neighbours else 1
    aligned = math.gcd(vector, rows.alignment)
    if rows.width > 1:
        return _side_by_side(rows, itemsize, min(aligned, 4), registers, work)
    if aligned < vector and columns * registers <= LONGEST_TURNED:
        warps = _warps(max(LONGEST_TURNED // 2 // columns, min(aligned, 2)))
        return Shape(warps * THREADS_A_WARP, columns, 1, aligned, warps, turned=True)
    if aligned < vector:
        vector = min(vector, _longest_edged_vector(columns))
        columns = next_power_of_two(max(rows.length // vector * vector, 2 * vector**2))
    if columns <= SHORT_TILE:
        enough = next_power_of_two(cdiv(ENOUGH_BYTES, max(rows.length, 1) * itemsize))
        if aligned < vector:  # each row's edges cost a thread about what a vector does
            enough = min(enough, max(SHORT_TILE // 2 // columns, vector))
        return Shape(min(SHORT_TILE // columns, enough), columns, 1, min(vector, columns), 1)
    if work.sums and work.writes and columns * registers <= LARGEST_TILE:
        return Shape(1, columns, 1, vector, _warps(columns * registers // WARP_TILE))

    shape = _in_many_tiles(rows, itemsize, registers, work)
    vector = min(vector, _longest_edged_vector(shape.columns))
    edge = min(LINE_BYTES // itemsize, shape.columns // vector // 2) if vector > 1 else 0
    return shape._replace(vector=vector, edge=edge)


def _longest_edged_vector(columns: int) -> int:
    """A tile needs a vector for each cell of its two edges."""
    return max(next_power_of_two(math.isqrt(columns // 2) + 1) // 2, 1)


def _in_many_tiles(rows: Rows, itemsize: int, registers: int, work: Work) -> Shape:
    if not work.sums:
        return Shape(1, SHORT_TILE, 1, 1, 2, cdiv(rows.length, 4 * SHORT_TILE))
    if not work.writes:  # one warp needs no barrier for its sums
        columns, spans = WARP_TILE // registers, rows.length // READ_SPAN
        segments = max(ENOUGH_WARPS // 4 // rows.row_count, spans, 1)
        cap = READING_REGISTERS if itemsize == 2 and not rows.strides["mask"] else 0
        return Shape(1, columns, 1, 1, 1, min(segments, MOST_SUMMARIES // 8), registers=cap)
    if work.can_split and (rows.row_count < ENOUGH_ROWS or rows.length * work.held > LONGEST_CACHED):
        return _split(rows, 1, 1, work)
    # The larger the tile, the fewer rows are under way. Half precision needs more programs, to overlap.
    largest = LARGEST_TILE if itemsize > 2 else LARGEST_TILE // (4 if rows.length <= 2 * LARGEST_TILE else 2)
    return Shape(1, largest // registers, 1, 1, _warps(largest // SHORT_TILE))


def _side_by_side(rows: Rows, itemsize: int, vector: int, registers: int, work: Work) -> Shape:
    """Wide blocks have fewer seams, which lie inside lines. Narrow ones have less padding."""
    columns, width = next_power_of_two(rows.length), next_power_of_two(rows.width)
    # A tile that one operand holds crosswise passes through shared memory, of which a T4 has 64 KiB.
    part = (
        4 if any(each and each.along and each.inner not in (None, 1) for each in rows.strides.values()) else 1
    )
    room = LARGEST_TILE // (part * columns * registers)
    if room < min(width, cdiv(NARROWEST_BLOCK, part)):
        return _split(rows, min(width, WIDEST_BLOCK), min(vector, 2), work)
    widest = WIDEST_BLOCK if itemsize > 2 and room > WIDEST_BLOCK else WIDEST_BLOCK // 2
    inner = min(width, room, max(widest, SHORT_TILE // columns))
    values = inner * columns * registers
    outer = max(SHORT_TILE // (inner * columns), 1)
    if itemsize > 2 and values <= LARGEST_TILE // 4:  # a vector would spread each row over more warps
        return Shape(outer, columns, inner, 1, _warps(values // SHORT_TILE))
    return Shape(outer, columns, inner, min(vector, inner), _warps(values // WARP_TILE))


def _split(rows: Rows, inner: int, vector: int, work: Work) -> Shape:
    warps, blocks = 4 * min(work.held, 2), math.prod(rows.sizes) * cdiv(rows.width, inner)
    segments = min(cdiv(ENOUGH_WARPS // warps, blocks), MOST_SUMMARIES // max(inner, 8))
    segments = rows.length if not work.sums else max(segments, 2) if work.can_split else 1
    return Shape(1, SEGMENT_TILE // inner, inner, vector, warps, segments)


def can_widen(rows: Rows, own: Shape) -> bool:
    """Whether one row in the short tile would be summed as in this one."""
    is_in_vectors = rows.width == 1 and own.vector > 1 and own.warps == 1 and not own.turned
    fits = max(2 * own.vector**2, rows.length // own.vector * own.vector) <= own.columns <= SHORT_TILE
    return is_in_vectors and fits and rows.row_count * (SHORT_TILE - own.columns) <= MOST_PADDING


def _warps(wanted: int) -> int:
    return min(max(wanted, 1), MOST_WARPS)
