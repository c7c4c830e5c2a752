"""The tiles of pairs: x's vectors down their rows, and the partners along their columns."""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

from gradops._core import gpu
from gradops._core.layout import Ints, cdiv
from gradops._core.variants import are_few, unhinted
from gradops.ops.histogram.gpu.nodes import axis_between
from gradops.ops.histogram.pairs import notes
from gradops.ops.histogram.pairs.batches import Batches
from gradops.ops.histogram.pairs.gpu.cosines import cosines_of

DEEP = 64
WARPS = 4
STAGES = 2


class Grid(NamedTuple):
    """All that a plan depends on."""

    batch: Ints
    vectors: int
    partners: int
    width: int
    is_within: bool
    dtype: torch.dtype
    bins: int

    @staticmethod
    def of(given: Batches, bins: int) -> "Grid":
        x, partners = given.x, given.sides[-1].shape[-2]
        return Grid(x.shape[:-2], x.shape[-2], partners, x.shape[-1], given.references is None, x.dtype, bins)

    @property
    def items(self) -> int:
        return math.prod(self.batch)

    @property
    def blocks(self) -> tuple[int, int]:
        """How many tiles there are down and along."""
        return cdiv(self.vectors, notes.VECTORS), cdiv(self.partners, notes.VECTORS)

    def blocks_in(self, intervals: torch.Tensor | None) -> int:
        """How many rows of tiles the intervals are for."""
        return 0 if intervals is None else intervals.shape[-1] // max(self.blocks[1] * notes.VECTORS**2, 1)

    def fixed(self) -> dict[str, Any]:
        """The arguments of a kernel that works out cosines."""
        features = notes.padded(self.vectors, self.width)[1]
        is_deep = features % DEEP == 0 and not are_few(self.vectors * self.partners)
        depth = DEEP if is_deep else notes.FEATURES
        return {
            "extent": (unhinted(self.vectors), unhinted(self.partners), features),
            "WITHIN": self.is_within,
            "TILE": notes.VECTORS,
            "DEPTH": 16 if self.dtype == torch.float64 else depth,
            "num_warps": WARPS,
            "num_stages": STAGES if gpu.CAN_FETCH_AHEAD else 1,
        }


@triton.jit
def slots_of(
    extent: tl.tuple, item: tl.tensor, block: tl.tensor, other_block: tl.tensor, TILE: tl.constexpr
) -> tl.tuple:
    """The numbers of a tile's rows and columns among all the padded vectors."""
    count, partners, _ = extent
    cells = tl.arange(0, TILE)
    return (
        (item * tl.cdiv(count, TILE) + block) * TILE + cells,
        (item * tl.cdiv(partners, TILE) + other_block) * TILE + cells,
    )


@triton.jit
def pairs_of(
    operands: tl.tuple,
    extent: tl.tuple,
    item: tl.tensor,
    block: tl.tensor,
    other_block: tl.tensor,
    TILE: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tuple:
    """A tile's cosines, which of its pairs are negative, which exist, and each one's j - i."""
    units_ptr, labels_ptr, partner_units_ptr, partner_labels_ptr = operands
    count, partners, features = extent
    rows, columns = block * TILE + tl.arange(0, TILE), other_block * TILE + tl.arange(0, TILE)
    row_labels = tl.load(labels_ptr + item * count + rows, rows < count)
    column_labels = tl.load(partner_labels_ptr + item * partners + columns, columns < partners)
    row_slots, column_slots = slots_of(extent, item, block, other_block, TILE)
    return (
        cosines_of(units_ptr, partner_units_ptr, row_slots, column_slots, features, DEPTH),
        (row_labels[:, None] != column_labels[None, :]).to(tl.int32),
        (rows < count)[:, None] & (columns < partners)[None, :],
        columns[None, :] - rows[:, None],
    )


@triton.jit
def axis_of_cosines(bins: tl.tensor) -> tl.tuple:
    return axis_between(tl.full((), -0.5, tl.float64), tl.full((), 0.5, tl.float64), bins)


@triton.jit
def store_intervals(
    tile_ptr: tl.tensor, node: tl.tensor, negative: tl.tensor, kept: tl.tensor, bins: tl.tensor
) -> None:
    """Numbered across both sides, with one more number for what is no pair."""
    TILE: tl.constexpr = node.shape[0]
    cells = tl.arange(0, TILE)
    tl.store(
        tile_ptr + cells[:, None] * TILE + cells[None, :],
        tl.where(kept, negative * (bins - 1) + node, 2 * (bins - 1)),
    )
