"""The correlation of soft ranks with a target's hard ranks.

A row that fits one tile takes one kernel, which sorts the target too. A longer one has its target ranked
first. Then its sums are taken tile by tile, and then its slopes are written.
"""

import math
from collections.abc import Callable

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import any_lane, own_rows, own_tile, tile_offsets, widened
from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.sort.gpu import long, short
from gradops.ops.sort.gpu.ordering import count_nonzero, load_rows, sort_descending
from gradops.ops.sort.gpu.problem import RANK
from gradops.ops.sort.gpu.shuffle import before, cummax, gather, positions, scatter, stable_sort, suffix_max
from gradops.ops.sort.gpu.spread import SMALLEST_TILE, spread_tiling
from gradops.ops.sort.gpu.tiles import choose_tiling, tile_launch
from gradops.ops.sort.reference import kept_count

# Of soft ranks s and centred hard ranks h: s, s * s, s * h and h * h.
SUMS = tl.constexpr(4)


def correlate(
    ranks: Tensor,
    target: Tensor,
    mask: Tensor | None,
    slopes: Tensor,
    correlation: Tensor,
    is_ordered: Tensor,
) -> None:
    is_short = ranks.shape[-1] <= short.LONGEST
    launch, tiles = _plan(
        is_short, layout_of(ranks), layout_of(target) if is_short else None, layout_of(mask)
    )
    if is_short:
        launch(ranks, target, mask, slopes, correlation, is_ordered)
        return
    long.project(RANK, 1, target.expand_as(ranks), mask, None, None, 0.0, slopes, None)
    counts = None if mask is None else kept_count(ranks, mask).contiguous()
    sums = ranks.new_empty((*ranks.shape[:-1], SUMS.value, tiles), dtype=torch.float64)
    launch(ranks, mask, counts, slopes, sums, None, None)
    launch(ranks, mask, counts, slopes, sums.sum(-1), correlation, is_ordered)


@plan
def _plan(
    is_short: bool, ranks: Layout, target: Layout | None, mask: Layout | None
) -> tuple[Callable[..., None], int]:
    if is_short:
        tiling = choose_tiling(ranks[0], SMALLEST_TILE, short.LONGEST)
        return tile_launch(_correlate_rows, tiling, {"ranks": ranks, "target": target, "mask": mask}), 1
    tiling = spread_tiling(ranks[0])
    return tile_launch(_correlate_tiles, tiling, {"ranks": ranks, "mask": mask}), tiling.tiles


@triton.jit
def _sort_wide(values: tl.tensor, kept: tl.tensor) -> tl.tuple:
    """As `sort_descending`, with keys for values: by their low words, and then by their high ones.

    Whole numbers up to two million, such as grades, have no low word.
    """
    bits = (0.0 - values).to(tl.int64, bitcast=True)
    has_low_words = any_lane(kept & (bits.to(tl.int32) != 0))
    keys = tl.where(kept, bits ^ (bits >> 63 & 2**63 - 1), 2**63 - 1)
    order = positions(keys)
    if has_low_words:
        order = stable_sort(keys.to(tl.int32) ^ -(2**31), QUICK_TO_COMPILE=True)[2]  # they have no sign
    order = gather(order, stable_sort(gather((keys >> 32).to(tl.int32), order))[2])
    keys = gather(keys, order)
    return keys, before(keys), order


@triton.jit
def _sums(soft: tl.tensor, hard: tl.tensor) -> tl.tuple:
    soft, hard = soft.to(tl.float64), hard.to(tl.float64)
    terms = soft, soft * soft, soft * hard, hard * hard
    sums: tl.tuple = ()
    for term in tl.static_range(SUMS):
        sums += (tl.sum(terms[term], 1, keep_dims=True),)
    return sums


@triton.jit
def _results(soft: tl.tensor, hard: tl.tensor, count: tl.tensor, sums: tl.tuple) -> tl.tuple:
    total, soft_square, product, hard_square = sums
    mean = total / tl.maximum(count, 1)
    soft_square -= total * mean
    soft_square = tl.where(soft_square != 0, soft_square, tl.maximum(count, 1))
    scale = 1 / tl.sqrt(soft_square * tl.where(hard_square != 0, hard_square, 1))
    return scale * (hard - product / soft_square * (soft - mean)), product * scale, hard_square != 0


@triton.jit
def _correlate_rows(
    ranks_ptr: tl.tensor,
    target_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    correlation_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    ranks_strides: tl.tuple,
    target_strides: tl.tuple,
    mask_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, _, inside = own_rows(row_count, length, ROWS, COLUMNS)
    kept, position = inside, positions(inside)
    if mask_ptr is not None:
        kept &= load_rows(mask_ptr, rows, sizes, mask_strides, inside) != 0
    target = widened(load_rows(target_ptr, rows, sizes, target_strides, inside))
    count, spoiled = count_nonzero(kept), count_nonzero(kept & (target != target)) > 0
    if target.dtype == tl.float64:
        key, previous, order = _sort_wide(tl.where(target == target, target, 0), kept)
    else:
        key, previous, order = sort_descending(tl.where(target == target, target, 0), kept)

    opens, is_kept = (key != previous) | (position >= count), position < count
    start = cummax(tl.where(opens, position, 0))
    end = -suffix_max(-tl.where(opens, position, COLUMNS), tl.minimum(position + 1, COLUMNS - 1))
    end = tl.where(position + 1 < COLUMNS, end, COLUMNS)
    hard = tl.where(is_kept, tl.where(spoiled, math.nan, (count - start - end) * 0.5), 0)
    soft = gather(load_rows(ranks_ptr, rows, sizes, ranks_strides, inside), order)
    soft = tl.where(is_kept, soft - (count + 1) * 0.5, 0)

    slopes, correlation, is_ordered = _results(soft, hard, count, _sums(soft, hard))
    rows = rows[:, None]
    scatter(slopes_ptr, rows * length, tl.where(is_kept, slopes.to(soft.dtype), 0), order, inside)
    tl.store(correlation_ptr + rows, correlation, rows < row_count)
    tl.store(ordered_ptr + rows, is_ordered, rows < row_count)


@triton.jit
def _correlate_tiles(
    ranks_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    counts_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    correlation_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    ranks_strides: tl.tuple,
    mask_strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`slopes` holds the hard ranks. Without `correlation` it stores the tiles' sums, and with it, it reads
    the rows'.
    """
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    ranks = tl.load(ranks_ptr + tile_offsets(rows, columns, sizes, ranks_strides), inside, 0)
    kept, count, real = inside, length, (rows < row_count)[:, None]
    if mask_ptr is not None:
        kept &= tl.load(mask_ptr + tile_offsets(rows, columns, sizes, mask_strides), inside, 0) != 0
        count = tl.load(counts_ptr + rows[:, None], real, 0)
    rows, middle = rows[:, None], (count + 1).to(tl.float64) / 2
    slopes_ptr += rows * length + columns[None, :]
    soft, hard = tl.where(kept, ranks - middle, 0), tl.where(kept, tl.load(slopes_ptr, inside, 0) - middle, 0)
    tiles, tile = tl.cdiv(length, COLUMNS), tl.program_id(0) % tl.cdiv(length, COLUMNS)
    if correlation_ptr is None:
        sums = _sums(soft, hard)
        for term in tl.static_range(SUMS):
            tl.store(sums_ptr + (rows * SUMS + term) * tiles + tile, sums[term], real)
    else:
        sums = ()
        for term in tl.static_range(SUMS):
            sums += (tl.load(sums_ptr + rows * SUMS + term, real, 0),)
        slopes, correlation, is_ordered = _results(soft, hard, count, sums)
        tl.store(slopes_ptr, tl.where(kept, slopes, 0), inside)
        tl.store(correlation_ptr + rows, correlation, real & (tile == 0))
        tl.store(ordered_ptr + rows, is_ordered, real & (tile == 0))
