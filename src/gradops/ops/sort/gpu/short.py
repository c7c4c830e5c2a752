"""Rows that fit one tile: sort, fit and put back in one kernel."""

import math
from collections.abc import Callable

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import own_rows
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.gpu import gaps as typical
from gradops.ops.sort.gpu import merge, problem
from gradops.ops.sort.gpu.heights import fit_sorted, rate_of, soft_ranks, soft_values
from gradops.ops.sort.gpu.ordering import count_nonzero, load_rows, sort_descending, typical_gap
from gradops.ops.sort.gpu.problem import FIT, HARD_SORT, KL_RANK, KL_SORT, LARGEST, SORT, TOP_K, Mode, target
from gradops.ops.sort.gpu.shuffle import POSITION_BITS, positions, scatter
from gradops.ops.sort.gpu.tiles import fit_options, fit_tiling, in_fours, tile_launch

LONGEST = 1 << POSITION_BITS.value


def project(
    mode: Mode,
    sign: int,
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    out: Tensor,
    blocks: Tensor | None,
    in_gaps: bool = False,
    gaps: Tensor | None = None,
) -> None:
    launch = _plan(mode.value, sign, in_gaps, *map(layout_of, (x, mask, k, strengths)))
    launch(x, mask, k, strengths, out, blocks, gaps, strength)


def fit(sign: int, y: Tensor, out: Tensor, blocks: Tensor | None) -> None:
    _plan_fit(sign, layout_of(y))(y, out, blocks)


@plan
def _plan(mode: int, sign: int, in_gaps: bool, *layouts: Layout) -> Callable[..., None]:
    operands = dict(zip(("x", "mask", "k", "strength"), layouts, strict=True))
    tiling = fit_tiling(layouts[0][0], LONGEST)
    return tile_launch(
        _project, tiling, operands, MODE=mode, SIGN=sign, IN_GAPS=in_gaps, **fit_options(tiling)
    )


@plan
def _plan_fit(sign: int, y: Layout) -> Callable[..., None]:
    tiling = fit_tiling(y[0], LONGEST, long_runs=True)
    return tile_launch(_fit, tiling, {"x": y}, SIGN=sign, **fit_options(tiling))


@triton.jit
def _soft_sort(
    s: tl.tensor, previous: tl.tensor, count: tl.tensor, strength: tl.tensor, MODE: Mode, RUN: tl.constexpr
) -> tl.tuple:
    position = positions(s)
    is_finite = (position < count) & (tl.abs(s) < math.inf)
    first = count_nonzero((position < count) & (s == math.inf))
    last, peak = (
        first + count_nonzero(is_finite),
        tl.max(tl.where(is_finite, s, -math.inf), 1, keep_dims=True),
    )
    strength = tl.minimum(strength, tl.full((), LARGEST / 2**128, tl.float64))  # no float32 reaches 2^128
    heights, start, end, fit = fit_sorted(s, previous, first, last, peak, strength, None, MODE, RUN)
    softened = soft_values(s, heights, fit, position, peak, rate_of(strength, MODE), MODE)
    return start, end, tl.where(end - start > 1, softened, s)


@triton.jit
def _soft_rank(
    s: tl.tensor,
    previous: tl.tensor,
    count: tl.tensor,
    top: tl.tensor,
    strength: tl.tensor,
    MODE: Mode,
    RUN: tl.constexpr,
) -> tl.tuple:
    position, is_finite = positions(s), tl.abs(s) < math.inf
    heights, start, end, fit = fit_sorted(s, previous, 0, count, top, strength, s.shape[1] + 1, MODE, RUN)
    ranks = soft_ranks(heights - fit, MODE)
    if MODE == TOP_K:
        ranks = tl.where(problem.is_saturated(top, start, end), target(top, position, MODE), ranks)
    # Equal infinities share their ranks, but no gradient.
    return tl.where(is_finite, start, position), tl.where(is_finite, end, position + 1), ranks


@triton.jit
def _store_fields(
    ptr: tl.tensor, rows: tl.tensor, length: tl.int32, fields: tl.tuple, inside: tl.tensor
) -> None:
    """Stores them end to end, in a loop: Triton's compile time grows with each store in a large kernel."""
    for field in range(len(fields)):
        starts = (rows[:, None] * len(fields) + field) * length
        tl.store(ptr + in_fours(starts, positions(inside)), fields[0], inside)
        fields = fields[1:] + fields[:1]


@triton.jit
def _project(
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    k_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    gaps_ptr: tl.tensor,
    constant_strength: tl.float64,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    k_strides: tl.tuple,
    strength_strides: tl.tuple,
    MODE: Mode,
    SIGN: tl.constexpr,
    IN_GAPS: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, _, inside = own_rows(row_count, length, ROWS, COLUMNS)
    real, position = rows < row_count, positions(inside)
    kept, count = inside, tl.where(real, length, 0)[:, None]
    if mask_ptr is not None:
        kept &= load_rows(mask_ptr, rows, sizes, mask_strides, inside) != 0
        count = count_nonzero(kept)
    x = load_rows(x_ptr, rows, sizes, x_strides, inside).to(tl.float32)
    strength = problem.row_parameter(strengths_ptr, constant_strength, rows, real, sizes, strength_strides)
    strength, k = strength[:, None], problem.row_parameter(k_ptr, 0.0, rows, real, sizes, k_strides)[:, None]
    spoiled = (count_nonzero(kept & (x != x)) > 0) | ~problem.are_valid(strength, k, strengths_ptr)

    s, previous, order = sort_descending(tl.where(x == x, SIGN * x, 0), kept)
    if IN_GAPS:
        window, gap = typical_gap(s, previous, count)
        strength *= typical.unit(gap, window.length, MODE == KL_RANK)
        if gaps_ptr is not None:
            typical.store(gaps_ptr, rows[:, None], real[:, None], window, gap)
    if MODE == HARD_SORT:
        start, end, result = position, position + 1, s if SIGN > 0 else 0.0 - s
    elif MODE == SORT or MODE == KL_SORT:
        start, end, result = _soft_sort(s, previous, count, strength, MODE, RUN)
        result *= SIGN
    else:
        top = k if MODE == TOP_K else count.to(tl.float64)
        start, end, result = _soft_rank(s, previous, count, top, strength, MODE, RUN)

    result = tl.where(position < count, tl.where(spoiled, math.nan, result.to(tl.float32)), 0)
    if MODE == SORT or MODE == KL_SORT or MODE == HARD_SORT:
        tl.store(out_ptr + in_fours(rows[:, None] * length, position), result, inside)
    else:
        scatter(out_ptr, rows[:, None] * length, result, order, inside)
    if blocks_ptr is not None:
        fields = start, tl.where(spoiled, start, end), order
        _store_fields(blocks_ptr, rows, length, fields, inside)


@triton.jit
def _fit(
    x_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    SIGN: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, _, inside = own_rows(row_count, length, ROWS, COLUMNS)
    y = SIGN * load_rows(x_ptr, rows, sizes, x_strides, inside).to(tl.float32)
    spoiled, position = count_nonzero(~(tl.abs(y) < math.inf)) > 0, positions(y)
    start, end, fit = merge.fit(tl.where(spoiled, 0, y), None, 0, length, FIT, RUN)
    out_ptr += in_fours(rows[:, None] * length, position)
    tl.store(out_ptr, tl.where(spoiled, math.nan, SIGN * fit), inside)
    if blocks_ptr is not None:
        fields = start, tl.where(spoiled, start, end)
        _store_fields(blocks_ptr, rows, length, fields, inside)
