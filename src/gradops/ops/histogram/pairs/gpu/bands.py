"""Noting each pair's interval, for one band of rows at a time, so that memory stays linear."""

from collections.abc import Iterator
from itertools import pairwise

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch
from gradops._core.layout import plan
from gradops.ops.histogram.gpu.nodes import place
from gradops.ops.histogram.pairs import notes
from gradops.ops.histogram.pairs.gpu.tiles import Grid, axis_of_cosines, pairs_of, store_intervals

# A band's intervals take so many bytes, or as many as the vectors do.
BAND_BYTES = 1 << 24


def intervals_of_bands(grid: Grid, operands: tuple[Tensor, ...], kept: Tensor | None) -> Iterator[Tensor]:
    """Each overwrites the last. The first band is the one that the forward pass has `kept`, if any."""
    launches, room = _plan_bands(grid, grid.blocks_in(kept))
    if kept is not None and grid.blocks_in(kept):
        yield kept.contiguous()
    scratch = operands[0].new_empty(room, dtype=notes.interval_type(grid.bins, grid.dtype))
    for classify in launches:
        classify(scratch, *operands)
        yield scratch


def bands_of(grid: Grid, kept_blocks: int) -> list[tuple[int, int]]:
    """The block at which each starts, and the one after its last."""
    (blocks, other_blocks), itemsize = grid.blocks, notes.interval_type(grid.bins, grid.dtype).itemsize
    room = max(BAND_BYTES, 4 * grid.items * (grid.vectors + grid.partners) * grid.width)
    step = max(room // (grid.items * other_blocks * notes.VECTORS**2 * itemsize), 1)
    return [*pairwise([0] * (kept_blocks > 0) + [*range(kept_blocks, blocks, step), blocks])]


@plan
def _plan_bands(grid: Grid, kept_blocks: int) -> tuple[list[Launch], int]:
    """The launches for the bands that were not kept, and the room that they need."""
    launches = [
        Launch(
            _classify,
            grid.items * (end - start) * grid.blocks[1],
            first_block=start,
            blocks=end - start,
            bins=grid.bins,
            **grid.fixed(),
        )
        for start, end in bands_of(grid, kept_blocks)
        if start >= kept_blocks
    ]
    return launches, max([each.programs for each in launches], default=0) * notes.VECTORS**2


@triton.jit(do_not_specialize=["first_block", "blocks"])
def _classify(
    intervals_ptr: tl.tensor,
    units_ptr: tl.tensor,
    labels_ptr: tl.tensor,
    partner_units_ptr: tl.tensor,
    partner_labels_ptr: tl.tensor,
    extent: tl.tuple,
    first_block: tl.int32,
    blocks: tl.int32,
    bins: tl.int32,
    WITHIN: tl.constexpr,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """A program takes one tile, whose intervals lie together."""
    operands = units_ptr, labels_ptr, partner_units_ptr, partner_labels_ptr
    other_blocks = tl.cdiv(extent[1], TILE)
    task, other_block = tl.program_id(0) // other_blocks, tl.program_id(0) % other_blocks
    item, block = (task // blocks).to(tl.int64), first_block + task % blocks
    x, negative, kept, distance = pairs_of(operands, extent, item, block, other_block, TILE, DEPTH)
    if WITHIN:
        kept &= distance != 0
    node, _left, _right = place(x, axis_of_cosines(bins), tl.float32)
    store_intervals(intervals_ptr + tl.program_id(0).to(tl.int64) * TILE**2, node, negative, kept, bins)
