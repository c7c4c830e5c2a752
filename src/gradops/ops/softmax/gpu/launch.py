"""Turns the operands' layouts into the launch of one of the family's kernels."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch

from gradops.kit import at_least_float32
from gradops.kit.gpu import (
    MOST_WARPS,
    IfLasting,
    Launch,
    arithmetic_type,
    cdiv,
    index_type,
    is_small,
    next_power_of_two,
    unhinted,
)
from gradops.ops.softmax.gpu import tile_sizes
from gradops.ops.softmax.gpu.rows import Rows
from gradops.ops.softmax.gpu.tiles import Extent

Run = Callable[..., None]
"""Takes the kernel's arguments up to `summaries_ptr`."""


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a kernel is compiled for."""

    FORM: Any
    """The kernel's own constants."""
    SUMS: int
    FLOAT: Any
    INDEX: Any
    OUTER: int
    COLUMNS: int
    INNER: int
    ALONG: int
    ACROSS: int
    """How many neighbours a thread loads at once, along a row and across rows."""
    EDGED: bool
    ONE_TILE: bool
    CAUSAL: bool
    WINDOWED: bool
    LIMITED: bool
    """Whether a row may keep fewer cells than it has."""
    SPLIT: bool = False
    """Whether a program takes one segment of its rows."""
    SEGMENTS: int = 1
    """How many summaries a row has, rounded up to a power of two."""
    STAGE: str = "whole"
    """Or "summarise" and then "finish", where rows are split."""
    EVICT: str = ""
    STORE_EVICT: str = ""
    HINTS: int = 0
    USED: int = 1 << 30
    TURNED: int = 0
    EDGE: int = 1
    THREADS: int = 32

    @property
    def EDGE_COLUMNS(self) -> int:
        return max(2 * self.EDGE, self.THREADS // (self.OUTER * self.INNER))

    STAGES: Any = None
    LANES: int = 0

    @property
    def IS_LAST(self) -> bool:
        return self.STAGE in ("whole", "finish")

    @property
    def DEPTH(self) -> int:
        return self.ALONG if self.ALONG > 2 else 1

    @property
    def AGAIN(self) -> "Tiling":
        return (
            dataclasses.replace(self, EVICT="evict_first", STORE_EVICT="evict_first")
            if self.HINTS & 1
            else self
        )


class Work(NamedTuple):
    """A kernel, and what its tiles depend on."""

    kernel: Any
    form: Any
    sums: int
    """How many it adds up for each row."""
    held: int = 1
    """How many values it keeps for each cell."""
    writes: bool = True
    """Whether it writes cells, or only numbers for each row."""
    can_split: bool = True


def row_launch(work: Work, rows: Rows, dtype: torch.dtype, **fixed: Any) -> Run:
    """`dtype` is that of the first operand."""
    shape = tile_sizes.choose_shape(rows, dtype.itemsize, work)
    span = cdiv(cdiv(max(rows.length, 1), shape.columns), shape.segments) * shape.columns
    segments = cdiv(max(rows.length, 1), span) if shape.segments > 1 else 1
    along, across = (shape.vector, 1) if rows.width == 1 else (1, shape.vector)
    tiling = Tiling(
        FORM=work.form,
        SUMS=work.sums,
        FLOAT=arithmetic_type(dtype),
        INDEX=index_type(2 * rows.reach(shape.columns, shape.inner)),
        OUTER=shape.outer,
        COLUMNS=shape.columns,
        INNER=shape.inner,
        ALONG=along,
        ACROSS=across,
        EDGED=rows.alignment % (shape.edge or along) != 0,
        ONE_TILE=(rows.length // along * along if work.sums else span) <= shape.columns,
        CAUSAL=rows.causal,
        WINDOWED=rows.window is not None,
        LIMITED=rows.is_limited,
        SPLIT=segments > 1,
        HINTS=shape.hints,
        USED=cdiv(rows.length // along * along, step := max(shape.columns // shape.trim, along)) * step
        if work.sums
        else 1 << 30,
        TURNED=shape.strips,
        EDGE=shape.edge or along,
        THREADS=shape.warps * 32,
        STAGES=shape.stages,
        STORE_EVICT="evict_last" if shape.hints & 16 else "evict_first" if shape.hints & 32 else "",
        LANES=max(shape.warps * 32 * across // shape.inner, 1) if shape.lanes and rows.width > 1 else 0,
        EVICT="evict_first" if shape.hints & 8 else "",
    )
    extent = Extent(
        sizes=rows.sizes,
        outer_count=math.prod(rows.sizes),
        length=rows.length,
        width=rows.width,
        blocks_across=cdiv(rows.width, shape.inner),
        span=span,
        segments=segments,
        summaries=segments,
        first_place=rows.first_place,
        window=rows.window or 0,
    )
    strides = _by_name(rows.strides_for(shape.vector))
    arguments = fixed | {"extent": unhinted(extent), "strides": unhinted(strides), "num_warps": shape.warps}
    if shape.registers:
        arguments["maxnreg"] = shape.registers
    if segments > 1 and work.sums:
        return _in_two_launches(work, tiling, arguments, shape)

    own = _launch(work, tiling, arguments, summaries_ptr=None)
    if is_small(rows.count, rows.length) or not tile_sizes.can_share(rows, shape, dtype.itemsize):
        return own
    # A thread sums the same cells in the same order as in its own tile, and then zeros.
    shared = dataclasses.replace(tiling, OUTER=1, COLUMNS=tile_sizes.SHARED_TILE, EDGED=True, USED=1 << 30)
    kind = work, dtype, rows.causal, *[each is None for each in strides]
    return IfLasting(own, _launch(work, shared, arguments, summaries_ptr=None), kind)


def _launch(work: Work, tiling: Tiling, arguments: Mapping[str, Any], **more: Any) -> Launch:
    extent = arguments["extent"]
    programs = _blocks(tiling, extent) * (extent.segments if tiling.SPLIT else 1)
    return Launch(work.kernel, programs, TILING=tiling, **arguments, **more)


def _blocks(tiling: Tiling, extent: Extent) -> int:
    return cdiv(extent.outer_count, tiling.OUTER) * extent.blocks_across


def _in_two_launches(work: Work, tiling: Tiling, arguments: Mapping[str, Any], shape) -> Run:
    extent = arguments["extent"]
    # With fewer summaries than threads, Triton would pass a whole tile of them through shared memory.
    fewest = cdiv(arguments["num_warps"] * 1024 // MOST_WARPS, tiling.OUTER * tiling.INNER)
    last = {"SEGMENTS": next_power_of_two(max(extent.segments, fewest)), "SPLIT": work.writes}
    summarise = _launch(work, dataclasses.replace(tiling, STAGE="summarise"), arguments)
    finish = _launch(work, dataclasses.replace(tiling, STAGE="finish", **last), arguments)
    size = _blocks(tiling, extent) * (extent.segments + 1) * (1 + work.sums) * tiling.OUTER * tiling.INNER
    merge = None
    if shape.last_span and work.writes:
        merge = _launch(
            work,
            dataclasses.replace(tiling, STAGE="merge", SPLIT=False, SEGMENTS=last["SEGMENTS"]),
            {
                **arguments,
                "maxnreg": None,
                "num_warps": min(max(last["SEGMENTS"] * tiling.INNER // 1024, arguments["num_warps"]), 32),
            },
        )
        span = shape.last_span * tiling.COLUMNS
        fine = unhinted(extent._replace(span=span, segments=cdiv(extent.length, span)))
        finish = _launch(
            work,
            dataclasses.replace(tiling, STAGE="finish", SEGMENTS=0, ONE_TILE=shape.last_span == 1),
            {**arguments, "extent": fine},
        )

    def run(first: torch.Tensor, *others: Any) -> None:
        summaries = first.new_empty(size, dtype=at_least_float32(first.dtype))
        summarise(first, *others, summaries)
        if merge:
            merge(first, *others, summaries)
        finish(first, *others, summaries)

    return run


def _by_name(strides: Mapping[str, Any]) -> Any:
    return _named_tuple(*strides)(**strides)


@functools.cache
def _named_tuple(*names: str) -> Any:
    return collections.namedtuple("Operands", names)
