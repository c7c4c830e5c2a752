"""Soft-DTW on the CPU: lays the series out for the Numba kernel, a block of pairs at a time."""

import math

import numpy as np
import torch
from torch import Tensor

from gradops.kit.arguments import unexpanded
from gradops.kit.cpu import Array
from gradops.ops.dtw.cpu.sweeps import sweep_pairs
from gradops.ops.dtw.precision import negligible, temperature
from gradops.ops.dtw.shapes import blocks, matrix_shape, parts, summing_gradients

# Each pair of a block has a few integers that say which series it uses.
PAIRS_A_BLOCK = 1 << 18


def dtw(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    prepare: bool,
    value: Tensor,
    by_x: Tensor | None,
    by_y: Tensor | None,
) -> None:
    results = (None, None) if not prepare else (by_x, None if y is None else by_y)
    _sweep_blocks(x, y, extents, below, above, gamma, manhattan, value, *results)


def dtw_alignment(
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    out: Tensor,
) -> None:
    _sweep_blocks(x, y, extents, below, above, gamma, manhattan, out.new_empty(out.shape[:-2]), out, None)


dtw_gradient = summing_gradients(dtw)


def _sweep_blocks(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    value: Tensor,
    result: Tensor | None,
    by_y: Tensor | None,
) -> None:
    """`result` is the gradient by x if `by_y` is wanted too, and otherwise the alignment."""
    rows, columns = matrix_shape(x, y)
    shared = np.array([rows, columns, below, above])
    options = temperature(gamma, torch.float64), manhattan, negligible(value.dtype)
    for block in blocks(value.shape, PAIRS_A_BLOCK):
        values, xs, ys, own, first, second = parts(block, value, x, y, extents, result, by_y)
        limits = shared if own is None else np.minimum(own.numpy().clip(0), shared)
        limits = np.broadcast_to(limits, (*values.shape, 4)).reshape(-1, 4).copy()
        series = (
            (*_items(xs, values), None, None)
            if ys is None
            else (*_by_feature(xs, values), *_by_feature(ys, values, reverse=True))
        )
        # An output that is not wanted has no items, so that all uses share one compiled kernel.
        outs = [values.new_empty(0, 0, 0)] * 3
        if second is not None:
            outs[1:] = [values.new_zeros(each.mT.shape) for each in (first, second)]
        elif first is not None:
            outs[0] = first.zero_()
        arrays = [each.flatten(0, -3).numpy() for each in outs]
        sweep_pairs(
            *series, limits, *options, values.view(-1).numpy(), *arrays, work=8 * len(limits) * rows * columns
        )
        if second is not None:
            first.copy_(outs[1].mT)
            second.copy_(outs[2].mT.flip(-2))


def _distinct(tensor: Tensor) -> Tensor:
    """Without the batch dimensions that are only expanded."""
    return tensor.detach()[tuple(map(slice, unexpanded(tensor).shape[:-2]))]


def _items(tensor: Tensor, values: Tensor) -> tuple[Array, Array]:
    """The distinct series or matrices, and which of them each pair uses."""
    items = _distinct(tensor).to(values.dtype)
    numbers = np.arange(math.prod(items.shape[:-2])).reshape(items.shape[:-2])
    return items.flatten(0, -3).numpy(), np.broadcast_to(numbers, values.shape).flatten()


def _by_feature(series: Tensor, values: Tensor, reverse: bool = False) -> tuple[Array, Array]:
    features = _distinct(series).mT
    return _items((features.flip(-1) if reverse else features).contiguous(), values)
