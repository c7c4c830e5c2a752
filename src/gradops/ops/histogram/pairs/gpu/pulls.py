"""Each vector's sum of its partners times their pairs' slopes, a band of rows at a time.

Given the band's intervals, they are plain matrix products of float16 pieces, which look up their slopes.
"""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core import gpu
from gradops._core.gpu import Launch
from gradops._core.layout import cdiv, next_power_of_two, plan
from gradops._core.variants import unhinted
from gradops.ops.histogram.gpu.nodes import entries_at
from gradops.ops.histogram.pairs import notes
from gradops.ops.histogram.pairs.gpu.bands import bands_of
from gradops.ops.histogram.pairs.gpu.cosines import SCALE, lengths_of
from gradops.ops.histogram.pairs.gpu.tiles import Grid

ENOUGH_PROGRAMS = 256
FEATURE_TILE = 128
# For float64, and for cards with only 64 KiB of shared memory.
NARROW_FEATURE_TILE = tl.constexpr(32)
WARPS = 4
STAGES = 2
# The steepest slope is scaled to this, which leaves room in float16 for a partner's length.
STEEPEST = tl.constexpr(2.0**14)


class _Band(NamedTuple):
    rows: slice
    on_rows: Launch
    row_sums: tuple[int, ...]
    """The shape of the partial sums, with the splits first."""
    on_columns: Launch


class Pull:
    """The sums of the first so many sides. `partners` has each side's units, and inverse lengths or None."""

    def __init__(
        self, grid: Grid, kept: Tensor | None, slopes: Tensor, partners: list[Any], width: int, sides: int
    ) -> None:
        self._bands, column_sums = _plan_products(grid, grid.blocks_in(kept), width)
        self._slopes, self._partners = slopes.contiguous(), partners
        self._on_rows = slopes.new_empty(*grid.batch, grid.vectors, width) if len(self._bands) > 1 else None
        self._on_columns = slopes.new_empty(column_sums) if sides == 2 else None

    def add(self, band: int, intervals: Tensor) -> None:
        rows, on_rows, row_sums, on_columns = self._bands[band]
        on_rows(partial := self._slopes.new_empty(row_sums), intervals, self._slopes, *self._partners[-1])
        if self._on_rows is None:
            self._on_rows = _summed(partial)
        else:
            torch.sum(partial, 0, out=self._on_rows[..., rows, :])
        if self._on_columns is not None:
            on_columns(self._on_columns, intervals, self._slopes, *self._partners[0])

    def results(self) -> list[Tensor]:
        assert self._on_rows is not None
        return [self._on_rows] if self._on_columns is None else [self._on_rows, _summed(self._on_columns)]


def _summed(partial: Tensor) -> Tensor:
    return partial.sum(0) if len(partial) > 1 else partial[0]


@plan
def _plan_products(grid: Grid, kept_blocks: int, width: int) -> tuple[list[_Band], tuple[int, ...]]:
    """Those of each band, and the shape of the columns' partial sums."""
    (blocks, other_blocks), tile, extents = grid.blocks, notes.VECTORS, bands_of(grid, kept_blocks)
    features = notes.padded(0, width)[1]
    feature_tile = min(
        NARROW_FEATURE_TILE.value if grid.dtype == torch.float64 else FEATURE_TILE,
        next_power_of_two(features),
    )
    feature_blocks = cdiv(features, feature_tile)

    def splits_for(own: int, others: int) -> int:
        return min(others, cdiv(ENOUGH_PROGRAMS, grid.items * own * feature_blocks))

    def product(count: int, others: tuple[int, int, int], splits: int, adds: bool, across: bool) -> Launch:
        return Launch(
            _pull,
            splits * grid.items * cdiv(count, tile) * feature_blocks,
            own=unhinted((grid.items, count, splits)),
            others=unhinted(others),
            adds=int(adds),
            width=width,
            features=features,
            intervals=2 * (grid.bins - 1),
            ACROSS=across,
            TILE=tile,
            MOST_FEATURES=feature_tile,
            num_warps=WARPS,
            num_stages=STAGES if gpu.CAN_FETCH_AHEAD else 1,
        )

    bands, column_splits = [], splits_for(other_blocks, max(end - start for start, end in extents))
    for start, end in extents:
        count, splits = min(end * tile, grid.vectors) - start * tile, splits_for(end - start, other_blocks)
        on_rows = product(count, (0, other_blocks, other_blocks), splits, False, False)
        on_columns = product(grid.partners, (start, end - start, blocks), column_splits, start > 0, True)
        bands.append(
            _Band(slice(start * tile, end * tile), on_rows, (splits, *grid.batch, count, width), on_columns)
        )
    return bands, (column_splits, *grid.batch, grid.partners, width)


@triton.jit(do_not_specialize=["adds"])
def _pull(
    sums_ptr: tl.tensor,
    intervals_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    units_ptr: tl.tensor,
    inverse_lengths_ptr: tl.tensor,
    own: tl.tuple,
    others: tl.tuple,
    adds: tl.int32,
    width: tl.int32,
    features: tl.int32,
    intervals: tl.int32,
    ACROSS: tl.constexpr,
    TILE: tl.constexpr,
    MOST_FEATURES: tl.constexpr,
) -> None:
    """A program sums some features of one block's vectors, over every so many of the other side's blocks.

    Its own are the band's rows, or `ACROSS` its columns.
    """
    FLOAT: tl.constexpr = sums_ptr.dtype.element_ty
    # A plan serves every card.
    FEATURES: tl.constexpr = (
        MOST_FEATURES if tl.target_info.cuda_capability_geq(8) else min(MOST_FEATURES, NARROW_FEATURE_TILE)
    )
    items, count, splits = own
    first_other, other_blocks, all_other_blocks = others
    blocks, feature_blocks = tl.cdiv(count, TILE), tl.cdiv(features, MOST_FEATURES)
    task = tl.program_id(0) // feature_blocks
    first_feature = tl.program_id(0) % feature_blocks * MOST_FEATURES
    block, item, split = task % blocks, (task // blocks % items).to(tl.int64), task // blocks // items
    cells = tl.arange(0, TILE)
    rows = block * TILE + cells[:, None]
    sums_ptr += ((split * items + item) * count + rows) * width
    intervals_ptr += item * blocks * other_blocks * TILE**2
    slopes_ptr += item * intervals
    steepest = _steepest(slopes_ptr, intervals)
    in_tile = cells[None, :] * TILE + cells[:, None] if ACROSS else cells[:, None] * TILE + cells[None, :]

    for start in range(first_feature, first_feature + MOST_FEATURES, FEATURES):
        columns = start + tl.arange(0, FEATURES)[None, :]
        total = tl.zeros((TILE, FEATURES), FLOAT)
        for other in range(split, other_blocks, splits):
            number = other * blocks + block if ACROSS else block * other_blocks + other
            interval = tl.load(intervals_ptr + tl.cast(number, tl.int64) * TILE**2 + in_tile).to(tl.int32)
            slope = entries_at(slopes_ptr, tl.minimum(interval, intervals - 1))
            slope *= tl.where(interval < intervals, STEEPEST / steepest, 0)
            first_slot = (item * all_other_blocks + first_other + other) * TILE
            if inverse_lengths_ptr is not None:
                slope *= lengths_of(inverse_lengths_ptr + first_slot + cells).to(FLOAT)[None, :]
            total += _product(slope, units_ptr, first_slot, columns, features)
        inside = (rows < count) & (columns < width)
        total = total * (1 / STEEPEST) * steepest + tl.load(sums_ptr + columns, inside & (adds != 0), 0)
        tl.store(sums_ptr + columns, total, inside)


@triton.jit
def _steepest(slopes_ptr: tl.tensor, intervals: tl.tensor) -> tl.tensor:
    """But not so small that scaling it would overflow."""
    steepest = tl.full((256,), 2.0**-100, slopes_ptr.dtype.element_ty)
    for start in range(0, intervals, 256):
        numbers = start + tl.arange(0, 256)
        steepest = tl.maximum(steepest, tl.abs(tl.load(slopes_ptr + numbers, numbers < intervals, 0)))
    return tl.max(steepest)


@triton.jit
def _product(
    slope: tl.tensor, units_ptr: tl.tensor, first_slot: tl.tensor, columns: tl.tensor, features: tl.tensor
) -> tl.tensor:
    """From nothing for each tile, since tensor cores round their running sums towards 0."""
    rows = tl.arange(0, slope.shape[1])[:, None]
    if slope.dtype == tl.float64:
        units = tl.load(
            units_ptr + first_slot * features + (rows * features + columns), columns < features, 0
        )
        product = tl.dot(slope, units, input_precision="ieee", out_dtype=tl.float64)
    else:
        whole_ptr = units_ptr + first_slot * 3 * features + (rows * 3 * features + columns)
        whole = tl.load(whole_ptr, columns < features, 0)
        rest = tl.load(whole_ptr + features, columns < features, 0)
        high = slope.to(tl.float16)
        low = (slope - high.to(tl.float32)).to(tl.float16)
        product = tl.dot(high, whole, tl.dot(low, whole, tl.dot(high, rest))) * (1 / SCALE)
    return product
