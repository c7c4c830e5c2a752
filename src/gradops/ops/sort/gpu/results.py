"""The last stage of a long fit: each element finds its block, and from it its result."""

import math

import triton
import triton.language as tl

from gradops._core.gpu import own_tile
from gradops.ops.sort.gpu import problem
from gradops.ops.sort.gpu.heights import rate_of, soft_ranks, soft_values
from gradops.ops.sort.gpu.problem import FIT, HARD_SORT, KL_SORT, SORT, TOP_K, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import open_rows
from gradops.ops.sort.gpu.table import FIELDS, OFFSET, joined_block, own_block


@triton.jit
def write_results(
    values_ptr: tl.tensor,
    order_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    heights_ptr: tl.tensor,
    fits_ptr: tl.tensor,
    bounds_ptr: tl.tensor,
    table_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    OUT_SIGN: tl.constexpr,
    MODE: Mode,
    SIGN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    rows, columns, inside = own_tile(row_count, n, ROWS, COLUMNS)
    rows, position = rows[:, None], tl.broadcast_to(columns[None, :].to(tl.int32), inside.shape)
    row, cells = open_rows(notes_ptr, rows, rows < row_count, SIGN), rows * n + position
    tile = tl.program_id(0) % tl.cdiv(n, COLUMNS) * COLUMNS // TILE
    start, end, offset = position, position + 1, 0.0
    if MODE != HARD_SORT:
        block = own_block(fits_ptr + cells, bounds_ptr + cells, tile * TILE, inside)
        if table_ptr is not None:
            table_ptr += rows * tl.cdiv(n, TILE) * FIELDS
            block = joined_block(block, position, table_ptr + tile * FIELDS, rows < row_count)
            offset = tl.load(table_ptr + tile * FIELDS + OFFSET, rows < row_count, 0)
        is_fitted = (position >= row.first) & (position < row.last) & ~row.spoiled
        fit, start, end = (
            block.value,
            tl.where(is_fitted, block.start, start),
            tl.where(is_fitted, block.end, end),
        )

    IS_SORTED: tl.constexpr = MODE != FIT and MODE != WEIGHTED_FIT
    destination = cells
    if IS_SORTED:
        s, rate = (
            row.factor * tl.load(values_ptr + cells, inside, 0).to(tl.float64),
            rate_of(row.strength, MODE),
        )
        order = tl.load(order_ptr + cells, inside, 0).to(tl.int32)
    if not IS_SORTED:
        result = OUT_SIGN * fit
    elif MODE == HARD_SORT:
        result = OUT_SIGN * s
    elif MODE == SORT or MODE == KL_SORT:
        heights = tl.load(heights_ptr + cells, inside, 0) + offset
        softened = soft_values(s, heights, fit, position, row.top, rate, MODE)
        result = OUT_SIGN * tl.where(end - start > 1, softened, s)
    else:
        # Counted from the block's first value, so that ties get the very same ranks.
        leader = row.factor * tl.load(values_ptr + rows * n + start, inside, 0).to(tl.float64)
        height = tl.load(heights_ptr + rows * n + start, inside, 0)
        if table_ptr is not None:
            height += tl.load(table_ptr + start // TILE * FIELDS + OFFSET, inside, 0)
        # Equal infinities share their ranks, as all ties do.
        tie_start = tl.where(position < row.first, 0, tl.where(position < row.last, start, row.last))
        tie_end = tl.where(position < row.first, row.first, tl.where(position < row.last, end, row.count))
        is_hard = (tl.broadcast_to(row.strength, s.shape) == 0) | (end - start == 1)
        if MODE == TOP_K:
            is_hard |= problem.is_saturated(row.top, start, end)
        hard = problem.mean_target(row.top, tie_start, tie_end, MODE)
        result = tl.where(is_hard, hard, soft_ranks(height - fit + (s - leader) * rate, MODE))
        destination = rows * n + order
    tl.store(
        out_ptr + destination,
        tl.where(position < row.count, tl.where(row.spoiled, math.nan, result), 0),
        inside,
    )
    if blocks_ptr is not None:
        blocks_ptr += rows * (3 if IS_SORTED else 2) * n + position
        tl.store(blocks_ptr, start, inside)
        tl.store(blocks_ptr + n, tl.where(row.spoiled, start, end), inside)
        if IS_SORTED:
            tl.store(blocks_ptr + n + n, order, inside)
