"""Gather and its adjoint in Numba, on arrays of shape (p, m, z or choices, s)."""

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.types import Number

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, helper
from gradops.kit.layout import as_bits
from gradops.ops.gather.shapes import Shapes

PICKS_A_TASK = 256


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None, out: Tensor) -> None:
    shapes = Shapes.of_source(x.shape, index.shape, middle, trailing)
    p, m, z, s = shapes.flat()
    _take_slices(
        as_bits(x.detach()).reshape(p, m, shapes.choices, s).numpy(),
        as_rows(index.reshape(p, z), dtype=torch.int64),
        as_bits(x.new_full((1,), fill or 0)).numpy()[0],
        as_bits(out).view(p, m, z, s).numpy(),
        work=out.numel(),
    )


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int, out: Tensor
) -> None:
    p, m, z, s = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices).flat()
    # Threads own ranges of destinations, so that each sum keeps the index's order.
    owners = -(-torch.get_num_threads() // (p * m))
    with filling_rows(out) as result:
        _sum_slices(
            as_rows(values.reshape(p * m * z, s)).reshape(p, m, z, s),
            as_rows(index.reshape(p, z), dtype=torch.int64),
            owners,
            result.reshape(p, m, choices, s),
            work=values.numel() + out.numel(),
        )


@Kernel
def _take_slices(x: Array, index: Array, fill: int, out: Array) -> None:
    p, m, z, _ = out.shape
    parts = -(-z // PICKS_A_TASK)
    for task in prange(p * m * parts):
        group, part = divmod(np.int64(task), parts)
        item, inner = divmod(group, m)
        start, stop = part * PICKS_A_TASK, (part + 1) * PICKS_A_TASK
        _take(x[item, inner], index[item, start:stop], fill, out[item, inner, start:stop])


@helper
def _take(x: Array, index: Array, fill: int, out: Array) -> None:
    for pick, choice in enumerate(index):
        if 0 <= choice < len(x):
            for column in range(out.shape[1]):
                out[pick, column] = x[choice, column]
        else:
            out[pick] = fill


@Kernel
def _sum_slices(values: Array, index: Array, owners: int, out: Array) -> None:
    p, m, choices, _ = out.shape
    share = -(-choices // owners)
    for task in prange(p * m * owners):
        group, owner = divmod(np.int64(task), owners)
        item, inner = divmod(group, m)
        start = owner * share
        _sum(values[item, inner], index[item], start, out[item, inner, start : start + share])


@helper
def _sum(values: Array, index: Array, start: int, out: Array) -> None:
    """Fills the destinations from `start` on. Each chains its picks, to be summed in float64."""
    latest = np.full(len(out), -1)
    before = np.empty(len(index), np.int64)
    for pick, choice in enumerate(index):
        if start <= choice < start + len(out):
            before[pick], latest[choice - start] = latest[choice - start], pick
    total = np.empty(out.shape[1])
    for destination, last in enumerate(latest):
        total[:] = 0
        pick = last
        while pick >= 0:
            for column in range(len(total)):
                total[column] += values[pick, column]
            pick = before[pick]
        for column in range(len(total)):
            out[destination, column] = total[column]
