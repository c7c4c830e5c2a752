"""Turns the operands' layouts into the launch of a softmax kernel."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch

from gradops.kit import at_least_float32
from gradops.kit.gpu import (
    IfLasting,
    Launch,
    Layout,
    arithmetic_type,
    cdiv,
    contiguous,
    index_type,
    is_small,
    next_power_of_two,
    unhinted,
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
    THREADS: int = 0
    """If given, the program's size. Only `Extent.threads` of them take cells, as in a smaller program."""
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
    rows, vector, side_by_side = vector_rows(dtype, dim, contiguous(shape), *inputs)
    row_count, length, sizes, strides = rows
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
    extent = Extent(row_count, length, shape[-2] if causal else 0, span, unhinted(segments), sizes)
    arguments = {**fixed, "extent": extent, "strides": strides, "TILING": tiling, "num_warps": chosen.warps}
    if segments > 1:
        return Pass(_in_two_launches(kernel, programs, arguments), segments)

    own = Launch(kernel, programs, summaries_ptr=None, **arguments)
    if not tile_sizes.can_share(row_count, length, chosen):
        return Pass(own, segments)
    if is_small(row_count, length):
        return Pass(_shared(kernel, arguments), segments)
    # Otherwise hints could give a thread of `own` more neighbours, and so another order of summing.
    runs_along = all(each[-1] == 1 for each in strides if len(each) > len(sizes))
    if not runs_along or vector != math.gcd(tiling.ROW_VECTOR, length):
        return Pass(own, segments)
    kind = kernel, dtype, causal, *fixed.values(), *[each is None for each in inputs]
    return Pass(IfLasting(own, _shared(kernel, arguments), kind), segments)


def _shared(kernel: Any, own: dict[str, Any]) -> Launch:
    """A launch whose kernel serves many lengths, with a row in each program.

    A thread sums the same cells in the same order as with the `own` arguments, and then zeros.
    """
    tiling = dataclasses.replace(own["TILING"], ROWS=1, COLUMNS=tile_sizes.SHARED_TILE)
    warps = own["num_warps"]
    extent = unhinted(own["extent"])._replace(threads=warps * tile_sizes.THREADS_A_WARP)
    if tiling.VECTOR == 1:  # the only tiles that differ in their warps
        warps = tile_sizes.SHARED_WARPS
        tiling = dataclasses.replace(tiling, THREADS=warps * tile_sizes.THREADS_A_WARP)
    changes = {"extent": extent, "strides": unhinted(own["strides"]), "TILING": tiling, "num_warps": warps}
    return Launch(kernel, extent.row_count, summaries_ptr=None, **own | changes)


def _in_two_launches(kernel: Any, programs: int, arguments: dict[str, Any]) -> Callable[..., None]:
    extent, first = arguments["extent"], dataclasses.replace(arguments["TILING"], SUMMARISE=True)
    summarise = Launch(kernel, programs, **arguments | {"TILING": first})
    finish = Launch(kernel, programs, **arguments)

    def run(out: torch.Tensor, *operands: Any) -> None:
        summaries = out.new_empty(3 * extent.row_count * extent.segments, dtype=at_least_float32(out.dtype))
        summarise(out, *operands, summaries)
        finish(out, *operands, summaries)

    return run
