"""The two sweeps from which the family's kernels are made: one adds up each row, and one writes it.

A kernel supplies these functions, which all take its `source` first and `TILING` last:

    LOAD(tile)                a tuple of tiles, the *cells*. The first is the one whose peak is wanted
    TERMS(cells, peak)        a tuple of `TILING.SUMS` tiles to add up, measured from that peak
    MOVED(sums, old, new)     such sums, measured from a higher peak (Milakov and Gimelshein, 2018)
    VALUES(tile, cells, row)  the tile to write, where `row` is whatever the kernel passes on

Cells that fit in registers are loaded once, and `held` for both sweeps. Rows that are split into segments
take three launches: to store each segment's *summary*, its peak and sums; to merge those; and to write.
"""

import math

import triton
import triton.language as tl

from gradops.kit.gpu import round_down
from gradops.ops.softmax.gpu import tiles
from gradops.ops.softmax.gpu.tiles import Part, Strides


@triton.jit
def held_cells(LOAD: tl.constexpr, source: tl.tuple, part: Part, TILING: tl.constexpr) -> tl.tuple:
    """Of the first tile, and of any edges. The compiler drops the loads that go unused."""
    if TILING.EDGE > 1:
        edges = LOAD(source, tiles.edge_tile(part, TILING), TILING)  # first: the last load sets the layout
        return LOAD(source, tiles.body_tile(part, _start(part), TILING), TILING), edges
    else:
        return (LOAD(source, tiles.body_tile(part, _start(part), TILING), TILING),)


@triton.jit
def _start(part: Part) -> tl.tensor:
    return part.segment * part.extent.span


@triton.jit
def _stop(part: Part, TILING: tl.constexpr) -> tl.tensor:
    left = part.extent.length - _start(part)
    return _start(part) + (tl.minimum(left, part.extent.span) if TILING.SPLIT else left)


@triton.jit
def add_up(
    LOAD: tl.constexpr,
    TERMS: tl.constexpr,
    MOVED: tl.constexpr,
    source: tl.tuple,
    held: tl.tuple,
    summaries_ptr: tl.tensor,
    part: Part,
    TILING: tl.constexpr,
) -> tl.tuple:
    """Each row's peak and sums. Before the last stage they are stored, and may be only the segment's."""
    if TILING.STAGE == "write":
        peak, sums = _stored(summaries_ptr, part.extent.summaries, True, part, TILING)
    elif TILING.STAGE == "merge":
        peak, sums = _from_summaries(MOVED, source, summaries_ptr, part, TILING)
    elif TILING.ONE_TILE:
        peak, sums = _in_one_tile(TERMS, source, held, TILING)
    else:
        peak, sums = _tile_by_tile(LOAD, TERMS, MOVED, source, held, part, TILING)
    if not TILING.IS_LAST:
        line = part.segment if TILING.STAGE == "summarise" else part.extent.summaries
        tl.store(_summaries(summaries_ptr, 0, line, part, TILING), peak)
        for which in tl.static_range(len(sums)):
            tl.store(_summaries(summaries_ptr, 1 + which, line, part, TILING), sums[which])
    return peak, sums


@triton.jit
def _in_one_tile(TERMS: tl.constexpr, source: tl.tuple, held: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    """A thread joins its cell of the edges to one of its vectors, before the threads compare and add."""
    peaks = _vector_peaks(held[0][0], TILING)
    peak = highest(_higher(peaks, held[1][0]) if TILING.EDGE > 1 else peaks, TILING)
    sums = _vector_sums(TERMS(source, held[0], peak, TILING), TILING)
    if TILING.EDGE > 1:
        sums = _added(sums, TERMS(source, held[1], peak, TILING))
    return peak, row_sums(sums, TILING)


@triton.jit
def _tile_by_tile(
    LOAD: tl.constexpr,
    TERMS: tl.constexpr,
    MOVED: tl.constexpr,
    source: tl.tuple,
    held: tl.tuple,
    part: Part,
    TILING: tl.constexpr,
) -> tl.tuple:
    peak = tl.full(part.real.shape, -math.inf, TILING.FLOAT)
    sums = [tl.zeros_like(peak) for _ in TERMS(source, held[0], peak, TILING)]
    if TILING.EDGE > 1:
        peak, sums = _with_cells(TERMS, MOVED, source, held[1], peak, sums, TILING)
    start, stop = _start(part), tl.minimum(_stop(part, TILING), tl.max(tl.minimum(part.end, part.body)))
    if TILING.WINDOWED:
        start = tl.maximum(start, round_down(tl.min(part.begin), TILING.COLUMNS))
    for first in range(start, stop, TILING.COLUMNS):
        cells = LOAD(source, tiles.body_tile(part, first, TILING), TILING)
        peak, sums = _with_cells(TERMS, MOVED, source, cells, peak, sums, TILING)
    return peak, sums


@triton.jit
def _with_cells(
    TERMS: tl.constexpr,
    MOVED: tl.constexpr,
    source: tl.tuple,
    cells: tl.tuple,
    peak: tl.tensor,
    sums: tl.tuple,
    TILING: tl.constexpr,
) -> tl.tuple:
    higher = _higher(peak, highest(cells[0], TILING))
    earlier = MOVED(source, sums, peak, higher, TILING)
    return higher, _added(earlier, row_sums(TERMS(source, cells, higher, TILING), TILING))


@triton.jit
def unmoved(
    source: tl.tuple, sums: tl.tuple, old: tl.tensor, new: tl.tensor, TILING: tl.constexpr
) -> tl.tuple:
    """`MOVED` for sums that do not depend on the peak."""
    return sums


@triton.jit
def _from_summaries(
    MOVED: tl.constexpr, source: tl.tuple, summaries_ptr: tl.tensor, part: Part, TILING: tl.constexpr
) -> tl.tuple:
    each = tl.arange(0, TILING.SEGMENTS)[None, :, None]
    peaks, sums = _stored(summaries_ptr, each, each < part.extent.summaries, part, TILING)
    peak = highest(peaks, TILING)
    return peak, row_sums(MOVED(source, sums, peaks, peak, TILING), TILING)


@triton.jit
def _stored(
    ptr: tl.tensor, lines: tl.tensor, exists: tl.tensor, part: Part, TILING: tl.constexpr
) -> tl.tuple:
    sums = ()  # type: tl.tuple
    for which in tl.static_range(tl.constexpr(TILING.SUMS)):
        sums += (tl.load(_summaries(ptr, 1 + which, lines, part, TILING), exists, 0),)
    return tl.load(_summaries(ptr, 0, lines, part, TILING), exists, -math.inf), sums


@triton.jit
def _summaries(
    ptr: tl.tensor, WHICH: tl.constexpr, line: tl.tensor, part: Part, TILING: tl.constexpr
) -> tl.tensor:
    """They lie as block x which x line x outer x inner, with a line for each segment and then the row's."""
    rows = tl.arange(0, TILING.OUTER)[:, None, None] * TILING.INNER + tl.arange(0, TILING.INNER)
    place = (part.block.to(tl.int64) * (1 + TILING.SUMS) + WHICH) * (part.extent.summaries + 1) + line
    return ptr + place * (TILING.OUTER * TILING.INNER) + rows


@triton.jit
def _higher(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b, tl.PropagateNan.ALL)


@triton.jit
def _vector_peaks(tile: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return tl.reduce(tile, 2, _higher, keep_dims=True) if tile.shape[2] > TILING.INNER else tile


@triton.jit
def highest(tile: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """Of each row. It is NaN if any cell is."""
    return tl.reduce(_vector_peaks(tile, TILING), 1, _higher, keep_dims=True)


@triton.jit
def _vector_sums(terms: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    return [tl.sum(each, 2, keep_dims=True) if each.shape[2] > TILING.INNER else each for each in terms]


@triton.jit
def row_sums(terms: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    return [tl.sum(each, 1, keep_dims=True) for each in _vector_sums(terms, TILING)]


@triton.jit
def _added(sums: tl.tuple, more: tl.tuple) -> tl.tuple:
    added = ()  # type: tl.tuple
    for which in tl.static_range(len(sums)):
        added += (sums[which] + more[which],)
    return added


@triton.jit
def write(
    LOAD: tl.constexpr,
    VALUES: tl.constexpr,
    source: tl.tuple,
    held: tl.tuple,
    row: tl.tuple,
    ptr: tl.tensor,
    strides: Strides,
    part: Part,
    TILING: tl.constexpr,
) -> None:
    if TILING.ONE_TILE:
        tile = tiles.body_tile(part, _start(part), TILING)
        tiles.store(ptr, strides, tile, VALUES(source, tile, held[0], row, TILING), TILING)
    else:
        AGAIN: tl.constexpr = TILING.AGAIN
        count = tl.cdiv(_stop(part, TILING) - _start(part), TILING.COLUMNS)
        for done in range(count):  # backwards, to meet what is still in the cache
            tile = tiles.body_tile(part, _start(part) + (count - 1 - done) * TILING.COLUMNS, TILING)
            cells = LOAD(source, tile, AGAIN)
            tiles.store(ptr, strides, tile, VALUES(source, tile, cells, row, TILING), AGAIN)
    if TILING.EDGE > 1:
        edges = tiles.edge_tile(part, TILING)
        tiles.store(ptr, strides, edges, VALUES(source, edges, held[1], row, TILING), TILING)
