"""Turns the operands' layouts into the launch of a softmax kernel."""

import dataclasses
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
    unhinted,
    vector_rows,
)
from gradops.ops.softmax.gpu import tile_sizes
from gradops.ops.softmax.gpu.tiles import Extent


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a kernel's body is compiled for."""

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


@dataclasses.dataclass(frozen=True)
class Tilings:
    """A kernel has a body for each. Triton takes no plain tuple of such constants."""

    each: tuple[Tiling, ...]

    def __len__(self) -> int:
        return len(self.each)

    def __getitem__(self, which: int) -> Tiling:
        return self.each[which]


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
    row_count, length, sizes, strides, vector, side_by_side = vector_rows(
        dtype, dim, contiguous(shape), *inputs
    )
    chosen = tile_sizes.choose_shape(row_count, length, side_by_side, vector, dtype.itemsize, held)
    span = cdiv(cdiv(length, chosen.columns), chosen.segments) * chosen.columns
    segments = cdiv(length, span)
    queries = shape[-2] if causal else 0
    fixed["extent"] = Extent(row_count, length, unhinted(queries), span, unhinted(segments), sizes)

    def tiling(shape: tile_sizes.Shape, summarise: bool) -> Tiling:
        return Tiling(
            ROWS=shape.rows,
            COLUMNS=shape.columns,
            ROW_VECTOR=16 // dtype.itemsize,
            VECTOR=min(vector, shape.columns),
            ONE_TILE=length <= chosen.columns,
            SEGMENTS=next_power_of_two(segments),
            CAUSAL=causal,
            FLOAT=arithmetic_type(dtype),
            ROW_INDEX=index_type(row_count),
            SUMMARISE=summarise,
        )

    def launch(shapes: Sequence[tile_sizes.Shape], summarise: bool = False, **operands: None) -> Launch:
        tilings = Tilings(tuple(tiling(each, summarise) for each in shapes))
        programs = cdiv(row_count, chosen.rows) * segments
        return Launch(
            kernel, programs, strides=strides, TILINGS=tilings, num_warps=chosen.warps, **fixed, **operands
        )

    if segments == 1:
        fellows = tile_sizes.compiled_together(chosen, side_by_side, vector, dtype.itemsize, held)
        return Pass(launch(fellows, summaries_ptr=None), segments)
    summarise, finish = launch([chosen], summarise=True), launch([chosen])

    def run_split(out: torch.Tensor, *operands: Any) -> None:
        summaries = out.new_empty(3 * row_count * segments, dtype=at_least_float32(out.dtype))
        summarise(out, *operands, summaries)
        finish(out, *operands, summaries)

    return Pass(run_split, segments)
