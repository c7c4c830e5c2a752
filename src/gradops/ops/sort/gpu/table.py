"""The table that describes the fitted tiles of long rows, and from which their entries' blocks follow."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort.gpu.heights import rate_of
from gradops.ops.sort.gpu.pools import beyond
from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import open_rows

# What the table notes of each tile, as float64. Its head and tail are the blocks that hold its first and its
# last position. Each has three fields, and grows as the tile is joined to others.
TOTAL, SCALE, OFFSET, HEAD = map(tl.constexpr, range(4))
TAIL = tl.constexpr(HEAD.value + 3)
FIELDS = tl.constexpr(TAIL.value + 3)


class Block(NamedTuple):
    value: tl.tensor
    start: tl.tensor
    end: tl.tensor


@triton.jit
def load_block(ptr: tl.tensor, wanted: tl.tensor) -> Block:
    start, end = tl.load(ptr + 1, wanted, 0).to(tl.int32), tl.load(ptr + 2, wanted, 0).to(tl.int32)
    return Block(tl.load(ptr, wanted, 0), start, end)


@triton.jit
def store_block(ptr: tl.tensor, block: Block, wanted: tl.tensor) -> None:
    for field in tl.static_range(len(block)):
        tl.store(ptr + field, block[field], wanted)


@triton.jit
def own_block(fits_ptr: tl.tensor, bounds_ptr: tl.tensor, origin: tl.tensor, inside: tl.tensor) -> Block:
    """An entry's block within its tile, which starts at `origin`."""
    bounds = tl.load(bounds_ptr, inside, 0)
    return Block(tl.load(fits_ptr, inside, 0), origin + (bounds >> 16), origin + (bounds & 0xFFFF))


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
            value, start, end = own_block(
                fits_ptr + cells + place, bounds_ptr + cells + place, origin, inside
            )
            block = Block(tl.where(inside, value + offset, -beyond()), tl.where(inside, start, n), end)
            store_block(notes + (TAIL if is_tail else HEAD), block, exists)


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
