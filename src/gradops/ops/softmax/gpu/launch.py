"""Turns the operands' rows into the launches of one of the family's kernels."""

import collections
import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import torch

from gradops.kit import at_least_float32
from gradops.kit.gpu import (
    IfLasting,
    Launch,
    arithmetic_type,
    at_most_registers,
    cdiv,
    index_type,
    is_small,
    next_power_of_two,
    unhinted,
)
from gradops.ops.softmax.gpu import tile_sizes
from gradops.ops.softmax.gpu.rows import Rows
from gradops.ops.softmax.gpu.tile_sizes import Shape, Work
from gradops.ops.softmax.gpu.tiles import Extent
from gradops.ops.softmax.gpu.tiling import Tiling

Run = Callable[..., None]
"""Takes the kernel's arguments up to `summaries_ptr`."""

# A tile's unused columns are dropped in steps of this part of it, which bounds the kernels to compile.
_TRIMMED_PARTS = 8


def row_launch(work: Work, rows: Rows, dtype: torch.dtype, **fixed: Any) -> Run:
    """`dtype` is that of the first operand."""
    shape = tile_sizes.choose_shape(rows, dtype.itemsize, work)
    extent = _extent_of(rows, shape)
    tiling = _tiling_of(work, rows, shape, extent, dtype)
    strides = _by_name(rows.strides_for(shape.vector))
    fixed |= {"strides": unhinted(strides), "num_warps": shape.warps}
    fixed |= at_most_registers(shape.registers) if shape.registers else {}

    def launch(tiling: Tiling, extent: Extent, **more: Any) -> Launch:
        programs = _blocks(tiling, extent) * (extent.segments if tiling.SPLIT else 1)
        return Launch(work.kernel, programs, extent=unhinted(extent), TILING=tiling, **fixed, **more)

    if tiling.SPLIT and work.sums:
        return _in_stages(launch, tiling, extent, work.writes)
    own = launch(tiling, extent, summaries_ptr=None)
    shared = _shared(tiling, rows, shape)
    if shared == tiling:
        return own
    kind = work, dtype, rows.causal, *[each is None for each in strides]
    return IfLasting(own, launch(shared, extent, summaries_ptr=None), kind)


def _extent_of(rows: Rows, shape: Shape) -> Extent:
    tiles = cdiv(max(rows.length, 1), shape.columns)
    tiles_a_segment = cdiv(tiles, shape.segments)
    return Extent(
        sizes=rows.sizes,
        outer_count=math.prod(rows.sizes),
        length=rows.length,
        width=rows.width,
        blocks_across=cdiv(rows.width, shape.inner),
        span=tiles_a_segment * shape.columns,
        segments=cdiv(tiles, tiles_a_segment),
        summaries=cdiv(tiles, tiles_a_segment),
        first_place=rows.first_place,
        window=rows.window or 0,
    )


def _tiling_of(work: Work, rows: Rows, shape: Shape, extent: Extent, dtype: torch.dtype) -> Tiling:
    along, across = (shape.vector, 1) if rows.width == 1 else (1, shape.vector)
    body, step = rows.length // along * along, max(shape.columns // _TRIMMED_PARTS, along)
    is_trimmed = body < shape.columns and not is_small(rows.row_count, rows.length)
    return Tiling(
        FORM=work.form,
        SUMS=work.sums,
        FLOAT=arithmetic_type(dtype),
        INDEX=index_type(2 * rows.reach(shape.columns, shape.inner)),
        THREADS=shape.warps * tile_sizes.THREADS_A_WARP,
        OUTER=shape.outer,
        COLUMNS=shape.columns,
        INNER=shape.inner,
        USED=cdiv(body, step) * step if is_trimmed else shape.columns,
        ALONG=along,
        ACROSS=across,
        EDGE=edge if rows.alignment % (edge := shape.edge or along) else 1,
        TURNED=shape.turned,
        ONE_TILE=(body if work.sums or extent.segments == 1 else extent.span) <= shape.columns,
        CAUSAL=rows.causal,
        WINDOWED=rows.window is not None,
        LIMITED=rows.is_limited,
        SPLIT=extent.segments > 1,
    )


def _shared(own: Tiling, rows: Rows, shape: Shape) -> Tiling:
    """For many lengths. A thread sums the same cells in the same order as in its own tile, and then zeros."""
    if tile_sizes.can_widen(rows, shape):
        own = replace(own, OUTER=1, COLUMNS=tile_sizes.SHORT_TILE, EDGE=own.ALONG)
    return replace(own, USED=own.COLUMNS)


def _blocks(tiling: Tiling, extent: Extent) -> int:
    return cdiv(extent.outer_count, tiling.OUTER) * extent.blocks_across


def _in_stages(launch: Callable[..., Launch], tiling: Tiling, extent: Extent, writes: bool) -> Run:
    # Triton gives a load of fewer cells than threads a layout in which each may hold them all.
    segments = next_power_of_two(max(extent.segments, tiling.THREADS_A_ROW))
    stages = [
        launch(replace(tiling, STAGE="summarise", IS_LAST=False), extent),
        launch(replace(tiling, STAGE="merge", IS_LAST=not writes, SPLIT=False, SEGMENTS=segments), extent),
    ]
    if writes:  # with a program for each tile
        tiles = extent._replace(span=tiling.COLUMNS, segments=cdiv(extent.length, tiling.COLUMNS))
        stages.append(launch(replace(tiling, STAGE="write", ONE_TILE=True), tiles))
    size = _blocks(tiling, extent) * (extent.segments + 1) * (1 + tiling.SUMS) * tiling.OUTER * tiling.INNER

    def run(first: torch.Tensor, *others: Any) -> None:
        summaries = first.new_empty(size, dtype=at_least_float32(first.dtype))
        for stage in stages:
            stage(first, *others, summaries)

    return run


def _by_name(strides: Mapping[str, Any]) -> Any:
    return _named_tuple(*strides)(**strides)


@functools.cache
def _named_tuple(*names: str) -> Any:
    return collections.namedtuple("Operands", names)
