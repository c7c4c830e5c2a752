"""Sums over all pairs. A program owns a block of rows, and every so many of the tiles along it."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.layout import cdiv, plan
from gradops.ops.histogram.gpu import counters
from gradops.ops.histogram.gpu.counters import (
    Counting,
    add_terms,
    as_share,
    clear,
    drain,
    open_counters,
    spoil,
    store_totals,
)
from gradops.ops.histogram.gpu.nodes import place
from gradops.ops.histogram.pairs import notes
from gradops.ops.histogram.pairs.gpu.cosines import Directions, cosines_of, lengths_of
from gradops.ops.histogram.pairs.gpu.tiles import Grid, axis_of_cosines, pairs_of, slots_of, store_intervals

# Within a batch the programs have unequal work, which more of them even out.
ENOUGH_PROGRAMS, ENOUGH_WITHIN = 256, 1024


def histograms(grid: Grid, operands: tuple[Tensor, ...], intervals: Tensor | None) -> Tensor:
    """It also fills the `intervals`, for as many rows as they have room."""
    return _sums(grid, grid.blocks_in(intervals), 0, *operands, intervals, None, None, None, None)


def flows(grid: Grid, operands: tuple[Tensor, ...], left: Directions, right: Directions) -> Tensor:
    return 2 * _sums(grid, 0, left.units.shape[-1], *operands, None, *left, *right)[..., :-1]


def _sums(grid: Grid, kept_blocks: int, factor_features: int, *operands: Any) -> Tensor:
    sums = operands[0].new_empty((*grid.batch, 2, grid.bins), dtype=torch.float64)
    if not (grid.vectors and grid.partners):
        return sums.zero_()
    _plan(grid, kept_blocks, factor_features)(sums, *operands)
    return sums


@plan
def _plan(grid: Grid, kept_blocks: int, factor_features: int) -> Counting:
    (blocks, other_blocks), pairs_a_tile = grid.blocks, notes.VECTORS**2
    splits = min(
        other_blocks, cdiv(ENOUGH_WITHIN if grid.is_within else ENOUGH_PROGRAMS, grid.items * blocks)
    )
    bits = (
        counters.PRECISE
        if grid.dtype == torch.float64
        else counters.FINE
        if factor_features
        else counters.ROUGH
    )
    fixed = grid.fixed()
    return Counting(
        _sum_pairs,
        grid.items * blocks * splits,
        counters.choose(grid.bins, bits, 2, pairs_a_tile, pairs_a_tile),
        histograms=2 * grid.items,
        parts=blocks * splits,
        values_a_part=cdiv(other_blocks, splits) * pairs_a_tile,
        cells=grid.bins,
        splits=splits,
        kept_blocks=kept_blocks,
        factor_features=factor_features,
        FACTOR_DEPTH=min(fixed["DEPTH"], notes.FEATURES),
        **fixed,
    )


@triton.jit(do_not_specialize=["splits", "kept_blocks"])
def _sum_pairs(
    planes_ptr: tl.tensor,
    units_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    partner_units_ptr: tl.tensor,
    partner_labels_ptr: tl.tensor,
    intervals_ptr: tl.tensor,
    left_ptr: tl.tensor,
    left_inverse_lengths_ptr: tl.tensor,
    right_ptr: tl.tensor,
    right_inverse_lengths_ptr: tl.tensor,
    sheet: tl.tuple,
    extent: tl.tuple,
    splits: tl.int32,
    kept_blocks: tl.int32,
    factor_features: tl.int32,
    WITHIN: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
    FACTOR_DEPTH: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """Counts the cosines. With factors, it adds half of each pair's product at its left node instead."""
    operands = units_ptr, labels_ptr, partner_units_ptr, partner_labels_ptr
    blocks, other_blocks, bins = tl.cdiv(extent[0], TILE), tl.cdiv(extent[1], TILE), sheet[2]
    task, split = tl.program_id(0) // splits, tl.program_id(0) % splits
    item, block = (task // blocks).to(tl.int64), task % blocks
    first = block + split if WITHIN else split
    # This is how a matrix product deals its result to a warp.
    lane = tl.arange(0, TILE)[:, None] * 4 + (tl.arange(0, TILE)[None, :] >> 1 & 3)
    axis, tiles = axis_of_cosines(bins), tl.cdiv(other_blocks - first, splits)

    words, totals = open_counters(planes_ptr, sheet, block * splits + split, 2 * item, COUNTERS)
    TILES_A_DRAIN: tl.constexpr = COUNTERS.CAPACITY // TILE**2
    for done in range(0, tiles, TILES_A_DRAIN):
        clear(words, COUNTERS)
        for tile in range(done, tl.minimum(done + TILES_A_DRAIN, tiles)):
            other_block = first + tile * splits
            x, negative, kept, distance = pairs_of(operands, extent, item, block, other_block, TILE, DEPTH)
            if WITHIN:
                kept &= distance > 0
            node, left, right = place(x, axis, as_share(x, COUNTERS).dtype)
            if left_ptr is not None:
                rows, columns = slots_of(extent, item, block, other_block, TILE)
                x = cosines_of(left_ptr, right_ptr, rows, columns, factor_features, FACTOR_DEPTH)
                x *= lengths_of(left_inverse_lengths_ptr + rows)[:, None] * 0.5
                x *= lengths_of(right_inverse_lengths_ptr + columns)[None, :]
                add_terms(words, (negative, lane, kept), ((node, as_share(x, COUNTERS)),), COUNTERS)
            else:
                add_terms(words, (negative, lane, kept), ((node, left), (node + 1, right)), COUNTERS)
            spoil(words, negative, kept & (x != x), COUNTERS)
            if intervals_ptr is not None:  # noqa: SIM102 (the outer test is the compiler's)
                if block < kept_blocks:
                    number = (item * kept_blocks + block) * other_blocks + other_block
                    store_intervals(intervals_ptr + number * TILE**2, node, negative, kept, bins)
        totals = drain(words, totals, COUNTERS)
    store_totals(planes_ptr, sheet, block * splits + split, 2 * item, words, totals, COUNTERS)
