"""Launches a softmax kernel: once, or twice if its rows are split."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.gpu import (
    Launch,
    arithmetic_type,
    blocks_of,
    index_type,
    power_of_two,
    rows_side_by_side,
    vector_rows,
)
from gradops.kit.layout import Layout, contiguous
from gradops.ops.softmax.gpu import shapes


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a kernel is compiled for."""

    ROWS: int
    COLUMNS: int
    ROW_VECTOR: int
    VECTOR: int
    """How many neighbours a thread loads at once, across rows and along a row."""
    ONE_TILE: bool
    SEGMENTS: int
    """The number of segments in a row, rounded up to a power of two."""
    CAUSAL: bool
    FLOAT: Any
    ROW_INDEX: Any
    SUMMARISE: bool = False
    """Split rows take two launches, the first of which only stores each segment's sums."""


class RowLaunch:
    """Runs a kernel over inputs that broadcast to the first. Call it with the kernel's operands."""

    def __init__(
        self,
        kernel: Any,
        dtype: torch.dtype,
        dim: int,
        causal: bool,
        inputs: Sequence[Layout],
        *,
        held: int,
        **fixed: Any,
    ) -> None:
        shape = inputs[0][0]
        vector, sizes, strides = vector_rows(dtype, dim, contiguous(shape), *inputs)
        row_count, length = math.prod(sizes), shape[dim]
        side_by_side = rows_side_by_side(dim, inputs[0])
        chosen = shapes.choose_shape(row_count, length, side_by_side, vector, dtype.itemsize, held)
        span = blocks_of(chosen.segments, blocks_of(chosen.columns, length)) * chosen.columns
        self.segments = blocks_of(span, length)
        self._summaries = (3, row_count, self.segments), at_least_float32(dtype)
        tiling = Tiling(
            ROWS=chosen.rows,
            COLUMNS=chosen.columns,
            ROW_VECTOR=16 // dtype.itemsize,
            VECTOR=min(vector, chosen.columns),
            ONE_TILE=length <= chosen.columns,
            SEGMENTS=power_of_two(self.segments),
            CAUSAL=causal,
            FLOAT=arithmetic_type(dtype),
            ROW_INDEX=index_type(row_count),
        )
        programs = blocks_of(chosen.rows, row_count) * self.segments
        extent = row_count, length, shape[-2] if causal else 0, span, self.segments
        fixed |= {"extent": extent, "sizes": sizes, "strides": strides, "num_warps": chosen.warps}
        self._finish = Launch(kernel, programs, TILING=tiling, **fixed)
        self._summarise = Launch(
            kernel, programs, TILING=dataclasses.replace(tiling, SUMMARISE=True), **fixed
        )

    def __call__(self, out: Tensor, *operands: Any) -> None:
        summaries = None
        if self.segments > 1:
            shape, dtype = self._summaries
            summaries = out.new_empty(shape, dtype=dtype)
            self._summarise(out, *operands, summaries)
        self._finish(out, *operands, summaries)
