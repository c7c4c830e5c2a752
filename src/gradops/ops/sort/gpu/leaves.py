"""The first stage of a long fit: each tile of a row is fitted by itself."""

import math

import triton
import triton.language as tl

from gradops._core.gpu import own_tile, widened
from gradops.ops.sort.gpu import merge
from gradops.ops.sort.gpu.heights import fit_sorted
from gradops.ops.sort.gpu.pools import beyond, sums_fits
from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, WEIGHTED_FIT, Mode
from gradops.ops.sort.gpu.rows import NOTES, SPOILED, open_rows
from gradops.ops.sort.gpu.shuffle import positions
from gradops.ops.sort.gpu.table import FIELDS, SCALE, TOTAL
from gradops.ops.sort.gpu.tiles import in_fours


@triton.jit
def terms_of(fit: tl.tensor, heights: tl.tensor, weights: tl.tensor, MODE: Mode) -> tl.tuple:
    """Each entry's total and scale. The scale is its weight, or in kl a lead."""
    ones = tl.zeros_like(fit) + 1
    if MODE == KL_RANK or MODE == KL_SORT:
        terms = ones, heights
    elif MODE == WEIGHTED_FIT:
        terms = heights * weights, weights
    else:
        terms = fit if sums_fits(MODE) else heights, ones
    return terms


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
    """Heights, fits and bounds all count from the start of their tile. A plain fit's heights are y."""
    rows, columns, inside = own_tile(row_count, n, ROWS, COLUMNS)
    rows, origin = rows[:, None], tl.program_id(0) % tl.cdiv(n, COLUMNS) * COLUMNS
    row, cells = open_rows(notes_ptr, rows, rows < row_count, SIGN), in_fours(rows * n, columns[None, :])
    first, last, position = row.first - origin, row.last - origin, positions(inside)
    is_fitted = (position >= first) & (position < last)
    s, weights = tl.load(values_ptr + cells, inside, 0), None
    if MODE == FIT or MODE == WEIGHTED_FIT:
        heights = SIGN * widened(s)
        is_valid = tl.abs(heights) < math.inf
        if MODE == WEIGHTED_FIT:
            weights = tl.where(is_fitted, tl.load(weights_ptr + cells, inside, 0).to(tl.float64), 1)
            is_valid &= (weights > 0) & (weights < math.inf)
        is_spoiled = tl.max((is_fitted & ~is_valid).to(tl.int32), 1, keep_dims=True) > 0
        tl.store(notes_ptr + rows * NOTES + SPOILED, 1, is_spoiled)
        start, end, fit = merge.fit(heights, weights, 0, last, MODE, RUN)
    else:
        previous = tl.load(values_ptr + cells - 1, is_fitted & (position > first), 0)
        s, previous = row.factor * s.to(tl.float64), row.factor * previous.to(tl.float64)
        top = row.top if MODE == KL_SORT else row.top - origin
        heights, start, end, fit = fit_sorted(s, previous, first, last, top, row.strength, n + 1, MODE, RUN)
    if heights_ptr is not None:
        tl.store(heights_ptr + cells, heights, inside)
    tl.store(fits_ptr + cells, fit, inside)
    tl.store(bounds_ptr + cells, start << 16 | end, inside)
    if table_ptr is not None:
        totals, scales = terms_of(fit, heights.to(tl.float64), weights, MODE)
        is_fitted = tl.abs(fit) < beyond()  # the one above would have every thread count the whole tile
        if MODE == KL_RANK or MODE == KL_SORT:
            scale = tl.max(tl.where(is_fitted, scales, -beyond()), 1, keep_dims=True)
            totals = tl.exp(tl.minimum(scales - scale, 0))
        else:
            scale = tl.sum(tl.where(is_fitted, scales, 0), 1, keep_dims=True)
        total = tl.sum(tl.where(is_fitted, totals, 0), 1, keep_dims=True)
        table_ptr += (rows * tl.cdiv(n, COLUMNS) + origin // COLUMNS) * FIELDS
        tl.store(table_ptr + TOTAL, total, rows < row_count)
        tl.store(table_ptr + SCALE, scale, rows < row_count)
