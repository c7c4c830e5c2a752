"""Gather and its adjoint in Numba."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.types import Number

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, helper, inlined
from gradops.kit.layout import Ints, as_bits, merge_dimensions
from gradops.ops.gather.shapes import Shapes

ELEMENTS_A_TASK = 1 << 13


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    """Reads x through its strides: a large table is never copied to take a few of its rows."""
    shapes = Shapes.of_source(x.shape, index.shape, middle, trailing)
    p, m, z, s = shapes.flat()
    strides, axis = x.stride(), x.ndim - trailing - 1
    span = 1 + sum((size - 1) * stride for size, stride in zip(x.shape, strides, strict=True))
    is_dense = s == 1 or merge_dimensions(shapes.trailing, strides[axis + 1 :])[1] == (1,)
    _take_slices(
        as_bits(x.detach()).as_strided((span if shapes.choices else 0,), (1,)).numpy(),
        _offsets(x.shape[:axis], strides[:axis]).reshape(p, m),
        shapes.choices,
        strides[axis],
        None if is_dense else _offsets(shapes.trailing, strides[axis + 1 :]),
        as_rows(index.reshape(p, z), dtype=torch.int64),
        0 if fill is None else as_bits(x.new_full((), fill)).item(),
        max(ELEMENTS_A_TASK // s, 1),
        as_bits(out).numpy().reshape(-1, s),
        work=out.numel(),
    )


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    p, m, z, s = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices).flat()
    # Each destination has one owner, so threads never change the order of its sum.
    teams = min(torch.get_num_threads(), p * m)
    with filling_rows(out) as result:
        torch.from_numpy(result).zero_()
        _sum_slices(
            as_rows(values.reshape(p * m * z, s)).reshape(p * m, z, s),
            as_rows(index.reshape(p, z), dtype=torch.int64),
            teams,
            torch.get_num_threads() // teams,
            result.reshape(p * m, choices, s),
            work=values.numel(),
        )


def _offsets(sizes: Ints, strides: Ints) -> Array:
    """Where each element lies, in row-major order."""
    offsets = np.zeros(1, np.int64)
    for size, stride in zip(sizes, strides, strict=True):
        offsets = (offsets[:, None] + np.arange(size) * stride).reshape(-1)
    return offsets


@Kernel
def _take_slices(
    x: Array,
    starts: Array,
    choices: int,
    stride: int,
    columns: Array | None,
    index: Array,
    fill: int,
    step: int,
    out: Array,
) -> None:
    for task in prange(math.ceil(len(out) / step)):
        first = np.int64(task) * step
        _take(x, starts, choices, stride, columns, index, fill, first, out[first : first + step])


@inlined
def _take(
    x: Array,
    starts: Array,
    choices: int,
    stride: int,
    columns: Array | None,
    index: Array,
    fill: int,
    first: int,
    out: Array,
) -> None:
    """Fills the output's slices from number `first` on."""
    m, z, s = starts.shape[1], index.shape[1], out.shape[1]
    item, inner, pick = first // z // m, first // z % m, first % z
    for row in range(len(out)):
        choice = index[item, pick]
        start = np.uint64(starts[item, inner] + choice * stride)  # unsigned, which spares a test for wrapping
        if not 0 <= choice < choices:
            out[row] = fill
        elif s == 1:
            out[row, 0] = x[start]
        else:
            for column in range(s):
                out[row, column] = x[start + np.uint64(column if columns is None else columns[column])]
        pick += 1
        if pick == z:
            item, inner, pick = (item, inner + 1, 0) if inner + 1 < m else (item + 1, 0, 0)


@Kernel
def _sum_slices(values: Array, index: Array, teams: int, owners: int, out: Array) -> None:
    """Each team takes some of the groups, and each of its owners some of their destinations."""
    groups, choices, _ = out.shape
    for task in prange(teams * owners):
        team, owner = divmod(np.int64(task), owners)
        latest, before, total = (
            np.full(choices, -1),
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
            before[pick], latest[choice] = latest[choice], pick
    for choice in index:
        if 0 <= choice < len(out) and latest[choice] >= 0:
            total[:] = 0
            pick, latest[choice] = latest[choice], -1
            while pick >= 0:
                for column in range(len(total)):
                    total[column] += values[pick, column]
                pick = before[pick]
            for column in range(len(total)):
                out[choice, column] = total[column]
