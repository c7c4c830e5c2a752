"""The first stage of a long fit: each tile of a row is fitted by itself."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import own_tile, widened
from gradops.ops.sort.gpu import merge
from gradops.ops.sort.gpu.heights import fit_sorted
from gradops.ops.sort.gpu.pools import beyond
from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import NOTES, SPOILED, open_rows
from gradops.ops.sort.gpu.shuffle import positions
from gradops.ops.sort.gpu.tiles import in_fours

# What the table notes of each tile, as float64. Its head and tail are the blocks that hold its first and its
# last position. Each has three fields, and grows as the tile is joined to others.
TOTAL, SCALE, OFFSET, HEAD = map(tl.constexpr, range(4))
TAIL = tl.constexpr(HEAD.value + 3)
FIELDS = tl.constexpr(TAIL.value + 3)


class Block(NamedTuple):
    value: tl.tensor
    start: tl.tensor
    end: tl.tensor


class Pool(NamedTuple):
    """In l2 the scale is the weight, and in kl the lead."""

    total: tl.tensor
    scale: tl.tensor


@triton.jit
def pool_of(totals: tl.tensor, scales: tl.tensor, wanted: tl.tensor, AXIS: tl.constexpr, MODE: Mode) -> Pool:
    """The pool of the wanted pools."""
    if MODE == KL_RANK or MODE == KL_SORT:
        scale = tl.max(tl.where(wanted, scales, -beyond()), AXIS, keep_dims=True)
        totals *= tl.exp(tl.minimum(scales - scale, 0))
    else:
        scale = tl.sum(tl.where(wanted, scales, 0).to(tl.float64), AXIS, keep_dims=True)
    return Pool(tl.sum(tl.where(wanted, totals, 0), AXIS, keep_dims=True), scale)


@triton.jit
def pool_of_entries(
    fit: tl.tensor, extra: tl.tensor, wanted: tl.tensor, AXIS: tl.constexpr, MODE: Mode
) -> Pool:
    """`extra` is their weights, or in kl their heights."""
    if MODE == KL_RANK or MODE == KL_SORT:
        pool = pool_of(1.0, extra, wanted, AXIS, MODE)
    elif MODE == WEIGHTED_FIT:
        pool = pool_of(fit * extra, extra, wanted, AXIS, MODE)
    else:
        pool = pool_of(fit, 1, wanted, AXIS, MODE)
    return pool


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
def fit_tiles(
    values_ptr: tl.tensor,
    weights_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    heights_ptr: tl.tensor,
    fits_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    table_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    MODE: Mode,
    SIGN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    RUN: tl.constexpr,
) -> None:
    """Heights, fits and bounds all count from the start of their tile."""
    rows, columns, inside = own_tile(row_count, n, ROWS, COLUMNS)
    rows, origin = rows[:, None], tl.program_id(0) % tl.cdiv(n, COLUMNS) * COLUMNS
    row, cells = open_rows(notes_ptr, rows, rows < row_count, SIGN), in_fours(rows * n, columns[None, :])
    first, last, position = row.first - origin, row.last - origin, positions(inside)
    is_fitted = (position >= first) & (position < last)
    s = tl.load(values_ptr + cells, inside, 0)
    if MODE == FIT or MODE == WEIGHTED_FIT:
        is_valid, extra = tl.abs(s.to(tl.float64)) < math.inf, None
        if MODE == WEIGHTED_FIT:
            extra = tl.where(is_fitted, tl.load(weights_ptr + cells, inside, 0).to(tl.float64), 1)
            is_valid &= (extra > 0) & (extra < math.inf)
        is_spoiled = tl.max((is_fitted & ~is_valid).to(tl.int32), 1, keep_dims=True) > 0
        tl.store(notes_ptr + rows * NOTES + SPOILED, 1, is_spoiled)
        start, end, fit = merge.fit(SIGN * widened(s), extra, 0, last, MODE, RUN)
    else:
        previous = tl.load(values_ptr + cells - 1, is_fitted & (position > first), 0)
        s, previous = row.factor * s.to(tl.float64), row.factor * previous.to(tl.float64)
        top = row.top if MODE == KL_SORT else row.top - origin
        extra, start, end, fit = fit_sorted(s, previous, first, last, top, row.strength, n + 1, MODE, RUN)
        tl.store(heights_ptr + cells, extra, inside)
    tl.store(fits_ptr + cells, fit, inside)
    tl.store(bounds_ptr + cells, start << 16 | end, inside)
    if table_ptr is not None:
        pool = pool_of_entries(fit, extra, tl.abs(fit) < beyond(), 1, MODE)
        table_ptr += (rows * tl.cdiv(n, COLUMNS) + origin // COLUMNS) * FIELDS
        tl.store(table_ptr + TOTAL, pool.total, rows < row_count)
        tl.store(table_ptr + SCALE, pool.scale, rows < row_count)
