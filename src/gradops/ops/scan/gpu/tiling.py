"""Chooses the tiles of a sweep, and whether to split its rows."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.gpu import Launch, arithmetic_type, blocks_of, power_of_two, rows_side_by_side, vector_rows
from gradops.kit.layout import Layout, contiguous

SMALLEST_TILE = 1024
LARGEST_TILE = 8192
CELLS_A_WARP = 1024
# The memory system is busy once all programs together have about this many cells on their way.
CELLS_IN_FLIGHT = 1 << 21
# With fewer programs than this, reading long rows twice in segments beats leaving multiprocessors idle.
FEWEST_PROGRAMS = 64
SHORTEST_SPLIT = 8 * LARGEST_TILE
SEGMENT_PROGRAMS = 4096
SEGMENT_TILE = 2048


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a sweep is compiled for."""

    ROWS: int
    STEPS: int
    ROW_VECTOR: int
    STEP_VECTOR: int
    """How many neighbours a thread loads at once, across rows and along a row."""
    ONE_TILE: bool
    DESCENDING: bool
    CUTS: bool
    """Whether episodes can end."""
    FLOAT: Any
    SUMMARISE: bool = False
    STAGES: int = 1


class Shape(NamedTuple):
    rows: int
    steps: int
    warps: int
    segments: int
    row_vector: int = 1
    stages: int = 1


def choose_shape(row_count: int, length: int, side_by_side: int, itemsize: int, operands: int) -> Shape:
    """`side_by_side` rows are neighbours in memory: 1 unless time is an outer dimension."""
    across = min(power_of_two(side_by_side), 128 // itemsize, SMALLEST_TILE // 2)
    programs = blocks_of(across, row_count)
    segments = 1
    tile = min(max(power_of_two(CELLS_IN_FLIGHT // programs), SMALLEST_TILE), LARGEST_TILE)
    if programs < FEWEST_PROGRAMS and across * length >= SHORTEST_SPLIT:
        segments, tile = SEGMENT_PROGRAMS // programs, SEGMENT_TILE
    steps = min(power_of_two(length), max(tile // across, 1))
    rows = max(across, SMALLEST_TILE // steps)
    return Shape(rows, steps, max(rows * steps // CELLS_A_WARP, 1), segments, 16 // itemsize)


class SweepLaunch:
    """Runs a kernel over inputs that broadcast to the first. Call it with the kernel's operands."""

    def __init__(
        self,
        kernel: Any,
        dtype: torch.dtype,
        dim: int,
        inputs: Sequence[Layout],
        *,
        descending: bool,
        cuts: bool,
    ) -> None:
        shape = inputs[0][0]
        vector, sizes, strides = vector_rows(dtype, dim, contiguous(shape), *inputs)
        self.row_count, length = math.prod(sizes), shape[dim]
        side_by_side = rows_side_by_side(dim, inputs[0])
        operands = sum(each is not None and each[0] == shape for each in inputs)
        chosen = choose_shape(self.row_count, length, side_by_side, dtype.itemsize, operands)
        self.tiles = blocks_of(chosen.steps, length)
        tiles_a_segment = blocks_of(chosen.segments, self.tiles)
        self._segments = blocks_of(tiles_a_segment, self.tiles)
        self._summary_type = at_least_float32(dtype)
        tiling = Tiling(
            ROWS=chosen.rows,
            STEPS=chosen.steps,
            ROW_VECTOR=chosen.row_vector,
            STEP_VECTOR=min(vector, chosen.steps),
            ONE_TILE=self.tiles == 1,
            DESCENDING=descending,
            CUTS=cuts,
            FLOAT=arithmetic_type(dtype),
            STAGES=chosen.stages,
        )
        programs = blocks_of(chosen.rows, self.row_count) * self._segments
        fixed = {
            "extent": (self.row_count, length, tiles_a_segment * chosen.steps, self._segments),
            "sizes": sizes,
            "strides": strides,
            "num_warps": chosen.warps,
        }
        self._finish = Launch(kernel, programs, TILING=tiling, **fixed)
        self._summarise = Launch(
            kernel, programs, TILING=dataclasses.replace(tiling, SUMMARISE=True), **fixed
        )

    def __call__(self, out: Tensor, *operands: Any) -> None:
        summaries = None
        if self._segments > 1:
            summaries = out.new_empty((self.row_count, self._segments, 3), dtype=self._summary_type)
            self._summarise(out, *operands, summaries)
        self._finish(out, *operands, summaries)
