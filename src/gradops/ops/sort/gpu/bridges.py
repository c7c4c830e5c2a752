"""The second stage of a long fit: join fitted halves, up a binary tree, one lane a join.

A node is two fitted halves with one element, its separator, between them. Joining them pools some blocks
on either side with the separator into one block, the bridge, and leaves the rest as they were. So only
the bridge is stored, with the sums before it (head), after it (tail), and up to and from the separator.

The search for the bridge's ends walks down both halves at once (Overmars and van Leeuwen, 1981). A half's
own bridge either pools, and the end lies beyond it, or does not, and the end lies nearer. In a leaf
the blocks are tried one by one. No input makes a join take more than 2 * (levels + chunk) steps.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from gradops._core.gpu import any_lane, block_range
from gradops.ops.sort.gpu import blocks
from gradops.ops.sort.gpu.blocks import BRIDGE, HEAD, LEFT_HALF, RECORD_STEP, RIGHT_HALF, TAIL, Block, Row
from gradops.ops.sort.gpu.leaves import leaf_end
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import open_rows

# One half's search: (chunk, size, taken, searching, pooled, outside). The end lies in the `size` chunks
# from `chunk`, past `taken` blocks if that is one leaf. All nearer is `pooled`, all further `outside`.
Search: TypeAlias = tl.tuple


@triton.jit
def _towards(inner: Block, outer: Block, rate: tl.tensor, LEFT: tl.constexpr, MODE: Mode) -> Block:
    """Pools two blocks of one half, given the one nearer the separator first."""
    return blocks.pool(outer, inner, rate, MODE) if LEFT else blocks.pool(inner, outer, rate, MODE)


@triton.jit
def _probe(search: Search, tree: tl.tuple, LEFT: tl.constexpr, CHUNK: tl.constexpr, MODE: Mode) -> tl.tuple:
    """The block to try next, all that lies between it and the separator, and what `_advance` needs."""
    table_ptr, leaves_ptr, first_chunk, length, rate = tree
    chunk, size, taken, searching, pooled, _ = search
    owner = chunk + tl.maximum(size >> 1, 1) - 1
    in_leaf = searching & (size == 1)
    at_node = searching & (size > 1) & ((owner + 1) * CHUNK < length)
    count = tl.load(leaves_ptr + 2 * (first_chunk + chunk), in_leaf, 0)
    node_ptr = blocks.record_ptr(table_ptr, first_chunk + owner, CHUNK, CHUNK)
    record = tl.where(in_leaf, (count - 1 - taken if LEFT else taken) - CHUNK, BRIDGE)
    candidate = blocks.load(node_ptr + record * RECORD_STEP, in_leaf | at_node)
    between = blocks.load(node_ptr + (TAIL if LEFT else HEAD) * RECORD_STEP, at_node)
    near_half = blocks.load(node_ptr + (RIGHT_HALF if LEFT else LEFT_HALF) * RECORD_STEP, at_node)
    far_half = blocks.load(node_ptr + (LEFT_HALF if LEFT else RIGHT_HALF) * RECORD_STEP, at_node)
    gain = blocks.choose(in_leaf, candidate, near_half)
    return candidate, _towards(pooled, between, rate, LEFT, MODE), (gain, far_half, count)


@triton.jit
def _advance(
    search: Search,
    probed: tl.tuple,
    pools: tl.tensor,
    stays: tl.tensor,
    rate: tl.tensor,
    LEFT: tl.constexpr,
    MODE: Mode,
) -> Search:
    chunk, size, taken, searching, pooled, outside = search
    gain, far_half, count = probed
    in_leaf = size == 1
    pooled = blocks.choose(pools, _towards(pooled, gain, rate, LEFT, MODE), pooled)
    outside = blocks.choose(stays, _towards(far_half, outside, rate, LEFT, MODE), outside)
    taken += (pools & in_leaf).to(tl.int32)
    searching &= ~(in_leaf & (stays | (taken == count)))
    chunk += tl.where(stays if LEFT else pools, size >> 1, 0)
    return chunk, tl.where((pools | stays) & ~in_leaf, size >> 1, size), taken, searching, pooled, outside


@triton.jit
def _step(left: Search, right: Search, tree: tl.tuple, CHUNK: tl.constexpr, MODE: Mode) -> tl.tuple:
    """Moves at least one of the two searches on."""
    rate = tree[4]
    left_block, left_gap, left_probed = _probe(left, tree, True, CHUNK, MODE)
    right_block, right_gap, right_probed = _probe(right, tree, False, CHUNK, MODE)
    gap = blocks.pool(left_gap, right_gap, rate, MODE)
    left_excess = blocks.excess(left_block, gap, rate, MODE)
    right_excess = blocks.excess(right_block, gap, rate, MODE)
    has_right = right_block[2] > 0
    left_pools, right_pools = left[3] & (left_excess <= 0), has_right & (right_excess >= 0)
    # If neither pools with the gap, extend both as lines of the hull: the higher at the separator stays out.
    neither = ~left_pools & ~right_pools
    if MODE == KL_RANK or MODE == KL_SORT:
        left_rise, right_rise = left_excess * left_gap[2], right_excess * right_gap[2]
    else:
        # Each is held against its own half of the gap, or a cliff between the halves would swamp both.
        left_rise = blocks.excess(left_block, left_gap, rate, MODE)
        right_rise = blocks.excess(right_block, right_gap, rate, MODE)
    if MODE == WEIGHTED_FIT:
        left_lead = left_rise * left_gap[2] + right_rise * right_gap[2]
    else:
        left_lead = left_rise * right_block[2] + right_rise * left_block[2]
    left_stays = neither & left[3] & (~right[3] | has_right & (left_lead > 0))
    right_stays = right[3] & (~has_right | neither & ~left_stays)
    left = _advance(left, left_probed, left_pools, left_stays, rate, True, MODE)
    right = _advance(right, right_probed, right_pools, right_stays, rate, False, MODE)
    return left, right


@triton.jit
def _finish_in_leaves(
    left: Search, right: Search, tree: tl.tuple, CHUNK: tl.constexpr, MODE: Mode
) -> tl.tuple:
    """With a leaf on each side, plain pooling of adjacent violators is left, whose steps are far cheaper."""
    table_ptr, leaves_ptr, first_chunk, _, rate = tree
    left_ptr = blocks.record_ptr(table_ptr, first_chunk + left[0], 0, CHUNK)
    right_ptr = blocks.record_ptr(table_ptr, first_chunk + right[0], 0, CHUNK)
    # The blocks before `left_count` and those from `right_taken` on are still to be tried.
    left_count = tl.load(leaves_ptr + 2 * (first_chunk + left[0]), left[3], 0) - left[2]
    right_count, right_taken = tl.load(leaves_ptr + 2 * (first_chunk + right[0]), right[3], 0), right[2]
    left_pooled, right_pooled = left[4], right[4]
    pooling = any_lane(left[3] | right[3])
    while pooling:
        has_left, has_right = left_count > 0, right_taken < right_count
        left_block = blocks.load(left_ptr + (left_count - 1) * RECORD_STEP, has_left)
        right_block = blocks.load(right_ptr + right_taken * RECORD_STEP, has_right)
        gap = blocks.pool(left_pooled, right_pooled, rate, MODE)
        left_pools = has_left & (blocks.excess(left_block, gap, rate, MODE) <= 0)
        right_pools = has_right & (blocks.excess(right_block, gap, rate, MODE) >= 0)
        left_pooled = blocks.choose(left_pools, blocks.pool(left_block, left_pooled, rate, MODE), left_pooled)
        right_pooled = blocks.choose(
            right_pools, blocks.pool(right_pooled, right_block, rate, MODE), right_pooled
        )
        left_count -= left_pools.to(tl.int32)
        right_taken += right_pools.to(tl.int32)
        pooling = any_lane(left_pools | right_pools)
    return left_pooled, right_pooled


@triton.jit
def _is_descending(search: Search) -> tl.tensor:
    return search[3] & (search[1] > 1)


@triton.jit
def _pool_elements(row: Row, start: tl.tensor, end: tl.tensor, MODE: Mode) -> Block:
    """One block of all elements from start to end."""
    level, total, weight, first, _ = blocks.element(row, start, start < end, MODE)
    for offset in tl.range(1, tl.max(end - start), loop_unroll_factor=4):
        element = blocks.element(row, start + offset, start + offset < end, MODE)
        more_total, more_weight = blocks.rebased(element, level, first, row[5], MODE)
        total, weight = total + more_total, weight + more_weight
    return level, total, weight, first, end.to(tl.float64)


@triton.jit
def _join(
    row: Row,
    tree: tl.tuple,
    middle: tl.tensor,
    half: tl.tensor,
    exists: tl.tensor,
    CHUNK: tl.constexpr,
    MODE: Mode,
) -> None:
    """Makes the nodes whose halves are the `half` chunks on either side of chunk boundary `middle`."""
    table_ptr, first_chunk, length, rate = tree[0], tree[2], tree[3], tree[4]
    separator, nothing, zero = (
        blocks.element(row, middle * CHUNK - 1, exists, MODE),
        blocks.empty(middle),
        0 * middle,
    )
    left = middle - half, zero + half, zero, exists, separator, nothing
    right = middle, zero + half, zero, exists, nothing, nothing

    descending = any_lane(_is_descending(left))
    while descending:
        left, right = _step(left, right, tree, CHUNK, MODE)
        descending = any_lane(_is_descending(left) | _is_descending(right))
    left_pooled, right_pooled = _finish_in_leaves(left, right, tree, CHUNK, MODE)

    bridge = blocks.pool(left_pooled, right_pooled, rate, MODE)
    start, end = bridge[3].to(tl.int32), bridge[4].to(tl.int32)
    rest_of_left = _pool_elements(row, left[0] * CHUNK, tl.where(exists, start, 0), MODE)
    rest_of_right = _pool_elements(row, end, tl.where(exists, leaf_end(right[0], length, CHUNK), 0), MODE)
    head, tail = (
        blocks.pool(left[5], rest_of_left, rate, MODE),
        blocks.pool(rest_of_right, right[5], rate, MODE),
    )
    left_half = blocks.pool(head, left_pooled, rate, MODE)
    right_half = blocks.pool(blocks.pool(separator, right_pooled, rate, MODE), tail, rate, MODE)
    records = bridge, head, tail, left_half, right_half
    node_ptr = blocks.record_ptr(table_ptr, first_chunk + middle - 1, CHUNK, CHUNK)
    for record in range(blocks.NODE_RECORDS):  # unrolled, the stores are slow to compile
        blocks.store(node_ptr + record * RECORD_STEP, records[0], exists)
        records = records[1:] + records[:1]


@triton.jit(do_not_specialize=["first_level", "levels", "joins"])
def join_halves(
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    table_ptr: tl.tensor,
    leaves_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    chunks: tl.int32,
    first_level: tl.int32,
    levels: tl.int32,
    joins: tl.int32,
    MODE: Mode,
    SIGN: tl.constexpr,
    CHUNK: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Makes several levels. A row has `joins` lanes, and those of one subtree lie in one program."""
    lane = block_range(tl.program_id(0), LANES)
    rows, join = lane // joins, (lane % joins).to(tl.int32)
    row, length = open_rows(values_ptr, weights_ptr, notes_ptr, rows, rows < row_count, n, SIGN)
    tree = table_ptr, leaves_ptr, rows * chunks, length, row[5]
    for above in range(levels):
        half = 1 << first_level + above
        middle = (2 * (join >> above) + 1) * half
        exists = (join >> above << above == join) & (middle < tl.cdiv(length, CHUNK))
        _join(row, tree, middle, half, exists, CHUNK, MODE)
        tl.debug_barrier()
