"""Addressing for both passes.

A program owns a part: (rows, which of them exist, their segment, the batch sizes, the extent). The extent is
(the number of rows, their length, the number of queries, a segment's length, the segments in a row).
An operand's strides lack the last if it is constant along a row.
"""

import triton
import triton.language as tl

from gradops._core.gpu import block_rows, offset_of, round_down, tile_offsets, vector_range


@triton.jit
def own_part(extent: tl.tuple, sizes: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    row_count, _, _, _, segments = extent
    block, segment = tl.program_id(0).to(tl.int64), tl.full((), 0, tl.int64)
    if TILING.SEGMENTS > 1:
        if not TILING.SUMMARISE:  # what the first launch read last is still in the cache
            block = tl.num_programs(0) - 1 - block
        block, segment = block // segments, block % segments
    rows = block_rows(block.to(TILING.ROW_INDEX), sizes, TILING.ROWS, TILING.ROW_VECTOR)
    return rows, rows < row_count, segment, sizes, extent


@triton.jit
def tile_count(part: tl.tuple, TILING: tl.constexpr) -> tl.tensor:
    _, _, segment, _, extent = part
    _, length, _, span, _ = extent
    return tl.cdiv(tl.minimum(span, length - segment * span), TILING.COLUMNS)


@triton.jit
def first_column(tile: tl.tensor, part: tl.tuple, TILING: tl.constexpr) -> tl.tensor:
    _, _, segment, _, extent = part
    _, _, _, span, _ = extent
    return segment * span + tl.cast(tile, tl.int64) * TILING.COLUMNS


@triton.jit
def row_limits(part: tl.tuple, TILING: tl.constexpr) -> tl.tensor:
    """How many leading entries causality leaves each row. It may be negative."""
    rows, real, _, _, extent = part
    _, length, queries, _, _ = extent
    limits = (rows % queries).to(tl.int64) + 1 + length - queries if TILING.CAUSAL else length
    return tl.where(real, limits, 0).to(tl.int64)[:, None]


@triton.jit
def row_values(ptr: tl.tensor, strides: tl.tuple, part: tl.tuple) -> tl.tensor:
    rows, real, _, sizes, _ = part
    return tl.load(ptr + offset_of(rows, sizes, strides)[:, None], real[:, None], 0)


@triton.jit
def row_scales(
    scale: tl.tensor, scales_ptr: tl.tensor, strides: tl.tuple, part: tl.tuple, TILING: tl.constexpr
) -> tl.tensor:
    if scales_ptr is None:
        return tl.full((TILING.ROWS, 1), scale, TILING.FLOAT)
    else:
        return row_values(scales_ptr, strides, part).to(TILING.FLOAT)


@triton.jit
def within(
    limits: tl.tensor, first: tl.tensor, TILING: tl.constexpr, MULTIPLE: tl.constexpr = 1
) -> tl.tensor:
    """Which cells of the tile lie before the limits, rounded up. Only whole vectors load at once."""
    remaining = tl.minimum(tl.maximum(limits - first, 0), TILING.COLUMNS).to(tl.int32)
    rounded = round_down(remaining + MULTIPLE - 1, MULTIPLE)
    return vector_range(TILING.COLUMNS, TILING.VECTOR)[None, :] < rounded


@triton.jit
def _offsets(strides: tl.tuple, part: tl.tuple, first: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    rows, _, _, sizes, _ = part
    columns = round_down(first, TILING.VECTOR) + vector_range(TILING.COLUMNS, TILING.VECTOR)
    return tile_offsets(rows, columns, sizes, strides, TILING.VECTOR)


@triton.jit
def load(
    ptr: tl.tensor,
    strides: tl.tuple,
    part: tl.tuple,
    first: tl.tensor,
    limits: tl.tensor,
    TILING: tl.constexpr,
) -> tl.tensor:
    """A tile whose cells past the limits hold anything."""
    _, _, _, sizes, _ = part
    if len(strides) == len(sizes):
        return tl.broadcast_to(row_values(ptr, strides, part), (TILING.ROWS, TILING.COLUMNS))
    else:
        wanted = within(limits, first, TILING, TILING.VECTOR)
        return tl.load(ptr + _offsets(strides, part, first, TILING), wanted)


@triton.jit
def store(
    ptr: tl.tensor,
    strides: tl.tuple,
    values: tl.tensor,
    part: tl.tuple,
    first: tl.tensor,
    TILING: tl.constexpr,
) -> None:
    _, real, _, _, extent = part
    _, length, _, _, _ = extent
    exists = within(tl.where(real, length, 0)[:, None], first, TILING, TILING.VECTOR)
    tl.store(ptr + _offsets(strides, part, first, TILING), values, exists)


@triton.jit
def store_summary(summaries_ptr: tl.tensor, WHICH: tl.constexpr, values: tl.tensor, part: tl.tuple) -> None:
    """Stores one value for each row of this segment, in a (which, row, segment) array."""
    rows, real, segment, _, extent = part
    row_count, _, _, _, segments = extent
    place = (rows + tl.cast(row_count, tl.int64) * WHICH) * segments + segment
    tl.store(summaries_ptr + place[:, None], values, real[:, None])


@triton.jit
def load_summaries(
    summaries_ptr: tl.tensor, WHICH: tl.constexpr, padding: tl.constexpr, part: tl.tuple, TILING: tl.constexpr
) -> tl.tensor:
    rows, real, _, _, extent = part
    row_count, _, _, _, segments = extent
    each = tl.arange(0, TILING.SEGMENTS)[None, :]
    places = (rows + tl.cast(row_count, tl.int64) * WHICH)[:, None] * segments + each
    return tl.load(summaries_ptr + places, real[:, None] & (each < segments), padding)
