"""The second stage of a long fit: halves merge as in `merge`, with a launch a level and a program a join.

Only the table changes. Each half is monotone, so a pool takes some whole tiles on each side, whose sums the
table has, and then part of one more, which is read.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import any_lane
from gradops.ops.sort.gpu import leaves, pools
from gradops.ops.sort.gpu.heights import rate_of
from gradops.ops.sort.gpu.leaves import FIELDS, HEAD, OFFSET, SCALE, TAIL, TOTAL, Block, Pool, load_block
from gradops.ops.sort.gpu.pools import beyond, is_pooled
from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import open_rows


@triton.jit
def place_tiles(
    notes_ptr: tl.tensor,
    heights_ptr: tl.tensor,
    fits_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    table_ptr: tl.tensor,
    n: tl.int32,
    MODE: Mode,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Fills in one row's table. A tile's offset makes its fits count from the start of the row."""
    rows, tiles = tl.program_id(0).to(tl.int64), tl.cdiv(n, TILE)
    row, carry = open_rows(notes_ptr, rows, True, 1), tl.zeros((), tl.float64)
    for batch in range(0, tiles, LANES):
        tile = batch + tl.arange(0, LANES)
        origin, exists, notes = tile * TILE, tile < tiles, table_ptr + (rows * tiles + tile) * FIELDS
        cells = rows * n + origin
        if MODE == FIT or MODE == WEIGHTED_FIT:
            offset = tl.zeros(tile.shape, tl.float64)
        elif MODE == KL_SORT:
            offset = -origin * rate_of(row.strength, MODE)
        else:
            offset = carry + tl.cumsum(tl.load(heights_ptr + cells - 1, exists & (tile > 0), 0), 0)
            carry = tl.sum(tl.where(tile == batch + LANES - 1, offset, 0))
        total, scale = tl.load(notes + TOTAL, exists), tl.load(notes + SCALE, exists)
        if MODE == KL_RANK:
            tl.store(notes + SCALE, scale + offset, exists)
        elif MODE != KL_SORT:
            tl.store(notes + TOTAL, total + scale * offset, exists)
        tl.store(notes + OFFSET, offset, exists)
        for is_tail in tl.static_range(2):
            place = is_tail * (TILE - 1)
            inside = origin + place < n
            value, start, end = leaves.own_block(
                fits_ptr + cells + place, bounds_ptr + cells + place, origin, inside
            )
            block = Block(tl.where(inside, value + offset, -beyond()), tl.where(inside, start, n), end)
            leaves.store_block(notes + (TAIL if is_tail else HEAD), block, exists)


@triton.jit
def joined_block(own: Block, position: tl.tensor, notes: tl.tensor, exists: tl.tensor) -> Block:
    """An entry's block as the joins so far have left it, from its own and its tile's notes."""
    head, tail = load_block(notes + HEAD, exists), load_block(notes + TAIL, exists)
    # Rounding can part a block where a join ends.
    start, end = tl.maximum(own.start, head.end), tl.minimum(own.end, tail.start)
    between = Block(own.value + tl.load(notes + OFFSET, exists, 0), start, end)
    fields: tl.tuple = ()
    for field in tl.static_range(len(own)):
        later = tl.where(position < tail.start, between[field], tail[field])
        fields += (tl.where(position < head.end, head[field], later),)
    return Block(*fields)


class _Halves(NamedTuple):
    """Its tensors have a row for the left half, and one for the right."""

    table_ptr: tl.tensor
    is_right: tl.tensor
    middle: tl.tensor
    tiles: tl.tensor


@triton.jit
def _outwards(halves: _Halves, distance: tl.tensor) -> tl.tuple:
    """The tiles so far from the middle, their notes, and whether the halves have them."""
    tile = tl.where(halves.is_right, halves.middle + distance, halves.middle - 1 - distance)
    return tile, halves.table_ptr + tile * FIELDS, distance < halves.tiles


@triton.jit
def _both(a: Pool, b: Pool, MODE: Mode) -> Pool:
    if MODE == KL_RANK or MODE == KL_SORT:
        lead = tl.maximum(a.scale, b.scale)
        pool = Pool(a.total * tl.exp(a.scale - lead) + b.total * tl.exp(b.scale - lead), lead)
    else:
        pool = Pool(a.total + b.total, a.scale + b.scale)
    return pool


@triton.jit
def _whole_tiles(halves: _Halves, bound: tl.tensor, MODE: Mode, LANES: tl.constexpr) -> tl.tuple:
    """How many pool on each side, and their pools."""
    count, nothing = tl.zeros((2, 1), tl.int32), tl.zeros((2, 1), tl.float64)
    pool = Pool(nothing, nothing - beyond() if MODE == KL_RANK or MODE == KL_SORT else nothing)
    batch, goes_on = 0, tl.max(halves.tiles) > 0
    while goes_on:
        _, notes, exists = _outwards(halves, batch + tl.arange(0, LANES)[None, :])
        furthest = tl.load(notes + tl.where(halves.is_right, TAIL, HEAD), exists, 0)
        totals, scales = tl.load(notes + TOTAL, exists, 0), tl.load(notes + SCALE, exists, 0)
        pooled = exists & is_pooled(furthest, bound, halves.is_right)
        pool = _both(pool, leaves.pool_of(totals, scales, pooled, 1, MODE), MODE)
        count += tl.sum(pooled.to(tl.int32), 1, keep_dims=True)
        batch += LANES
        goes_on = any_lane(count == batch)
    return count, pool


@triton.jit(do_not_specialize=["half"])
def join_halves(
    notes_ptr: tl.tensor,
    extras_ptr: tl.tensor,
    fits_ptr: tl.tensor,
    table_ptr: tl.tensor,
    n: tl.int32,
    half: tl.int32,
    MODE: Mode,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """Joins `half` tiles with up to as many after them. The extras are the weights, or in kl the heights."""
    tiles = tl.cdiv(n, TILE)
    joins = tl.cdiv(tiles - half, 2 * half)
    rows, middle = (tl.program_id(0) // joins).to(tl.int64), (tl.program_id(0) % joins * 2 + 1) * half
    row, is_right = open_rows(notes_ptr, rows, True, 1), tl.arange(0, 2)[:, None] == 1
    table_ptr += rows * tiles * FIELDS
    halves = _Halves(table_ptr, is_right, middle, tl.where(is_right, tl.minimum(tiles - middle, half), half))
    left, right = (
        tl.load(table_ptr + (middle - 1) * FIELDS + TAIL),
        tl.load(table_ptr + middle * FIELDS + HEAD),
    )

    t, low, high, start, end = (left + right) / 2, -beyond(), beyond(), middle * TILE, middle * TILE
    searching = (row.first < start) & (end < row.last) & is_pooled(left, pools.bound_of(t, False), False)
    while searching:
        bound = pools.bound_of(t, is_right)
        whole, pool = _whole_tiles(halves, bound, MODE, LANES)
        tile, notes, exists = _outwards(halves, whole)
        position = tile * TILE + tl.arange(0, TILE)[None, :]
        inside, offset, extra = exists & (position < n), tl.load(notes + OFFSET, exists, 0), None
        fit = tl.load(fits_ptr + rows * n + position, inside, 0)
        if MODE == KL_RANK or MODE == KL_SORT or MODE == WEIGHTED_FIT:
            extra = tl.load(extras_ptr + rows * n + position, inside, 0).to(tl.float64)
            extra += offset if MODE == KL_RANK else 0
        value = joined_block(Block(fit, position, position), position, notes, exists).value
        pooled = inside & is_pooled(value, bound, is_right)
        pool = _both(pool, leaves.pool_of_entries(fit + offset, extra, pooled, 1, MODE), MODE)
        total, scale = leaves.pool_of(pool.total, pool.scale, True, 0, MODE)
        sizes = whole * TILE + tl.sum(pooled.to(tl.int32), 1, keep_dims=True)
        start = middle * TILE - tl.sum(tl.where(is_right, 0, sizes))
        end = start + tl.sum(sizes)
        if MODE == KL_RANK or MODE == KL_SORT:
            parameter = row.top if MODE == KL_RANK else rate_of(row.strength, MODE)
            value = pools.kl_value(scale, total, start, end - start, parameter, MODE)
        else:
            value = total / scale
        t, low, high, searching = pools.newton_step(
            t, tl.where(end > start, tl.sum(value), math.nan), low, high
        )

    for batch in range(start // TILE, tl.cdiv(end, TILE), LANES):
        origin = (batch + tl.arange(0, LANES)) * TILE
        covered = table_ptr + (batch + tl.arange(0, LANES)) * FIELDS
        leaves.store_block(covered + HEAD, Block(t, start, end), (origin >= start) & (origin < end))
        leaves.store_block(covered + TAIL, Block(t, start, end), origin + TILE <= end)
