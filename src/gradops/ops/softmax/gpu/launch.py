"""Turns the operands' layouts into the launch of a softmax kernel."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from gradops.kit import at_least_float32
from gradops.kit.gpu import (
    Launch,
    Layout,
    arithmetic_type,
    cdiv,
    contiguous,
    index_type,
    next_power_of_two,
    rows_side_by_side,
    vector_rows,
)
from gradops.ops.softmax.gpu import tile_sizes
from gradops.ops.softmax.gpu.tiles import Extent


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
    """Split rows take two launches. The first stores up to three numbers for each segment."""


class Pass(NamedTuple):
    run: Callable[..., None]
    """Takes the kernel's operands."""
    segments: int


def row_launch(
    kernel: Any,
    dtype: torch.dtype,
    dim: int,
    causal: bool,
    inputs: Sequence[Layout],
    *,
    held: int,
    **fixed: Any,
) -> Pass:
    """For inputs that broadcast to the first, and a kernel that holds `held` values for each cell."""
    shape = inputs[0][0]
    vector, sizes, strides = vector_rows(dtype, dim, contiguous(shape), *inputs)
    row_count, length = math.prod(sizes), shape[dim]
    side_by_side = rows_side_by_side(dim, inputs[0])
    chosen = tile_sizes.choose_shape(row_count, length, side_by_side, vector, dtype.itemsize, held)
    span = cdiv(cdiv(length, chosen.columns), chosen.segments) * chosen.columns
    segments = cdiv(length, span)
    tiling = Tiling(
        ROWS=chosen.rows,
        COLUMNS=chosen.columns,
        ROW_VECTOR=16 // dtype.itemsize,
        VECTOR=min(vector, chosen.columns),
        ONE_TILE=length <= chosen.columns,
        SEGMENTS=next_power_of_two(segments),
        CAUSAL=causal,
        FLOAT=arithmetic_type(dtype),
        ROW_INDEX=index_type(row_count),
    )
    programs = cdiv(row_count, chosen.rows) * segments
    extent = Extent(row_count, length, shape[-2] if causal else 0, span, segments, sizes)
    fixed |= {"extent": extent, "strides": strides, "num_warps": chosen.warps}
    if segments == 1:
        return Pass(Launch(kernel, programs, summaries_ptr=None, TILING=tiling, **fixed), segments)
    summarise = Launch(kernel, programs, TILING=dataclasses.replace(tiling, SUMMARISE=True), **fixed)
    finish = Launch(kernel, programs, TILING=tiling, **fixed)

    def run_split(out: torch.Tensor, *operands: Any) -> None:
        summaries = out.new_empty(3 * row_count * segments, dtype=at_least_float32(out.dtype))
        summarise(out, *operands, summaries)
        finish(out, *operands, summaries)

    return Pass(run_split, segments)
