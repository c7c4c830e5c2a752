"""Addressing for both passes. An operand's strides lack the last if it is constant along a row."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.kit.gpu import block_rows, offset_of, round_down, tile_offsets, vector_range


class Extent(NamedTuple):
    row_count: int
    length: int
    queries: int
    span: int
    """A segment's length."""
    segments: int
    sizes: tuple[int, ...]
    threads: int = 0


class Part(NamedTuple):
    """What a program owns: one segment of some rows, of which the `real` ones exist."""

    rows: tl.tensor
    real: tl.tensor
    segment: tl.tensor
    extent: Extent


@triton.jit
def own_part(extent: Extent, TILING: tl.constexpr) -> Part:
    block, segment = tl.program_id(0).to(tl.int64), tl.full((), 0, tl.int64)
    if TILING.SEGMENTS > 1:
        if not TILING.SUMMARISE:  # what the first launch read last is still in the cache
            block = tl.num_programs(0) - 1 - block
        block, segment = block // extent.segments, block % extent.segments
    rows = block_rows(block.to(TILING.ROW_INDEX), extent.sizes, TILING.ROWS, TILING.ROW_VECTOR)
    return Part(rows, rows < extent.row_count, segment, extent)


@triton.jit
def tile_count(part: Part, TILING: tl.constexpr) -> tl.tensor:
    span = part.extent.span
    return tl.cdiv(tl.minimum(span, part.extent.length - part.segment * span), TILING.COLUMNS)


@triton.jit
def first_column(tile: tl.tensor, part: Part, TILING: tl.constexpr) -> tl.tensor:
    return part.segment * part.extent.span + tl.cast(tile, tl.int64) * TILING.COLUMNS


@triton.jit
def row_limits(part: Part, TILING: tl.constexpr) -> tl.tensor:
    """How many leading entries causality leaves each row. It may be negative."""
    length, queries = part.extent.length, part.extent.queries
    limits = (part.rows % queries).to(tl.int64) + 1 + length - queries if TILING.CAUSAL else length
    return tl.where(part.real, limits, 0).to(tl.int64)[:, None]


@triton.jit
def row_values(ptr: tl.tensor, strides: tl.tuple, part: Part) -> tl.tensor:
    return tl.load(ptr + offset_of(part.rows, part.extent.sizes, strides)[:, None], part.real[:, None], 0)


@triton.jit
def row_scales(
    scale: tl.tensor, scales_ptr: tl.tensor, strides: tl.tuple, part: Part, TILING: tl.constexpr
) -> tl.tensor:
    if scales_ptr is None:
        return tl.full((TILING.ROWS, 1), scale, TILING.FLOAT)
    else:
        return row_values(scales_ptr, strides, part).to(TILING.FLOAT)


@triton.jit
def _columns(part: Part, TILING: tl.constexpr) -> tl.tensor:
    columns = vector_range(TILING.COLUMNS, TILING.VECTOR)
    if TILING.THREADS > 0:
        columns = columns // TILING.THREADS * part.extent.threads + columns % TILING.THREADS
    return columns


@triton.jit
def within(
    limits: tl.tensor, part: Part, first: tl.tensor, TILING: tl.constexpr, MULTIPLE: tl.constexpr = 1
) -> tl.tensor:
    """Which cells of the tile lie before the limits, rounded up. Only whole vectors load at once."""
    remaining = tl.minimum(tl.maximum(limits - first, 0), TILING.COLUMNS).to(tl.int32)
    rounded = round_down(remaining + MULTIPLE - 1, MULTIPLE)
    wanted = _columns(part, TILING)[None, :] < rounded
    if TILING.THREADS > 0:
        wanted &= (tl.arange(0, TILING.COLUMNS) % TILING.THREADS < part.extent.threads)[None, :]
    return wanted


@triton.jit
def _offsets(strides: tl.tuple, part: Part, first: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    columns = round_down(first, TILING.VECTOR) + _columns(part, TILING)
    return tile_offsets(part.rows, columns, part.extent.sizes, strides, TILING.VECTOR)


@triton.jit
def load(
    ptr: tl.tensor, strides: tl.tuple, part: Part, first: tl.tensor, limits: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """A tile whose cells past the limits hold anything."""
    if len(strides) == len(part.extent.sizes):
        return tl.broadcast_to(row_values(ptr, strides, part), (TILING.ROWS, TILING.COLUMNS))
    else:
        wanted = within(limits, part, first, TILING, TILING.VECTOR)
        return tl.load(ptr + _offsets(strides, part, first, TILING), wanted)


@triton.jit
def store(
    ptr: tl.tensor, strides: tl.tuple, values: tl.tensor, part: Part, first: tl.tensor, TILING: tl.constexpr
) -> None:
    exists = within(tl.where(part.real, part.extent.length, 0)[:, None], part, first, TILING, TILING.VECTOR)
    tl.store(ptr + _offsets(strides, part, first, TILING), values, exists)


@triton.jit
def store_summary(summaries_ptr: tl.tensor, WHICH: tl.constexpr, values: tl.tensor, part: Part) -> None:
    """Stores one value for each row of this segment, in a (which, row, segment) array."""
    row = part.rows + tl.cast(part.extent.row_count, tl.int64) * WHICH
    place = row * part.extent.segments + part.segment
    tl.store(summaries_ptr + place[:, None], values, part.real[:, None])


@triton.jit
def load_summaries(
    summaries_ptr: tl.tensor, WHICH: tl.constexpr, padding: tl.constexpr, part: Part, TILING: tl.constexpr
) -> tl.tensor:
    each, segments = tl.arange(0, TILING.SEGMENTS)[None, :], part.extent.segments
    places = (part.rows + tl.cast(part.extent.row_count, tl.int64) * WHICH)[:, None] * segments + each
    return tl.load(summaries_ptr + places, part.real[:, None] & (each < segments), padding)
