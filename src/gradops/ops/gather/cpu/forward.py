"""Copies the picked slices."""

import math
from typing import Any

import numpy as np
from torch import Tensor
from torch.types import Number

from gradops._core.arrays import Array
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.layout import Ints, Layout, as_bits, cdiv, layout_of, merge_dimensions, plan, span_of
from gradops.ops.gather.cpu.memory import LOOK_AHEAD, copy_bytes, prefetch_slice
from gradops.ops.gather.shapes import Shapes

ELEMENTS_A_TASK = 1 << 14


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    """Reads x through its strides: a large table is never copied to take a few of its rows."""
    span, (p, _, z, s), source, columns = _plan(layout_of(x), index.shape, middle, trailing)
    slices, step = as_bits(out).numpy().reshape(-1, s), max(ELEMENTS_A_TASK // s, 1)
    _take_slices(
        as_bits(x).as_strided((span,), (1,)).numpy(),
        source,
        columns and _offsets(*columns),
        index.long().contiguous().numpy().reshape(p, z),
        0 if fill is None else as_bits(x.new_full((), fill)).item(),
        step,
        slices,
        tasks=cdiv(len(slices), step),
        work=out.numel(),
    )


@plan
def _plan(
    x: Layout, index: Ints, middle: int, trailing: int
) -> tuple[int, Ints, Any, tuple[Ints, ...] | None]:
    """The memory that x spans, the flat sizes, where slices start, and their layout unless it is dense."""
    (sizes, strides), axis = x, len(x[0]) - trailing - 1
    shapes = Shapes.of_source(sizes, index, middle, trailing)
    groups = map(np.array, merge_dimensions(sizes[:axis], strides[:axis]))
    source = shapes.choices, strides[axis], math.prod(shapes.middle), *groups
    columns = merge_dimensions(shapes.trailing, strides[axis + 1 :])
    return span_of(x), shapes.flat(), source, None if columns[0] == (1,) or columns[1] == (1,) else columns


def _offsets(sizes: Ints, strides: Ints) -> Array:
    """Where each element lies, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (offsets[:, None] + np.arange(size) * stride).reshape(-1)
    return offsets


@TaskKernel
def _take_slices(
    task: int, x: Array, source: Any, columns: Array | None, index: Array, fill: int, step: int, out: Array
) -> None:
    """Fills `step` of the output's slices, a group at a time."""
    choices, choice_stride, middles, sizes, strides = source
    first, z = task * step, index.shape[1]
    out = out[first : first + step]
    for group in range(first // z, (first + len(out) - 1) // z + 1):
        start, rest = 0, group
        for dim in range(len(sizes) - 1, -1, -1):
            start, rest = start + rest % sizes[dim] * strides[dim], rest // sizes[dim]
        row, pick = max(group * z - first, 0), max(first - group * z, 0)
        _take(x[start:], choices, choice_stride, columns, index[group // middles, pick:], fill, out[row:])


@inlined
def _take(
    x: Array, choices: int, stride: int, columns: Array | None, index: Array, fill: int, out: Array
) -> None:
    source, target, s = np.intp(x.ctypes.data), np.intp(out.ctypes.data), out.shape[1]
    for pick in range(min(len(index), len(out))):
        coming = source + index[min(pick + LOOK_AHEAD, len(index) - 1)] * stride * x.itemsize
        prefetch_slice(coming, s * x.itemsize)
        start = index[pick] * stride
        if not 0 <= index[pick] < choices:
            out[pick] = fill
        elif columns is not None:
            for column in range(s):
                out[pick, column] = x[start + columns[column]]
        elif s == 1:
            out[pick, 0] = x[start]
        else:
            copy_bytes(target + pick * s * x.itemsize, source + start * x.itemsize, s * x.itemsize)
