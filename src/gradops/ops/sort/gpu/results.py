"""The last stage of a long fit: each element finds its block, and from it its result."""

import math

import triton
import triton.language as tl

from gradops.ops.sort.gpu import blocks, problem
from gradops.ops.sort.gpu.bridges import Tree
from gradops.ops.sort.gpu.problem import FIT, HARD_SORT, KL_RANK, KL_SORT, SORT, TOP_K, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import COUNT, FIRST, NOTES, SPOILED, Row, open_rows


@triton.jit
def _popcount(bits: tl.tensor) -> tl.tensor:
    """The usual sum of fields, which compilers turn into one instruction."""
    bits = bits.to(tl.uint32)
    bits -= bits >> 1 & 0x55555555
    bits = (bits & 0x33333333) + (bits >> 2 & 0x33333333)
    return ((bits + (bits >> 4) & 0x0F0F0F0F) * 0x01010101 >> 24).to(tl.int32)


@triton.jit
def _ancestor(chunk: tl.tensor, level: tl.tensor) -> tl.tensor:
    """The chunk that holds the records of this chunk's node at that level."""
    return ((chunk >> level | 1) << level) - 1


@triton.jit
def _final_block(tree: Tree, chunk: tl.tensor, CHUNK: tl.constexpr, LEVELS: tl.constexpr) -> blocks.Block:
    """The highest bridge that covers each element of the chunks, or else its leaf's block."""
    row, table_ptr, leaves_ptr, first_chunk = tree
    # Bridges nest, so of those that enter a chunk from one side the highest reaches furthest.
    levels = tl.minimum(tl.arange(0, LEVELS), 29)[None, :]
    owners = _ancestor(chunk, levels)
    exists = owners < tl.cdiv(row.length, CHUNK) - 1
    bridges_ptr = blocks.record_ptr(table_ptr, first_chunk + owners, CHUNK + blocks.BRIDGE, CHUNK)
    bridges = blocks.load(bridges_ptr, exists)
    start, end = bridges.start.to(tl.int32) - chunk * CHUNK, bridges.end.to(tl.int32) - chunk * CHUNK
    reach = tl.where(exists, tl.minimum(tl.where(owners < chunk, end, CHUNK - start), CHUNK), 0)
    from_left = tl.max(tl.where(owners < chunk, reach << 5 | levels, 0), 1, keep_dims=True)
    from_right = tl.max(tl.where(owners < chunk, 0, reach << 5 | levels), 1, keep_dims=True)

    offset = tl.arange(0, CHUNK)[None, :]
    level = tl.where(offset < from_left >> 5, from_left & 31, -1)
    level = tl.maximum(level, tl.where(CHUNK - offset <= from_right >> 5, from_right & 31, -1))
    starts = tl.load(leaves_ptr + 2 * (first_chunk + chunk) + 1, chunk * CHUNK < row.length, 1)
    owner = tl.where(level < 0, chunk, _ancestor(chunk, level & 31))
    record = tl.where(level < 0, _popcount(starts << 31 - offset) - 1, CHUNK + blocks.BRIDGE)
    block_ptr = blocks.record_ptr(table_ptr, first_chunk + owner, record, CHUNK)
    return blocks.load(block_ptr, chunk * CHUNK + offset < row.length)


@triton.jit
def _soft_value(
    row: Row, position: tl.tensor, start: tl.tensor, level: tl.tensor, mean: tl.tensor, MODE: Mode
) -> tl.tensor:
    if MODE == KL_SORT:
        value = level - tl.log(mean) - (position - start) * row.rate
    else:
        value = -(level + mean + position) * row.rate
    return value


@triton.jit
def _soft_rank(row: Row, offset: tl.tensor, mean: tl.tensor, MODE: Mode) -> tl.tensor:
    return tl.exp(offset * row.rate) / mean if MODE == KL_RANK else (offset - mean) * row.rate


@triton.jit
def write_results(
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    table_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    order_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    n: tl.int32,
    chunks: tl.int32,
    OUT_SIGN: tl.constexpr,
    MODE: Mode,
    SIGN: tl.constexpr,
    CHUNK: tl.constexpr,
    LEVELS: tl.constexpr,
    TILE_CHUNKS: tl.constexpr,
) -> None:
    tiles = tl.cdiv(chunks, TILE_CHUNKS)
    rows = (tl.program_id(0) // tiles).to(tl.int64)
    chunk = tl.program_id(0) % tiles * TILE_CHUNKS + tl.arange(0, TILE_CHUNKS)[:, None]
    row = open_rows(values_ptr, weights_ptr, notes_ptr, rows, True, n, SIGN)
    position = chunk * CHUNK + tl.arange(0, CHUNK)[None, :]
    if MODE == HARD_SORT:
        start, end = position, position + 1
    else:
        block = _final_block(Tree(row, table_ptr, leaves_ptr, rows * chunks), chunk, CHUNK, LEVELS)
        level, mean = block.level, block.total / block.weight
        start, end = block.start.to(tl.int32), block.end.to(tl.int32)
    notes_ptr += rows * NOTES
    spoiled = tl.load(notes_ptr + SPOILED) != 0
    inside = position < n

    IS_SORTED: tl.constexpr = MODE != FIT and MODE != WEIGHTED_FIT
    if not IS_SORTED:
        tl.store(out_ptr + rows * n + position, tl.where(spoiled, math.nan, OUT_SIGN * mean), inside)
        first, place = 0, position
    else:
        first, count = tl.load(notes_ptr + FIRST).to(tl.int32), tl.load(notes_ptr + COUNT).to(tl.int32)
        # Positions count from the first finite value, so the leading infinities come round last.
        is_finite = position < row.length
        position = tl.where(position + first < n, position, position - n)
        place = first + position
        start, end = tl.where(is_finite, start, position), tl.where(is_finite, end, position + 1)
        s = row.factor * tl.load(values_ptr + rows * n + place, inside, 0).to(tl.float64)
        order = tl.load(order_ptr + rows * n + place, inside, 0).to(tl.int32)
        if MODE == HARD_SORT:
            result, destination = OUT_SIGN * s, place
        elif MODE == SORT or MODE == KL_SORT:
            softened = _soft_value(row, position, start, level, mean, MODE)
            result, destination = OUT_SIGN * tl.where(end - start > 1, softened, s), place
        else:
            # Equal infinities share their ranks, as all ties do.
            tie_start = tl.where(is_finite, start, tl.where(position < 0, -first, row.length))
            tie_end = tl.where(is_finite, end, tl.where(position < 0, 0, count - first))
            is_hard = (tl.broadcast_to(row.strength, s.shape) == 0) | (end - start == 1)
            if MODE == TOP_K:
                is_hard |= problem.is_saturated(row.top, start, end)
            hard = problem.mean_target(row.top, tie_start, tie_end, MODE)
            result = tl.where(is_hard, hard, _soft_rank(row, s - level, mean, MODE))
            destination = order
        result = tl.where(place < count, tl.where(spoiled, math.nan, result), 0)
        tl.store(out_ptr + rows * n + destination, result, inside)
    if blocks_ptr is not None:
        blocks_ptr += rows * (3 if IS_SORTED else 2) * n + place
        tl.store(blocks_ptr, first + start, inside)
        tl.store(blocks_ptr + n, first + tl.where(spoiled, start, end), inside)
        if IS_SORTED:
            tl.store(blocks_ptr + n + n, order, inside)
