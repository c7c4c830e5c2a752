"""The second stage of a long fit: halves merge as in `merge`, with a launch a level and a program a join.

Only the table changes. Each half is monotone, so a pool takes some whole tiles on each side, whose sums the
table has, and then part of one more. That one stays in registers until a step of the search leaves it.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort.gpu import pools
from gradops.ops.sort.gpu.heights import rate_of
from gradops.ops.sort.gpu.leaves import terms_of
from gradops.ops.sort.gpu.pools import beyond, bound_of, is_pooled
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import open_rows
from gradops.ops.sort.gpu.table import (
    FIELDS,
    HEAD,
    OFFSET,
    SCALE,
    TAIL,
    TOTAL,
    Block,
    joined_block,
    store_block,
)


class _Half(NamedTuple):
    table_ptr: tl.tensor
    fits_ptr: tl.tensor
    heights_ptr: tl.tensor
    weights_ptr: tl.tensor
    n: tl.tensor
    middle: tl.tensor
    tiles: tl.tensor


class _Candidates(NamedTuple):
    """Tiles or entries, each of which pools or not by its value."""

    value: tl.tensor
    total: tl.tensor
    scale: tl.tensor


class _Pool(NamedTuple):
    total: tl.tensor
    scale: tl.tensor
    left: tl.tensor
    right: tl.tensor
    """How many it took on each side."""


@triton.jit
def _outwards(half: _Half, distance: tl.tensor, RIGHT: tl.constexpr) -> tl.tuple:
    """The tiles so far from the middle, their notes, and whether the half has them."""
    tile = half.middle + distance if RIGHT else half.middle - 1 - distance
    return tile, half.table_ptr + tile * FIELDS, (distance >= 0) & (distance < half.tiles)


@triton.jit
def _never(RIGHT: tl.constexpr) -> tl.tensor:
    return -beyond() if RIGHT else beyond()


@triton.jit
def _tiles(half: _Half, distance: tl.tensor, RIGHT: tl.constexpr) -> _Candidates:
    """A tile pools whole if its furthest entry does."""
    _, notes, exists = _outwards(half, distance, RIGHT)
    value = tl.load(notes + (TAIL if RIGHT else HEAD), exists, _never(RIGHT))
    return _Candidates(value, tl.load(notes + TOTAL, exists, 0), tl.load(notes + SCALE, exists, 0))


@triton.jit
def _entries(
    half: _Half, distance: tl.tensor, RIGHT: tl.constexpr, MODE: Mode, TILE: tl.constexpr
) -> _Candidates:
    tile, notes, exists = _outwards(half, distance, RIGHT)
    position = tile * TILE + tl.arange(0, TILE)
    inside, offset, weights = exists & (position < half.n), tl.load(notes + OFFSET, exists, 0), None
    fit, heights = (
        tl.load(half.fits_ptr + position, inside, 0),
        tl.load(half.heights_ptr + position, inside, 0),
    )
    heights += 0 if MODE == KL_SORT else offset
    if MODE == WEIGHTED_FIT:
        weights = tl.load(half.weights_ptr + position, inside, 0).to(tl.float64)
    value = joined_block(Block(fit, position, position), position, notes, exists).value
    return _Candidates(
        tl.where(inside, value, _never(RIGHT)), *terms_of(fit + offset, heights, weights, MODE)
    )


@triton.jit
def _add_triples(
    a: tl.tensor, b: tl.tensor, c: tl.tensor, other_a: tl.tensor, other_b: tl.tensor, other_c: tl.tensor
) -> tl.tuple:
    return a + other_a, b + other_b, c + other_c


@triton.jit
def _grown(pool: _Pool, left: _Candidates, right: _Candidates, t: tl.tensor, MODE: Mode) -> _Pool:
    """The pool with the candidates that t takes. Its counts are of those alone."""
    on_left, on_right = _takes(left.value, t, False), _takes(right.value, t, True)
    counts = tl.where(on_left, 1 << 16, 0) + on_right.to(tl.int32)
    if MODE == KL_RANK or MODE == KL_SORT:
        leads = tl.where(on_left, left.scale, -beyond()), tl.where(on_right, right.scale, -beyond())
        scale = tl.maximum(tl.max(tl.maximum(*leads)), pool.scale)
        totals = (
            left.total * tl.exp(leads[0] - scale) * on_left
            + right.total * tl.exp(leads[1] - scale) * on_right
        )
        total, counts = pool.total * tl.exp(pool.scale - scale) + tl.sum(totals), tl.sum(counts)
    else:
        totals = tl.where(on_left, left.total, 0) + tl.where(on_right, right.total, 0)
        scales = tl.where(on_left, left.scale, 0) + tl.where(on_right, right.scale, 0)
        total, scale, counts = tl.reduce((totals, scales, counts), 0, _add_triples)
        total, scale = pool.total + total, pool.scale + scale
    return _Pool(total, scale, counts >> 16, counts & 0xFFFF)


@triton.jit
def _takes(value: tl.tensor, t: tl.tensor, RIGHT: tl.constexpr) -> tl.tensor:
    return is_pooled(value, bound_of(t, RIGHT), RIGHT)


@triton.jit
def _whole_tiles(left: _Half, right: _Half, t: tl.tensor, MODE: Mode, LANES: tl.constexpr) -> _Pool:
    nothing, none = tl.zeros((), tl.float64), tl.zeros((), tl.int32)
    pool = _Pool(nothing, -beyond() if MODE == KL_RANK or MODE == KL_SORT else nothing, none, none)
    tried, goes_on = (
        none,
        _takes(_tiles(left, 0, False).value, t, False) | _takes(_tiles(right, 0, True).value, t, True),
    )
    while goes_on:
        distance = tried + tl.arange(0, LANES)
        more = _grown(pool, _tiles(left, distance, False), _tiles(right, distance, True), t, MODE)
        pool, tried = (
            _Pool(more.total, more.scale, pool.left + more.left, pool.right + more.right),
            tried + LANES,
        )
        goes_on = tl.maximum(pool.left, pool.right) == tried
    return pool


@triton.jit
def _reach(half: _Half, whole: tl.tensor, RIGHT: tl.constexpr) -> tl.tuple:
    """The values between which t takes just so many whole tiles."""
    last = tl.where(whole > 0, _tiles(half, whole - 1, RIGHT).value, -_never(RIGHT))
    return last, _tiles(half, whole, RIGHT).value


@triton.jit(do_not_specialize=["tiles_a_half"])
def join_halves(
    notes_ptr: tl.tensor,
    heights_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    fits_ptr: tl.tensor,
    table_ptr: tl.tensor,
    n: tl.int32,
    tiles_a_half: tl.int32,
    MODE: Mode,
    TILE: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    tiles = tl.cdiv(n, TILE)
    joins = tl.cdiv(tiles - tiles_a_half, 2 * tiles_a_half)
    rows, middle = (tl.program_id(0) // joins).to(tl.int64), (tl.program_id(0) % joins * 2 + 1) * tiles_a_half
    row, table_ptr = open_rows(notes_ptr, rows, True, 1), table_ptr + rows * tiles * FIELDS
    fits_ptr, heights_ptr = fits_ptr + rows * n, heights_ptr + rows * n
    shared = (
        table_ptr,
        fits_ptr,
        heights_ptr,
        None if weights_ptr is None else weights_ptr + rows * n,
        n,
        middle,
    )
    left, right = _Half(*shared, tiles_a_half), _Half(*shared, tl.minimum(tiles - middle, tiles_a_half))

    edge, junction = tl.load(table_ptr + (middle - 1) * FIELDS + TAIL), middle * TILE
    t = (edge + tl.load(table_ptr + middle * FIELDS + HEAD)) / 2
    low, high, start, end = -beyond(), beyond(), junction, junction
    searching = (row.first < junction) & (junction < row.last) & _takes(edge, t, False)
    while searching:
        whole = _whole_tiles(left, right, t, MODE, LANES)
        on_left, on_right = (
            _entries(left, whole.left, False, MODE, TILE),
            _entries(right, whole.right, True, MODE, TILE),
        )
        left_reach, right_reach = _reach(left, whole.left, False), _reach(right, whole.right, True)
        stays = True
        while stays:
            pool = _grown(whole, on_left, on_right, t, MODE)
            start, end = junction - whole.left * TILE - pool.left, junction + whole.right * TILE + pool.right
            if MODE == KL_RANK or MODE == KL_SORT:
                parameter = row.top if MODE == KL_RANK else rate_of(row.strength, MODE)
                other = pools.other_sum(start, end - start, parameter, MODE)
                value = pools.kl_value(pool.scale, pool.total, other, start, parameter, MODE)
            else:
                value = pool.total / pool.scale
            t, low, high, searching = pools.newton_step(t, tl.where(end > start, value, math.nan), low, high)
            stays = searching & _takes(left_reach[0], t, False) & ~_takes(left_reach[1], t, False)
            stays &= _takes(right_reach[0], t, True) & ~_takes(right_reach[1], t, True)

    for batch in range(start // TILE, tl.cdiv(end, TILE), LANES):
        tile = batch + tl.arange(0, LANES)
        notes, origin = table_ptr + tile * FIELDS, tile * TILE
        store_block(notes + HEAD, Block(t, start, end), (origin >= start) & (origin < end))
        store_block(notes + TAIL, Block(t, start, end), origin + TILE <= end)
