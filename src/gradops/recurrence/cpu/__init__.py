"""Runs a walk on the CPU."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, readable
from gradops._core.cpu import thread_count
from gradops._core.layout import Ints, Layout, cdiv, layout_of, plan, resized, span_of, split_rows
from gradops.recurrence import writing
from gradops.recurrence.cpu.source import source
from gradops.recurrence.cpu.tiles import WIDTH
from gradops.recurrence.walks import Operands, Walk

__all__ = ["run", "source"]

VECTOR = 16


class _Blocks(NamedTuple):
    tasks: int
    width: int
    sizes: Array
    strides: Array
    spans: list[int]
    """Of each operand's memory."""


def run(walk: Walk, operands: Operands[Tensor], shape: Ints, dim: int) -> Sequence[Tensor]:
    """Fills the other results, and returns the sums, which have size 1 along `dim`."""
    like, lanes = operands.flat()[0], resized(shape, dim, 1)
    sums = [like.new_empty(lanes, dtype=each.value.dtype) for each in walk.slots.sums]
    outputs = [
        each if each.dtype == value.dtype else each.new_empty(shape, dtype=value.dtype)
        for each, (_, value, _) in zip(operands.outputs, walk.slots.outputs, strict=True)
    ]
    given = zip(operands._replace(outputs=outputs, sums=sums).flat(), walk.slots.flat(), strict=True)
    tensors: list[Any] = [readable(each, slot.value.dtype) for each, slot in given]
    work = math.prod(shape)
    blocks = _plan(shape, dim, thread_count(work), *map(layout_of, tensors))
    arrays = [
        each.as_strided([span], [1]).numpy(force=True)
        for each, span in zip(tensors, blocks.spans, strict=True)
    ]
    _kernel(walk)(
        blocks.strides, blocks.sizes, blocks.width, shape[dim], *arrays, tasks=blocks.tasks, work=work
    )
    for out, computed in zip(operands.outputs, outputs, strict=True):
        if out is not computed:
            out.copy_(computed)
    return sums


@functools.cache
def _kernel(walk: Walk) -> Any:
    return getattr(writing.load(source(walk)), writing.identifier(walk.name))


@plan
def _plan(shape: Ints, dim: int, threads: int, *layouts: Layout) -> _Blocks:
    """Blocks lie along the innermost size that fills a vector, and narrow until each thread has one."""
    sizes, *strides = split_rows(tuple(resized(shape, dim, 1)), dim, *layouts)
    *_, along = order = sorted(range(len(sizes)), key=lambda each: min(sizes[each], VECTOR))
    width = min(VECTOR * cdiv(math.prod(sizes), VECTOR * threads), WIDTH)
    count = math.prod(sizes) // sizes[along] * cdiv(sizes[along], width)
    ordered = np.array(sizes)[order], np.array(strides)[:, [*order, -1]].copy()
    return _Blocks(count, width, *ordered, [*map(span_of, layouts)])
