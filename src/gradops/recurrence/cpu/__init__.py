"""Runs a walk on the CPU."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.arrays import Array, filling, readable
from gradops._core.cpu import thread_count
from gradops._core.layout import Ints, Layout, cdiv, layout_of, plan, resized, span_of, split_rows
from gradops.recurrence import writing
from gradops.recurrence.cpu.source import source
from gradops.recurrence.cpu.tiles import WIDTH
from gradops.recurrence.walks import Operands, Walk

__all__ = ["run", "source"]

VECTOR = 16


def run(walk: Walk, operands: Operands[Tensor], shape: Ints, dim: int) -> Sequence[Tensor]:
    """Fills the other results, and returns the sums, which have size 1 along `dim`."""
    like = operands.flat()[0]
    sums = [like.new_empty(resized(shape, dim, 1), dtype=each.value.dtype) for each in walk.slots.sums]
    with contextlib.ExitStack() as stack:
        outputs = [
            stack.enter_context(filling(each, slot.value.dtype))
            for each, slot in zip(operands.outputs, walk.slots.outputs, strict=True)
        ]
        given = zip(operands._replace(outputs=outputs, sums=sums).flat(), walk.slots.flat(), strict=True)
        tensors: list[Any] = [readable(each, slot.value.dtype) for each, slot in given]
        sizes, strides = _plan(shape, dim, *map(layout_of, tensors))
        work, blocks = math.prod(shape), int(sizes[:-1].prod())
        width = min(VECTOR * cdiv(blocks * int(sizes[-1]), VECTOR * thread_count(work)), WIDTH)
        tasks = blocks * cdiv(int(sizes[-1]), width)
        _kernel(walk)(strides, sizes, width, shape[dim], *map(_memory, tensors), tasks=tasks, work=work)
    return sums


@functools.cache
def _kernel(walk: Walk) -> Any:
    return getattr(writing.load(source(walk)), writing.identifier(walk.name))


@plan
def _plan(shape: Ints, dim: int, *layouts: Layout) -> tuple[Array, Array]:
    """The lanes' sizes and each operand's strides. The innermost size that fills a vector comes last."""
    sizes, *strides = split_rows(tuple(resized(shape, dim, 1)), dim, *layouts)
    order = sorted(range(len(sizes)), key=lambda each: min(sizes[each], VECTOR))
    return np.array(sizes)[order], np.array(strides)[:, [*order, -1]].copy()


def _memory(tensor: Tensor) -> Array:
    return tensor.detach().as_strided([span_of(layout_of(tensor))], [1]).numpy()
