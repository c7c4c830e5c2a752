"""Launches a walk on the GPU."""

import functools
import math
from collections.abc import Sequence
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.gpu import CAN_FETCH_AHEAD, Launch
from gradops._core.layout import Ints, Layout, cdiv, contiguous, layout_of, plan, resized, split_rows
from gradops._core.variants import are_few, hinted_if, unhinted
from gradops.recurrence import writing
from gradops.recurrence.gpu import segments
from gradops.recurrence.gpu.source import is_parallel, kernel_name, operand_names, source
from gradops.recurrence.walks import Operands, Walk

__all__ = ["run", "source"]

THREADS_A_WARP = 64 if torch.version.hip else 32
LANES = 64
STAGES = 3
MOST_FETCHED_BYTES = 32 * 1024
# With fewer lanes than this, most of a GPU would idle. Segments of time then make up the number.
ENOUGH_THREADS = 1 << 16
FEWEST_SEGMENTS, MOST_SEGMENTS = 8, 512
SHORTEST_SEGMENT = 32
# Without fused products, a step rounds as torch's own operations do, and as it does when it is replayed.
_EXACT = {"enable_fp_fusion": False} | ({} if torch.version.hip else {"enable_reflect_ftz": False})


class _Plan(NamedTuple):
    segments: int
    walk: Launch
    summarise: Launch | None = None
    join: Launch | None = None


def run(walk: Walk, operands: Operands[Tensor], shape: Ints, dim: int) -> Sequence[Tensor]:
    """Fills the other results, and returns the sums, which have a part along `dim` for each segment."""
    tensors = operands.flat()
    launches = _plan(walk, shape, dim, *map(layout_of, tensors))
    sums = [
        tensors[0].new_empty(resized(shape, dim, launches.segments), dtype=each.value.dtype)
        for each in walk.slots.sums
    ]
    tensors, maps = operands._replace(sums=sums).flat(), None
    if launches.summarise and launches.join:
        count, lanes = len(operands.states), math.prod(resized(shape, dim, 1))
        maps = tensors[0].new_empty(count * (count + 1), launches.segments, lanes, dtype=torch.float64)
        launches.summarise(*tensors, maps)
        launches.join(maps)
    launches.walk(*tensors, maps)
    return sums


@functools.cache
def _module(walk: Walk) -> ModuleType:
    return writing.load(source(walk))


@plan
def _plan(walk: Walk, shape: Ints, dim: int, *layouts: Layout) -> _Plan:
    steps, lanes = shape[dim], math.prod(resized(shape, dim, 1))
    chunks = cdiv(steps, walk.chunk)
    span = cdiv(chunks, _segment_count(walk, lanes, steps))
    count = cdiv(chunks, span)
    # Only a forward walk keeps states, and only a backward one has sums, so these come last.
    layouts += (contiguous(tuple(resized(shape, dim, count))),) * len(walk.slots.sums)
    sizes, *strides = split_rows(tuple(resized(shape, dim, 1)), dim, *layouts)
    in_vectors = steps % 16 == 0 and not are_few(lanes * steps)
    in_time = [each in (*walk.slots.sequences, *walk.slots.outputs) for each in walk.slots.flat()]
    fixed: dict[str, Any] = {
        f"{name}_strides": hinted_if(in_vectors, (*each[:-1], None)) if is_walked and each[-1] == 1 else unhinted(each)
        for name, each, is_walked in zip(operand_names(walk), strides, in_time, strict=True)
    }
    fetched = (STAGES - 1) * LANES * walk.chunk * sum(each.value.dtype.itemsize for each in walk.slots.sequences)
    fixed |= _EXACT | {
        "sizes": unhinted(sizes),
        "lanes": unhinted(lanes),
        "steps": hinted_if(in_vectors, steps),
        "segments": unhinted(count),
        "span": unhinted(span),
        "LANES": LANES,
        "STAGES": STAGES if CAN_FETCH_AHEAD and fetched <= MOST_FETCHED_BYTES else 1,
        "num_warps": max(LANES // THREADS_A_WARP, 1),
    }

    def launch(summarises: bool) -> Launch:
        kernel = getattr(_module(walk), kernel_name(walk, summarises))
        return Launch(kernel, count * cdiv(lanes, LANES), **fixed)

    if count == 1:
        return _Plan(1, launch(False))
    join = Launch(
        segments.join,
        cdiv(lanes, MOST_SEGMENTS // count),
        lanes=unhinted(lanes),
        segments=unhinted(count),
        STATES=len(walk.slots.states),
        LARGEST=min(torch.finfo(each.value.dtype).max for each in walk.slots.states),
        CELLS=MOST_SEGMENTS,
        num_warps=8,
    )
    return _Plan(count, launch(False), launch(True), join)


def _segment_count(walk: Walk, lanes: int, steps: int) -> int:
    count = min(ENOUGH_THREADS // lanes, steps // SHORTEST_SEGMENT, MOST_SEGMENTS)
    return count if count >= FEWEST_SEGMENTS and is_parallel(walk) else 1
