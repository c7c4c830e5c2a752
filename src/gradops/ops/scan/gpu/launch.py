"""Turns the operands' layouts into the launch of a sweep."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from gradops.kit.gpu import arithmetic_type, rows_side_by_side, segmented_launch, vector_rows
from gradops.kit.layout import Ints, Layout, blocks_of, contiguous
from gradops.ops.scan.gpu import tile_sizes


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


class Sweep(NamedTuple):
    run: Callable[..., None]
    """Takes the kernel's operands."""
    tiles: int
    """The number of tiles along a row."""


def sweep_launch(
    kernel: Any,
    dtype: torch.dtype,
    widest_itemsize: int,
    dim: int,
    inputs: Sequence[Layout],
    *,
    descending: bool,
    cuts: bool,
) -> Sweep:
    """For inputs that broadcast to the first."""
    shape = inputs[0][0]
    vector, sizes, strides = vector_rows(dtype, dim, contiguous(shape), *inputs)
    row_count, length = math.prod(sizes), shape[dim]
    varying = [each for each in strides if len(each) > len(sizes)]
    problem = tile_sizes.Problem(
        row_count=row_count,
        length=length,
        side_by_side=rows_side_by_side(dim, inputs[0]),
        row_vector=_row_vector(sizes, dtype.itemsize),
        transposes=len({each[-2] < each[-1] for each in varying if each[-2]}) > 1,
        itemsize=dtype.itemsize,
        widest_itemsize=widest_itemsize,
        operands=max(len(varying) - 1, 1),
    )
    chosen = tile_sizes.choose_shape(problem)
    tiles = blocks_of(chosen.steps, length)
    span = blocks_of(chosen.segments, tiles) * chosen.steps
    segments = blocks_of(span, length)
    tiling = Tiling(
        ROWS=chosen.rows,
        STEPS=chosen.steps,
        ROW_VECTOR=problem.row_vector,
        STEP_VECTOR=min(vector, chosen.steps) if chosen.run == 1 else 1,
        RUN=chosen.run,
        ONE_TILE=tiles == 1,
        DESCENDING=descending,
        CUTS=cuts,
        FLOAT=arithmetic_type(dtype),
        STAGES=chosen.stages,
    )
    programs = blocks_of(chosen.rows, row_count) * segments
    fixed = {"extent": (row_count, length, span, segments), "sizes": sizes, "strides": strides}
    run = segmented_launch(kernel, programs, tiling, row_count, segments, num_warps=chosen.warps, **fixed)
    return Sweep(run, tiles)


def _row_vector(sizes: Ints, itemsize: int) -> int:
    if sizes[-1] % 16:  # Triton sees no smaller multiples
        return 1
    # Half types do best with 4, but `block_rows` can only hold them to it in one batch dimension.
    return min(16 // itemsize, 4 if len(sizes) == 1 else 8)
