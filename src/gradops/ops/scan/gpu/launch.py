"""Turns the operands' layouts into the launch of a sweep."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch, arithmetic_type
from gradops._core.layout import Ints, Layout, cdiv, contiguous
from gradops._core.masks.gpu import ASSERTING
from gradops._core.rows import vector_rows
from gradops._core.variants import is_small, unhinted
from gradops.ops.scan.gpu import tile_sizes
from gradops.ops.scan.gpu.arithmetic import Gates, choose_arithmetic
from gradops.ops.scan.gpu.segments import SUMMARY_SIZE, join
from gradops.ops.scan.gpu.sweep import Extent


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a pass of a sweep is compiled for."""

    ROWS: int
    STEPS: int
    ROW_VECTOR: int
    STEP_VECTOR: int
    """How many neighbours a thread loads at once, across rows and along a row."""
    RUN: int
    """How many successive steps fall to one thread, where threads lie across rows."""
    WINDOW: int
    """How many successive gates the quick pass judges together."""
    ONE_TILE: bool
    DESCENDING: bool
    CUTS: bool
    """Whether episodes can end."""
    FLOAT: Any
    DISTANCES: bool
    CAREFUL: bool
    LOGARITHMS: bool
    """Whether products of gates are `wide`, and in which form."""
    STAGES: int
    SUMMARISE: bool = False


class Sweep(NamedTuple):
    run: Callable[..., None]
    """Takes the kernel's operands."""
    segments: int


def sweep_launch(
    kernel: Any,
    dtype: torch.dtype,
    widest_itemsize: int,
    gates: Gates,
    dim: int,
    inputs: Sequence[Layout],
    *,
    descending: bool,
    cuts: bool,
    asserts: bool = False,
) -> Sweep:
    """For inputs that broadcast to the first."""
    shape = inputs[0][0]
    rows, vector, side_by_side = vector_rows(dtype, dim, contiguous(shape), *inputs)
    row_count, length, sizes, strides = rows
    varying = [each for each in strides if len(each) > len(sizes)]
    if all(each[-1] == 1 for each in varying):  # the vector tells all that these hints could
        length, strides = unhinted((length, strides))
    elif dtype.itemsize == 2 and not is_small(row_count, length):
        length = shape[dim]  # its hint saves instructions, for which only wider types have time to spare
    problem = tile_sizes.Problem(
        row_count=row_count,
        length=length,
        side_by_side=side_by_side,
        row_vector=1 if is_small(row_count, length) else _row_vector(sizes, dtype.itemsize),
        transposes=len({each[-2] < each[-1] for each in varying if each[-2]}) > 1,
        itemsize=dtype.itemsize,
        widest_itemsize=widest_itemsize,
        operands=max(len(varying) - 1, 1),
    )
    chosen = tile_sizes.choose_shape(problem)
    arithmetic = choose_arithmetic(dtype, gates, length, chosen.steps)
    if arithmetic.dtype != at_least_float32(dtype):
        chosen = tile_sizes.widened_shape(chosen)
    elif arithmetic.distances:
        chosen = tile_sizes.shape_with_distances(chosen, length)
    span = cdiv(cdiv(length, chosen.steps), chosen.segments) * chosen.steps
    segments = cdiv(length, span)

    def tiling(shape: tile_sizes.Shape, *, careful: bool) -> Tiling:
        return Tiling(
            ROWS=shape.rows,
            STEPS=shape.steps,
            ROW_VECTOR=problem.row_vector,
            STEP_VECTOR=min(vector, shape.steps) if shape.run == 1 else 1,
            RUN=shape.run,
            WINDOW=min(tile_sizes.WINDOW, shape.steps) if shape.run == 1 else shape.run,
            ONE_TILE=length <= shape.steps,
            DESCENDING=descending,
            CUTS=cuts,
            FLOAT=arithmetic_type(torch.float64 if careful else arithmetic.dtype),
            DISTANCES=arithmetic.distances and not careful,
            CAREFUL=careful,
            LOGARITHMS=careful and dtype == torch.float64,
            STAGES=1 if length <= shape.steps else shape.stages,
        )

    def launch(first: Tiling, **fixed: Any) -> Launch:
        limit = None if first.CAREFUL else arithmetic.gate_limit
        retry = None if limit is None else tiling(tile_sizes.careful_shape(chosen, True), careful=True)
        return Launch(
            kernel,
            cdiv(row_count, chosen.rows) * segments,
            gate_limit=limit,
            extent=Extent(row_count, length, span, unhinted(segments), sizes),
            strides=strides,
            TILING=first,
            RETRY=retry and dataclasses.replace(retry, SUMMARISE=first.SUMMARISE),
            num_warps=chosen.warps,
            **(ASSERTING if asserts else {}),
            **fixed,
        )

    quick = tiling(chosen, careful=False)
    if segments == 1:
        return Sweep(launch(quick, summaries_ptr=None), segments)
    # A segment cannot tell whether a later one will magnify what it rounds away.
    may_grow = gates.memory is None
    first = tiling(tile_sizes.careful_shape(chosen, False), careful=True) if may_grow else quick
    summarise = launch(dataclasses.replace(first, SUMMARISE=True))
    joining = Launch(
        join, row_count, segments=unhinted(segments), WIDTH=tile_sizes.SUMMARIES_A_TILE, num_warps=8
    )
    return Sweep(partial(_run_split, summarise, joining, launch(quick), row_count * segments), segments)


def _run_split(
    summarise: Launch, joining: Launch, finish: Launch, count: int, out: Tensor, *operands: Any
) -> None:
    summaries = out.new_empty((count, SUMMARY_SIZE.value), dtype=torch.float64)
    summarise(out, *operands, summaries)
    joining(summaries)
    finish(out, *operands, summaries)


def _row_vector(sizes: Ints, itemsize: int) -> int:
    if sizes[-1] % 16:  # Triton sees no smaller multiples
        return 1
    # Half types do best with 4, but `block_rows` can only hold them to it in one batch dimension.
    return min(16 // itemsize, 4 if len(sizes) == 1 else 8)
