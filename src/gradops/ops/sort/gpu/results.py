"""The last stage of a long fit: each element finds its block, and from it its result."""

import math

import triton
import triton.language as tl

from gradops.kit.gpu import block_range
from gradops.ops.sort.gpu import blocks
from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, SORT, WEIGHTED_FIT, Mode, mean_target
from gradops.ops.sort.gpu.rows import COUNT, FIRST, NOTES, SPOILED, open_rows


@triton.jit
def _final_block(
    table_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    first_chunk: tl.tensor,
    chunk: tl.tensor,
    length: tl.tensor,
    levels: tl.int32,
    CHUNK: tl.constexpr,
) -> blocks.Block:
    """The highest bridge that covers each element of the chunks, or else its leaf's block."""
    offset = tl.arange(0, CHUNK)[None, :]
    position = chunk * CHUNK + offset
    starts = tl.load(leaves_ptr + 2 * (first_chunk + chunk) + 1, chunk * CHUNK < length, 1)
    # Which node's bridge covers it, or the negative of its block's number in the leaf.
    source = -tl.cumsum(starts >> offset & 1, 1)
    for level in range(levels):
        owner = ((chunk >> level | 1) << level) - 1
        bridge = blocks.load(
            blocks.record_ptr(table_ptr, first_chunk + owner, CHUNK + blocks.BRIDGE, CHUNK),
            (owner + 1) * CHUNK < length,
        )
        source = tl.where(
            (bridge[3].to(tl.int32) <= position) & (position < bridge[4].to(tl.int32)), owner, source
        )
    in_leaf = source < 0
    owner, record = tl.where(in_leaf, chunk, source), tl.where(in_leaf, -1 - source, CHUNK + blocks.BRIDGE)
    return blocks.load(blocks.record_ptr(table_ptr, first_chunk + owner, record, CHUNK), position < length)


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
    row_count: tl.int64,
    n: tl.int32,
    chunks: tl.int32,
    levels: tl.int32,
    OUT_SIGN: tl.constexpr,
    MODE: Mode,
    SIGN: tl.constexpr,
    CHUNK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    lane = block_range(tl.program_id(0), LANES)[:, None]
    rows, chunk = lane // chunks, (lane % chunks).to(tl.int32)
    real = rows < row_count
    row, length = open_rows(values_ptr, weights_ptr, notes_ptr, rows, real, n, SIGN)
    top, strength, rate = row[3], row[4], row[5]
    level, total, weight, start, end = _final_block(
        table_ptr, leaves_ptr, rows * chunks, chunk, length, levels, CHUNK
    )
    spoiled = tl.load(notes_ptr + rows * NOTES + SPOILED, real, 0) != 0
    position = chunk * CHUNK + tl.arange(0, CHUNK)[None, :]
    inside, mean = real & (position < n), total / weight

    if MODE == FIT or MODE == WEIGHTED_FIT:
        tl.store(out_ptr + rows * n + position, tl.where(spoiled, math.nan, OUT_SIGN * mean), inside)
        first, place, start, end = 0, position, start.to(tl.int32), end.to(tl.int32)
        blocks_ptr += rows * 2 * n
    else:
        # Positions count from the first finite value, so the leading infinities come round last.
        first = tl.load(notes_ptr + rows * NOTES + FIRST, real, 0).to(tl.int32)
        count = tl.load(notes_ptr + rows * NOTES + COUNT, real, 0).to(tl.int32)
        is_finite = position < length
        position = tl.where(position + first < n, position, position - n)
        place = first + position
        s = SIGN * tl.load(values_ptr + rows * n + place, inside, 0).to(tl.float64)
        order = tl.load(order_ptr + rows * n + place, inside, 0).to(tl.int32)
        start, end = (
            tl.where(is_finite, start.to(tl.int32), position),
            tl.where(is_finite, end.to(tl.int32), position + 1),
        )
        if MODE == SORT or MODE == KL_SORT:
            soft = (
                level - tl.log(mean) - (position - start) * rate
                if MODE == KL_SORT
                else -(level + mean + position) * rate
            )
            result, destination = OUT_SIGN * tl.where(end - start > 1, soft, s), place
        else:
            soft = tl.exp((s - level) * rate) / mean if MODE == KL_RANK else (s - level - mean) * rate
            is_hard = (strength == 0) | (end - start == 1)
            shares = ~is_finite & (strength == 0)
            tie_start = tl.where(shares, tl.where(position < 0, -first, length), start)
            tie_end = tl.where(shares, tl.where(position < 0, 0, count - first), end)
            result, destination = tl.where(is_hard, mean_target(top, tie_start, tie_end, MODE), soft), order
        result = tl.where(place < count, tl.where(spoiled, math.nan, result), 0)
        tl.store(out_ptr + rows * n + destination, result, inside)
        blocks_ptr += rows * 3 * n
        tl.store(blocks_ptr + n + n + place, order, inside)
    tl.store(blocks_ptr + place, first + start, inside)
    tl.store(blocks_ptr + n + place, first + tl.where(spoiled, start, end), inside)
