"""Launches a walk on the GPU."""

import contextlib
import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.gpu import INTERPRETED, Launch
from gradops._core.layout import Ints, Layout, cdiv, contiguous, layout_of, plan, resized, split_rows
from gradops._core.variants import unhinted
from gradops.recurrence import writing
from gradops.recurrence.gpu import segments, tile_sizes
from gradops.recurrence.gpu.source import kernel_name, operand_names, source
from gradops.recurrence.walks import Operands, Walk

__all__ = ["run", "source"]

# Without fused products, a step rounds as torch's own operations do, and as it does when it is replayed.
_EXACT = {"enable_fp_fusion": False} | ({} if torch.version.hip else {"enable_reflect_ftz": False})


class _Plan(NamedTuple):
    segments: int
    walk: Launch
    summarise: Launch | None = None
    join: Launch | None = None


def run(walk: Walk, operands: Operands[Tensor], shape: Ints, dim: int) -> Sequence[Tensor]:
    """Fills the other results, and returns the sums, which have a part along `dim` for each segment."""
    like, *_ = tensors = operands.flat()
    launches = _plan(walk, shape, dim, *map(layout_of, tensors))
    parts = resized(shape, dim, launches.segments)
    sums = [like.new_empty(parts, dtype=each.value.dtype) for each in walk.slots.sums]
    tensors, maps = operands._replace(sums=sums).flat(), None
    with _with_libdevice():
        if launches.summarise and launches.join:
            count = len(operands.states)
            maps = like.new_empty(count * (count + 1) * math.prod(parts), dtype=torch.float64)
            launches.summarise(*tensors, maps)
            launches.join(maps)
        launches.walk(*tensors, maps)
    return sums


def _with_libdevice() -> contextlib.AbstractContextManager[None]:
    """Under TRITON_INTERPRET, Triton's own interpreter lacks it."""
    if not INTERPRETED:
        return contextlib.nullcontext()
    from gradops._core.private.triton_interpreter import interpreting

    return interpreting()


@functools.cache
def _module(walk: Walk) -> ModuleType:
    return writing.load(source(walk))


@plan
def _plan(walk: Walk, shape: Ints, dim: int, *layouts: Layout) -> _Plan:
    steps, lane_shape = shape[dim], tuple(resized(shape, dim, 1))
    lanes, slots = math.prod(lane_shape), walk.slots
    walked = (*slots.sequences, *slots.outputs)
    along_time = {
        slot: layout
        for slot, layout in zip(slots._replace(sums=()).flat(), layouts, strict=True)
        if slot in walked and layout[1][dim] == 1
    }
    row_strides = [each for own in split_rows(lane_shape, dim, *along_time.values())[1:] for each in own[:-1]]
    tiling = tile_sizes.choose(walk, lanes, steps, math.gcd(steps, *row_strides) if along_time else 1)
    # A walk with sums keeps no states, so the sums come last.
    layouts += (contiguous(tuple(resized(shape, dim, tiling.segments))),) * len(slots.sums)
    sizes, *strides = split_rows(lane_shape, dim, *layouts)
    integers: dict[str, Any] = {
        f"{name}_strides": (*each[:-1], None) if slot in along_time else each
        for name, slot, each in zip(operand_names(walk), slots.flat(), strides, strict=True)
    }
    integers |= {
        "sizes": sizes,
        "lanes": lanes,
        "steps": steps,
        "segments": tiling.segments,
        "span": tiling.span,
    }
    fixed = {name: unhinted(each) for name, each in integers.items()} | tiling.constants | _EXACT

    def launch(summarises: bool) -> Launch:
        kernel = getattr(_module(walk), kernel_name(walk, summarises))
        return Launch(kernel, tiling.segments * cdiv(lanes, fixed["LANES"]), **fixed)

    if tiling.segments == 1 or not slots.states:
        return _Plan(tiling.segments, launch(False))
    return _Plan(tiling.segments, launch(False), launch(True), _join(walk, lanes, tiling.segments))


def _join(walk: Walk, lanes: int, count: int) -> Launch:
    return Launch(
        segments.join,
        cdiv(lanes, tile_sizes.MOST_SEGMENTS // count),
        lanes=unhinted(lanes),
        segments=unhinted(count),
        STATES=len(walk.slots.states),
        LARGEST=min(torch.finfo(each.value.dtype).max for each in walk.slots.states),
        CELLS=tile_sizes.MOST_SEGMENTS,
        num_warps=8,
    )
