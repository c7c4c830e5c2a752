"""Gather and its adjoint in Numba."""

import math
from typing import Any

import numpy as np
import torch
from llvmlite import ir
from numba import prange, types
from numba.core import cgutils
from numba.extending import intrinsic
from torch import Tensor
from torch.types import Number

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, finishing, helper, inlined, signed
from gradops.kit.layout import Ints, Layout, as_bits, layout_of, merge_dimensions, plan, span_of
from gradops.ops.gather.shapes import Shapes

ELEMENTS_A_TASK = 1 << 14
# How many picks ahead a slice is asked for, since the processor cannot guess it.
LOOK_AHEAD = 16
CACHE_LINE = 64


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    """Reads x through its strides: a large table is never copied to take a few of its rows."""
    span, (p, _, z, s), source, columns = _plan(layout_of(x), index.shape, middle, trailing)
    _take_slices(
        as_bits(x).as_strided((span,), (1,)).numpy(),
        source,
        columns and _offsets(*columns),
        index.long().contiguous().numpy().reshape(p, z),
        0 if fill is None else as_bits(x.new_full((), fill)).item(),
        max(ELEMENTS_A_TASK // s, 1),
        as_bits(out).numpy().reshape(-1, s),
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


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    p, m, z, s = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices).flat()
    # Each destination has one owner, so threads never change the order of its sum.
    teams = min(torch.get_num_threads(), p * m)
    owners = torch.get_num_threads() // teams
    with filling_rows(out) as result, finishing(teams * owners, "the sums of a gradient") as finished:
        torch.from_numpy(result).zero_()
        _sum_slices(
            as_rows(values.reshape(p * m * z, s)).reshape(p * m, z, s),
            as_rows(index.reshape(p, z), dtype=torch.int64),
            teams,
            owners,
            result.reshape(p * m, choices, s),
            finished,
            work=values.numel(),
        )


def _offsets(sizes: Ints, strides: Ints) -> Array:
    """Where each element lies, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (offsets[:, None] + np.arange(size) * stride).reshape(-1)
    return offsets


@intrinsic
def _copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """memcpy between two addresses. Numba's own loop is slower on short slices."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in args[:2])
        cgutils.raw_memcpy(builder, target, source, args[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate


@intrinsic
def _prefetch(typing: Any, address: Any) -> Any:
    """A hint, which is harmless at any address."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        for_reading, keep_close, data = map(cgutils.int32_t, (0, 3, 1))
        builder.call(hint, [builder.inttoptr(args[0], cgutils.voidptr_t), for_reading, keep_close, data])

    return types.void(types.intp), generate


@Kernel
def _take_slices(
    x: Array, source: Any, columns: Array | None, index: Array, fill: int, step: int, out: Array
) -> None:
    for task in prange(math.ceil(len(out) / step)):
        first = signed(task) * step
        _take_rows(x, source, columns, index, fill, first, out[first : first + step])


@inlined
def _take_rows(
    x: Array, source: Any, columns: Array | None, index: Array, fill: int, first: int, out: Array
) -> None:
    """Fills the output's slices from number `first` on, a group at a time."""
    choices, choice_stride, middles, sizes, strides = source
    z = index.shape[1]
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
        _prefetch(coming)
        if s * x.itemsize > CACHE_LINE:
            _prefetch(coming + CACHE_LINE)
        start = index[pick] * stride
        if not 0 <= index[pick] < choices:
            out[pick] = fill
        elif columns is not None:
            for column in range(s):
                out[pick, column] = x[start + columns[column]]
        elif s == 1:
            out[pick, 0] = x[start]
        else:
            _copy_bytes(target + pick * s * x.itemsize, source + start * x.itemsize, s * x.itemsize)


@Kernel
def _sum_slices(values: Array, index: Array, teams: int, owners: int, out: Array, finished: Array) -> None:
    """Each team takes some of the groups, and each of its owners some of their destinations."""
    groups, choices, _ = out.shape
    for task in prange(teams * owners):
        team, owner = divmod(signed(task), owners)
        latest, before, total = (
            np.full(choices // owners + 1, -1),
            np.empty(index.shape[1], np.int64),
            np.empty(out.shape[2]),
        )
        for group in range(team * groups // teams, (team + 1) * groups // teams):
            _sum(
                values[group],
                index[group // (groups // len(index))],
                owner,
                owners,
                latest,
                before,
                total,
                out[group],
            )
        finished[task] = True


@helper
def _sum(
    values: Array,
    index: Array,
    owner: int,
    owners: int,
    latest: Array,
    before: Array,
    total: Array,
    out: Array,
) -> None:
    """Chains each destination's picks, to sum them in float64. It leaves `latest` as it found it."""
    for pick, choice in enumerate(index):
        if 0 <= choice < len(out) and choice % owners == owner:
            before[pick], latest[choice // owners] = latest[choice // owners], pick
    for choice in index:
        if 0 <= choice < len(out) and choice % owners == owner and latest[choice // owners] >= 0:
            total[:] = 0
            pick, latest[choice // owners] = latest[choice // owners], -1
            while pick >= 0:
                for column in range(len(total)):
                    total[column] += values[pick, column]
                pick = before[pick]
            for column in range(len(total)):
                out[choice, column] = total[column]
