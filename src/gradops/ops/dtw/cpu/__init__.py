"""Soft-DTW on the CPU: lays the series out for the Numba kernel, a block of pairs at a time."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32, unexpanded
from gradops.kit.cpu import Array, finishing, item_numbers
from gradops.ops.dtw.blocks import blocks, parts, summing_gradients
from gradops.ops.dtw.cpu.sweeps import sweep_pairs
from gradops.ops.dtw.precision import negligible, temperature
from gradops.ops.dtw.shapes import matrix_shape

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
    wide: bool,
    prepare: bool,
    value: Tensor,
    by_x: Tensor | None,
    by_y: Tensor | None,
) -> None:
    results = () if by_x is None or not prepare else (by_x,) if y is None else (by_x, by_y)
    _sweep_blocks(x, y, extents, (below, above), gamma, manhattan, value, *results)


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
    _sweep_blocks(x, y, extents, (below, above), gamma, manhattan, out.new_empty(out.shape[:-2]), out)


dtw_gradient = summing_gradients(dtw)


def _sweep_blocks(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    band: tuple[int, int],
    gamma: float,
    manhattan: bool,
    *outs: Any,
) -> None:
    """`outs` holds the value, then perhaps the alignment, or the gradients by x and by y."""
    # Numba has no half precision, so such costs are copied, a matrix for each thread.
    most = torch.get_num_threads() if x.itemsize == 2 else PAIRS_A_BLOCK
    for block in blocks(outs[0].shape, most):
        xs, ys, own_extents = parts(block, x, y, extents)
        _sweep(xs, ys, own_extents, band, gamma, manhattan, *parts(block, *outs))


def _sweep(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    band: tuple[int, int],
    gamma: float,
    manhattan: bool,
    value: Tensor,
    *results: Tensor,
) -> None:
    dtype, (rows, columns) = at_least_float32(x.dtype), matrix_shape(x, y)
    limits = np.array([rows, columns, *band])
    if extents is not None:
        limits = np.minimum(extents.numpy().clip(0), limits)
    limits = np.broadcast_to(limits, (*value.shape, 4)).reshape(-1, 4).copy()
    inputs = (
        (*_items(x, value), None, None)
        if y is None
        else (*_by_feature(x, value), *_by_feature(y, value, reverse=True))
    )
    # An output that is not wanted has no items, so that all uses share one compiled kernel.
    alignment = by_x = by_y = x.new_empty(0, 0, 0, dtype=dtype)
    if len(results) == 1:
        alignment = results[0].zero_()
    elif results:
        by_x, by_y = (each.new_zeros(each.mT.shape) for each in results)
    totals = np.empty(value.shape)
    outs = totals.reshape(-1), *[each.flatten(0, -3).numpy() for each in (alignment, by_x, by_y)]
    options = temperature(gamma, torch.float64), manhattan, negligible(dtype)
    with finishing(len(limits), f"a soft-DTW of up to {rows} x {columns} cells; pass a band") as finished:
        sweep_pairs(*inputs, limits, *options, *outs, finished, work=8 * len(limits) * rows * columns)
    value.copy_(torch.from_numpy(totals))
    if len(results) == 2:
        results[0].copy_(by_x.mT)
        results[1].copy_(by_y.mT.flip(-2))


def _distinct(tensor: Tensor) -> Tensor:
    """Without the batch dimensions that are only expanded."""
    return tensor.detach()[tuple(map(slice, unexpanded(tensor).shape[:-2]))]


def _items(tensor: Tensor, values: Tensor) -> tuple[Array, Array]:
    """The distinct series or matrices, and which of them each pair uses."""
    items = _distinct(tensor).to(at_least_float32(tensor.dtype))
    return items.flatten(0, -3).numpy(), item_numbers(items.shape[:-2], values.shape)


def _by_feature(series: Tensor, values: Tensor, reverse: bool = False) -> tuple[Array, Array]:
    features = _distinct(series).mT
    return _items((features.flip(-1) if reverse else features).contiguous(), values)
