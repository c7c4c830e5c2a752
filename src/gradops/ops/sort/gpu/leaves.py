"""The first stage of a long fit: each lane pools the adjacent violators of one chunk."""

import math

import triton
import triton.language as tl

from gradops._core.gpu import any_lane, block_range
from gradops.ops.sort.gpu import blocks
from gradops.ops.sort.gpu.problem import Mode
from gradops.ops.sort.gpu.rows import NOTES, SPOILED, open_rows


@triton.jit
def leaf_end(chunk: tl.tensor, length: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    """A leaf is its chunk without the last element, which separates it from any next leaf."""
    end = (chunk + 1) * CHUNK
    return tl.where(end < length, end - 1, length)


@triton.jit
def fit_leaves(
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    table_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    chunks: tl.int32,
    MODE: Mode,
    SIGN: tl.constexpr,
    CHUNK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Leaves each leaf's blocks in the table, and in `leaves` their number and a bit where each starts."""
    lane = block_range(tl.program_id(0), LANES)
    rows, chunk = lane // chunks, (lane % chunks).to(tl.int32)
    real = rows < row_count
    row = open_rows(values_ptr, weights_ptr, notes_ptr, rows, real, n, SIGN)
    rate, first, end = row.rate, chunk * CHUNK, leaf_end(chunk, row.length, CHUNK)
    stack_ptr = blocks.record_ptr(table_ptr, lane, 0, CHUNK)

    # The two newest blocks stay in registers; `depth` blocks lie under the top one.
    top, below = blocks.element(row, first, first < end, MODE), blocks.empty(lane)
    position, depth, starts = first + 1, tl.zeros_like(first), tl.zeros_like(first) + 1
    valid = _is_valid(top, first < end)
    valid &= _is_valid(blocks.element(row, end, end < row.length, MODE), end < row.length)
    working = any_lane(position < end)
    while working:
        pops = (depth > 0) & (blocks.excess(top, below, rate, MODE) >= 0)
        starts ^= tl.where(pops, 1 << (top.start.to(tl.int32) - first & 31), 0)
        top = blocks.where(pops, blocks.pool(below, top, rate, MODE), top)
        depth -= pops.to(tl.int32)
        reloads = pops & (depth > 0)
        below = blocks.where(
            reloads, blocks.load(stack_ptr + (depth - 1) * blocks.RECORD_STEP, reloads), below
        )

        reads = ~reloads & (position < end)
        new = blocks.element(row, position, reads, MODE)
        valid &= _is_valid(new, reads)
        joins = reads & (blocks.excess(new, top, rate, MODE) >= 0)
        pushes = reads & ~joins
        blocks.store(stack_ptr + depth * blocks.RECORD_STEP, top, pushes)
        below = blocks.where(pushes, top, below)
        top = blocks.where(pushes, new, blocks.where(joins, blocks.pool(top, new, rate, MODE), top))
        starts |= tl.where(pushes, 1 << (position - first & 31), 0)
        depth += pushes.to(tl.int32)
        position += reads.to(tl.int32)
        working = any_lane(reloads | joins | (position < end))

    blocks.store(stack_ptr + depth * blocks.RECORD_STEP, top, first < end)
    tl.store(leaves_ptr + 2 * lane, depth + 1, real)
    tl.store(leaves_ptr + 2 * lane + 1, starts, real)
    tl.store(notes_ptr + rows * NOTES + SPOILED, 1, ~valid)


@triton.jit
def _is_valid(element: blocks.Block, wanted: tl.tensor) -> tl.tensor:
    return ~wanted | (tl.abs(element.total) < math.inf) & (element.weight > 0) & (element.weight < math.inf)
