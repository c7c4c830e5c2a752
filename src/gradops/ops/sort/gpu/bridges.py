"""The second stage of a long fit: join fitted halves, up a binary tree, one lane a join.

A node is two fitted halves with one element, its separator, between them. Joining them pools some blocks
on either side with the separator into one block, the bridge, and leaves the rest as they were. So only
the bridge is stored, with the sums before it (head), after it (tail), and up to and from the separator.

The search for the bridge's ends walks down both halves at once (Overmars and van Leeuwen, 1981). A half's
own bridge either pools, and the end lies beyond it, or does not, and the end lies nearer. In a leaf
the blocks are tried one by one. No input makes a join take more than 2 * (levels + chunk) steps.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import any_lane, block_range
from gradops.ops.sort.gpu import blocks
from gradops.ops.sort.gpu.blocks import BRIDGE, HEAD, LEFT_HALF, RECORD_STEP, RIGHT_HALF, TAIL, Block
from gradops.ops.sort.gpu.leaves import leaf_end
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import Row, open_rows


class Tree(NamedTuple):
    row: Row
    table_ptr: tl.tensor
    leaves_ptr: tl.tensor
    first_chunk: tl.tensor


class _Search(NamedTuple):
    """One half's end lies in the `size` chunks from `chunk`, past `taken` blocks if that is one leaf."""

    chunk: tl.tensor
    size: tl.tensor
    taken: tl.tensor
    searching: tl.tensor
    pooled: Block
    outside: Block
    """All that lies nearer than those chunks is `pooled`, and all that lies further is `outside`."""


class _Probe(NamedTuple):
    """The block to try next. Its `gap` is all that lies between it and the separator."""

    block: Block
    gap: Block
    gain: Block
    far_half: Block
    """The search adds `gain` to `pooled` if the block pools, and `far_half` to `outside` if it stays out."""
    leaf_size: tl.tensor


@triton.jit
def _towards(inner: Block, outer: Block, rate: tl.tensor, LEFT: tl.constexpr, MODE: Mode) -> Block:
    """Pools two blocks of one half, given the one nearer the separator first."""
    return blocks.pool(outer, inner, rate, MODE) if LEFT else blocks.pool(inner, outer, rate, MODE)


@triton.jit
def _probe(search: _Search, tree: Tree, LEFT: tl.constexpr, CHUNK: tl.constexpr, MODE: Mode) -> _Probe:
    owner = search.chunk + tl.maximum(search.size >> 1, 1) - 1
    in_leaf = search.searching & (search.size == 1)
    at_node = search.searching & (search.size > 1) & ((owner + 1) * CHUNK < tree.row.length)
    leaf_size = tl.load(tree.leaves_ptr + 2 * (tree.first_chunk + search.chunk), in_leaf, 0)
    node_ptr = blocks.record_ptr(tree.table_ptr, tree.first_chunk + owner, CHUNK, CHUNK)
    record = tl.where(in_leaf, (leaf_size - 1 - search.taken if LEFT else search.taken) - CHUNK, BRIDGE)
    candidate = blocks.load(node_ptr + record * RECORD_STEP, in_leaf | at_node)
    between = blocks.load(node_ptr + (TAIL if LEFT else HEAD) * RECORD_STEP, at_node)
    near_half = blocks.load(node_ptr + (RIGHT_HALF if LEFT else LEFT_HALF) * RECORD_STEP, at_node)
    far_half = blocks.load(node_ptr + (LEFT_HALF if LEFT else RIGHT_HALF) * RECORD_STEP, at_node)
    gain = blocks.where(in_leaf, candidate, near_half)
    gap = _towards(search.pooled, between, tree.row.rate, LEFT, MODE)
    return _Probe(candidate, gap, gain, far_half, leaf_size)


@triton.jit
def _advance(
    search: _Search,
    probe: _Probe,
    pools: tl.tensor,
    stays: tl.tensor,
    rate: tl.tensor,
    LEFT: tl.constexpr,
    MODE: Mode,
) -> _Search:
    in_leaf = search.size == 1
    pooled = blocks.where(pools, _towards(search.pooled, probe.gain, rate, LEFT, MODE), search.pooled)
    outside = blocks.where(stays, _towards(probe.far_half, search.outside, rate, LEFT, MODE), search.outside)
    taken = search.taken + (pools & in_leaf).to(tl.int32)
    searching = search.searching & ~(in_leaf & (stays | (taken == probe.leaf_size)))
    chunk = search.chunk + tl.where(stays if LEFT else pools, search.size >> 1, 0)
    size = tl.where((pools | stays) & ~in_leaf, search.size >> 1, search.size)
    return _Search(chunk, size, taken, searching, pooled, outside)


@triton.jit
def _step(left: _Search, right: _Search, tree: Tree, CHUNK: tl.constexpr, MODE: Mode) -> tl.tuple:
    """Moves at least one of the two searches on."""
    rate = tree.row.rate
    on_left, on_right = _probe(left, tree, True, CHUNK, MODE), _probe(right, tree, False, CHUNK, MODE)
    gap = blocks.pool(on_left.gap, on_right.gap, rate, MODE)
    left_excess = blocks.excess(on_left.block, gap, rate, MODE)
    right_excess = blocks.excess(on_right.block, gap, rate, MODE)
    has_right = on_right.block.weight > 0
    left_pools, right_pools = left.searching & (left_excess <= 0), has_right & (right_excess >= 0)
    # If neither pools with the gap, extend both as lines of the hull: the higher at the separator stays out.
    neither = ~left_pools & ~right_pools
    if MODE == KL_RANK or MODE == KL_SORT:
        left_rise, right_rise = left_excess * on_left.gap.weight, right_excess * on_right.gap.weight
    else:
        # Each is held against its own half of the gap, or a cliff between the halves would swamp both.
        left_rise = blocks.excess(on_left.block, on_left.gap, rate, MODE)
        right_rise = blocks.excess(on_right.block, on_right.gap, rate, MODE)
    if MODE == WEIGHTED_FIT:
        left_lead = left_rise * on_left.gap.weight + right_rise * on_right.gap.weight
    else:
        left_lead = left_rise * on_right.block.weight + right_rise * on_left.block.weight
    left_stays = neither & left.searching & (~right.searching | has_right & (left_lead > 0))
    right_stays = right.searching & (~has_right | neither & ~left_stays)
    left = _advance(left, on_left, left_pools, left_stays, rate, True, MODE)
    right = _advance(right, on_right, right_pools, right_stays, rate, False, MODE)
    return left, right


@triton.jit
def _finish_in_leaves(left: _Search, right: _Search, tree: Tree, CHUNK: tl.constexpr, MODE: Mode) -> tl.tuple:
    """With a leaf on each side, plain pooling of adjacent violators is left, whose steps are far cheaper."""
    left_ptr = blocks.record_ptr(tree.table_ptr, tree.first_chunk + left.chunk, 0, CHUNK)
    right_ptr = blocks.record_ptr(tree.table_ptr, tree.first_chunk + right.chunk, 0, CHUNK)
    # The blocks before `left_count` and those from `right_taken` on are still to be tried.
    left_count = tl.load(tree.leaves_ptr + 2 * (tree.first_chunk + left.chunk), left.searching, 0)
    left_count -= left.taken
    right_count = tl.load(tree.leaves_ptr + 2 * (tree.first_chunk + right.chunk), right.searching, 0)
    left_pooled, right_pooled, right_taken, rate = left.pooled, right.pooled, right.taken, tree.row.rate
    pooling = any_lane(left.searching | right.searching)
    while pooling:
        has_left, has_right = left_count > 0, right_taken < right_count
        on_left = blocks.load(left_ptr + (left_count - 1) * RECORD_STEP, has_left)
        on_right = blocks.load(right_ptr + right_taken * RECORD_STEP, has_right)
        gap = blocks.pool(left_pooled, right_pooled, rate, MODE)
        left_pools = has_left & (blocks.excess(on_left, gap, rate, MODE) <= 0)
        right_pools = has_right & (blocks.excess(on_right, gap, rate, MODE) >= 0)
        left_pooled = blocks.where(left_pools, blocks.pool(on_left, left_pooled, rate, MODE), left_pooled)
        right_pooled = blocks.where(
            right_pools, blocks.pool(right_pooled, on_right, rate, MODE), right_pooled
        )
        left_count -= left_pools.to(tl.int32)
        right_taken += right_pools.to(tl.int32)
        pooling = any_lane(left_pools | right_pools)
    return left_pooled, right_pooled


@triton.jit
def _is_descending(search: _Search) -> tl.tensor:
    return search.searching & (search.size > 1)


@triton.jit
def _pool_elements(row: Row, start: tl.tensor, end: tl.tensor, MODE: Mode) -> Block:
    """One block of all elements from start to end."""
    first = blocks.element(row, start, start < end, MODE)
    total, weight = first.total, first.weight
    for offset in tl.range(1, tl.max(end - start), loop_unroll_factor=4):
        element = blocks.element(row, start + offset, start + offset < end, MODE)
        more_total, more_weight = blocks.rebased(element, first.level, first.start, row.rate, MODE)
        total, weight = total + more_total, weight + more_weight
    return Block(first.level, total, weight, first.start, end.to(tl.float64))


@triton.jit
def _join(
    tree: Tree, middle: tl.tensor, half: tl.tensor, exists: tl.tensor, CHUNK: tl.constexpr, MODE: Mode
) -> None:
    """Makes the nodes whose halves are the `half` chunks on either side of chunk boundary `middle`."""
    row, rate = tree.row, tree.row.rate
    separator = blocks.element(row, middle * CHUNK - 1, exists, MODE)
    nothing, zero = blocks.empty(middle), 0 * middle
    left = _Search(middle - half, zero + half, zero, exists, pooled=separator, outside=nothing)
    right = _Search(middle, zero + half, zero, exists, pooled=nothing, outside=nothing)

    descending = any_lane(_is_descending(left))
    while descending:
        left, right = _step(left, right, tree, CHUNK, MODE)
        descending = any_lane(_is_descending(left) | _is_descending(right))
    left_pooled, right_pooled = _finish_in_leaves(left, right, tree, CHUNK, MODE)

    bridge = blocks.pool(left_pooled, right_pooled, rate, MODE)
    start, end = bridge.start.to(tl.int32), bridge.end.to(tl.int32)
    before = _pool_elements(row, left.chunk * CHUNK, tl.where(exists, start, 0), MODE)
    after = _pool_elements(row, end, tl.where(exists, leaf_end(right.chunk, row.length, CHUNK), 0), MODE)
    head, tail = blocks.pool(left.outside, before, rate, MODE), blocks.pool(after, right.outside, rate, MODE)
    left_half = blocks.pool(head, left_pooled, rate, MODE)
    right_half = blocks.pool(blocks.pool(separator, right_pooled, rate, MODE), tail, rate, MODE)
    records = bridge, head, tail, left_half, right_half
    node_ptr = blocks.record_ptr(tree.table_ptr, tree.first_chunk + middle - 1, CHUNK, CHUNK)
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
    row = open_rows(values_ptr, weights_ptr, notes_ptr, rows, rows < row_count, n, SIGN)
    tree = Tree(row, table_ptr, leaves_ptr, rows * chunks)
    for above in range(levels):
        half = 1 << first_level + above
        middle = (2 * (join >> above) + 1) * half
        exists = (join >> above << above == join) & (middle < tl.cdiv(row.length, CHUNK))
        _join(tree, middle, half, exists, CHUNK, MODE)
        tl.debug_barrier()
