"""Launches a sweep: once, or twice if its rows are split."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.gpu import Launch, arithmetic_type, blocks_of, rows_side_by_side, vector_rows
from gradops.kit.layout import Layout, contiguous
from gradops.ops.scan.gpu import shapes


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a sweep is compiled for."""

    ROWS: int
    STEPS: int
    ROW_VECTOR: int
    STEP_VECTOR: int
    """How many neighbours a thread loads at once, across rows and along a row."""
    RUN: int
    """How many successive steps fall to one thread, where threads lie across rows."""
    ONE_TILE: bool
    DESCENDING: bool
    CUTS: bool
    """Whether episodes can end."""
    FLOAT: Any
    STAGES: int
    SUMMARISE: bool = False


class SweepLaunch:
    """Runs a kernel over inputs that broadcast to the first. Call it with the kernel's operands."""

    def __init__(
        self,
        kernel: Any,
        dtype: torch.dtype,
        widest_itemsize: int,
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
        row_vector = 1
        if sizes[-1] % 16 == 0:  # as much as Triton can see; half types do best with 4, where they may choose
            row_vector = min(16 // dtype.itemsize, 4 if len(sizes) == 1 else 8)
        operands = max(sum(len(each) > len(sizes) for each in strides[1:]), 1)
        chosen = shapes.choose_shape(
            shapes.Problem(
                self.row_count, length, side_by_side, row_vector, dtype.itemsize, operands, widest_itemsize
            )
        )
        self.tiles = blocks_of(chosen.steps, length)
        tiles_a_segment = blocks_of(chosen.segments, self.tiles)
        self._segments = blocks_of(tiles_a_segment, self.tiles)
        self._summary_type = at_least_float32(dtype)
        tiling = Tiling(
            ROWS=chosen.rows,
            STEPS=chosen.steps,
            ROW_VECTOR=row_vector,
            STEP_VECTOR=min(vector, chosen.steps) if chosen.run == 1 else 1,
            RUN=chosen.run,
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
