"""Which cells a program owns, and how it loads and stores them.

A tile is outer x columns x inner. Its rows run along the middle axis, and the inner one has the rows that lie
side by side in memory, or else a vector's cells. A row that starts or ends inside a vector is a *body* of
whole vectors and two *edges*, which share a tile of their own. Columns count from the body's start.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.kit.gpu import offset_of, round_down


class Strides(NamedTuple):
    outer: tuple[int, ...]
    inner: int | None
    along: int | None
    """None where the operand is constant."""
    dense: int | None = None
    """1 if the neighbours that a tile takes together are neighbours in memory."""
    in_step: int | None = None
    """1 if, besides, its vectors start where those of the first operand do."""


class Extent(NamedTuple):
    sizes: tuple[int, ...]
    """Of the outer dimensions."""
    outer_count: int
    length: int
    width: int
    blocks_across: int
    span: int
    """A segment's length."""
    segments: int
    summaries: int
    """How many segments the rows had when they were summarised."""
    first_place: int
    """The key at which the first query stands."""
    window: int


class Part(NamedTuple):
    """What a program owns: one segment of a block of rows, of which the `real` ones exist."""

    extent: Extent
    block: tl.tensor
    segment: tl.tensor
    outer: tl.tensor
    inner: tl.tensor
    real: tl.tensor
    head: tl.tensor
    """How many cells lie before the body."""
    body: tl.tensor
    begin: tl.tensor
    end: tl.tensor
    """The columns that the window, causality and the lengths keep."""


class Tile(NamedTuple):
    part: Part
    first: tl.tensor
    columns: tl.tensor
    """Counted from the first."""
    is_used: tl.tensor
    """Where the compiler can tell that it is false, it drops the cell."""
    exists: tl.tensor
    wanted: tl.tensor
    """The vectors that hold a kept cell."""
    kept: tl.tensor


@triton.jit
def own_part(extent: Extent, strides: tl.tuple, TILING: tl.constexpr) -> Part:
    """`strides` has each operand's, by name. Those of `queries` count the queries, if they matter."""
    program = tl.program_id(0)
    if TILING.STAGE == "write":  # what the first launch read last is still in the cache
        program = tl.num_programs(0) - 1 - program
    across, segment, outer_block = program % extent.blocks_across, 0, program // extent.blocks_across
    if TILING.SPLIT:
        segment, outer_block = outer_block % extent.segments, outer_block // extent.segments
    outer = (outer_block.to(TILING.INDEX) * TILING.OUTER + tl.arange(0, TILING.OUTER))[:, None, None]
    inner = (across.to(TILING.INDEX) * TILING.INNER + tl.arange(0, TILING.INNER))[None, None, :]
    real = (outer < extent.outer_count) & (round_down(inner, TILING.ACROSS) < extent.width)

    head = tl.zeros_like(outer)
    if TILING.EDGE > 1:
        head = (-offset_of(outer, extent.sizes, strides[0].outer) & (TILING.EDGE - 1)).to(TILING.INDEX)
    begin, end = -head, extent.length - head
    if TILING.CAUSAL or TILING.WINDOWED:
        query = offset_of(outer, extent.sizes, strides.queries.outer).to(TILING.INDEX)
        if strides.queries.inner is not None:
            query += inner * strides.queries.inner
        place = query + extent.first_place - head
        end = tl.minimum(end, place + (1 if TILING.CAUSAL else extent.window))
        if TILING.WINDOWED:
            begin = tl.maximum(begin, place + 1 - extent.window)
    block, body = outer_block * extent.blocks_across + across, round_down(extent.length - head, TILING.ALONG)
    return Part(extent, block, tl.cast(segment, TILING.INDEX), outer, inner, real, head, body, begin, end)


@triton.jit
def shortened(part: Part, lengths: tl.tensor) -> Part:
    """It keeps no more than so many leading cells of each row."""
    extent, block, segment, outer, inner, real, head, body, begin, end = part
    limits = tl.minimum(tl.maximum(lengths, 0), extent.length).to(end.dtype) - head
    return Part(extent, block, segment, outer, inner, real, head, body, begin, tl.minimum(end, limits))


@triton.jit
def body_tile(part: Part, first: tl.tensor, TILING: tl.constexpr) -> Tile:
    first = round_down(first, TILING.ALONG)
    steps = tl.arange(0, TILING.COLUMNS // TILING.DEPTH).to(TILING.INDEX)[None, :, None] * TILING.DEPTH
    # A mask made from the vectors' starts shows the compiler that each loads whole.
    columns, starts = steps + tl.arange(0, TILING.DEPTH), round_down(steps, TILING.ALONG)
    if TILING.INNER > 1:
        # A thread's own column goes into the first. Its steps are then constants, and take no registers.
        first, columns = first + (columns & (TILING.THREADS_A_ROW - 1)), columns & -TILING.THREADS_A_ROW
        starts = columns
    exists = part.real & (starts < part.body - first)
    wanted, kept = part.real & (starts < tl.minimum(part.end, part.body) - first), columns < part.end - first
    if TILING.WINDOWED:
        wanted &= starts > part.begin - first - TILING.ALONG
        kept &= columns >= part.begin - first
    is_used = starts < TILING.USED
    return Tile(part, first, columns, is_used, exists & is_used, wanted & is_used, kept)


@triton.jit
def edge_tile(part: Part, TILING: tl.constexpr) -> Tile:
    """The cells just before the body and just after it, one for each vector. The first segment has them."""
    steps = tl.arange(0, TILING.COLUMNS // TILING.DEPTH)[None, :, None] - TILING.EDGE
    is_used = tl.arange(0, steps.shape[1])[None, :, None] < 2 * TILING.EDGE
    return cell_tile(part, tl.where(steps < 0, steps, part.body + steps), is_used & (part.segment == 0))


@triton.jit
def cell_tile(part: Part, columns: tl.tensor, is_used: tl.tensor) -> Tile:
    """Of any columns, which load one by one."""
    exists = is_used & part.real & (columns >= -part.head) & (columns < part.extent.length - part.head)
    kept = exists & (columns >= part.begin) & (columns < part.end)
    return Tile(part, tl.zeros_like(part.segment), columns, is_used, exists, kept, kept)


@triton.jit
def row_offsets(strides: Strides, part: Part) -> tl.tensor:
    return offset_of(part.outer, part.extent.sizes, strides.outer) + _across(strides, part)


@triton.jit
def _across(strides: Strides, part: Part) -> tl.tensor:
    return tl.zeros_like(part.inner) if strides.inner is None else part.inner * strides.inner


@triton.jit
def for_rows(
    ptr: tl.tensor, strides: Strides, otherwise: tl.tensor, part: Part, TYPE: tl.constexpr
) -> tl.tensor:
    """Each row's value of an operand, or else the number."""
    if ptr is None:
        return tl.full((1, 1, 1), otherwise, TYPE)
    else:
        return tl.load(ptr + row_offsets(strides, part), part.real, 0).to(TYPE)


@triton.jit
def store_for_rows(ptr: tl.tensor, strides: Strides, values: tl.tensor, part: Part) -> None:
    tl.store(ptr + row_offsets(strides, part), values, part.real & (part.segment == 0))


@triton.jit
def _pointers(ptr: tl.tensor, strides: Strides, tile: Tile, TILING: tl.constexpr) -> tl.tensor:
    part, along = tile.part, strides.along
    starts = offset_of(part.outer, part.extent.sizes, strides.outer)
    starts += (part.head + tile.first).to(tl.int64) * along
    if strides.in_step is not None and tile.columns.shape[2] == TILING.DEPTH:
        starts, along = round_down(starts, TILING.ALONG * TILING.ACROSS), round_down(along, TILING.ACROSS)
    pointers = ptr + starts + _across(strides, part) + tile.columns.to(tl.int64) * along
    if strides.dense is not None and pointers.shape[2] > 2:
        # Else Triton 3.6 deals neighbouring threads different rows. No mask lets it load these pairs at once.
        pointers = tl.max_contiguous(pointers, (1, 2, pointers.shape[2]))
    return pointers


@triton.jit
def load(
    ptr: tl.tensor, strides: Strides, tile: Tile, other: tl.constexpr, TILING: tl.constexpr
) -> tl.tensor:
    """The wanted cells, and `other` in the rest."""
    if strides.along is None:
        values = tl.load(ptr + row_offsets(strides, tile.part), tile.part.real, other)
        return tl.where(tile.wanted, values, other)
    else:
        pointers = _pointers(ptr, strides, tile, TILING)
        values = tl.load(pointers, tile.wanted, other, eviction_policy=TILING.EVICTION)
        if TILING.TURNED:  # by a load that reads nothing, whose layout the values then take
            rows = tl.arange(0, TILING.OUTER)[:, None, None]
            values = tl.where(tl.load(ptr + rows, tile.part.outer < 0, 0, volatile=True) == 0, values, other)
        return tl.where(tile.is_used, values, other)


@triton.jit
def store(ptr: tl.tensor, strides: Strides, tile: Tile, values: tl.tensor, TILING: tl.constexpr) -> None:
    tl.store(_pointers(ptr, strides, tile, TILING), values, tile.exists, eviction_policy=TILING.EVICTION)
