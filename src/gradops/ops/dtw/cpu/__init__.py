"""Soft-DTW on the CPU: lays the series out for the Numba kernel, a block of pairs at a time."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, unexpanded
from gradops._core.arrays import Array, item_numbers
from gradops.ops.dtw.blocks import blocks, parts
from gradops.ops.dtw.cpu.sweeps import sweep_pair
from gradops.ops.dtw.kernels import kernels_from
from gradops.ops.dtw.precision import OUTLYING, SWAMPING, negligible, temperature
from gradops.ops.dtw.shapes import matrix_shape

# Each pair of a block has a few integers that say which series it uses.
PAIRS_A_BLOCK = 1 << 18
# Chosen pairs are copied out, about this many entries at a time.
ENTRIES_A_COPY = 1 << 20
SAMPLED_COSTS = 32


def _sweep_blocks(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    chosen: Tensor | None,
    *outs: Any,
) -> None:
    """`outs` holds the value, then perhaps the alignment, or the gradients by x and by y.

    If pairs are `chosen`, only those are swept, in float64.
    """
    batch, threads = outs[0].shape, torch.get_num_threads()
    if chosen is None:
        # Numba has no half precision, so such costs are copied, a matrix for each thread.
        for block in blocks(batch, threads if x.itemsize == 2 else PAIRS_A_BLOCK):
            xs, ys, own_extents = parts(block, x, y, extents)
            _sweep(xs, ys, own_extents, options, gamma, *parts(block, *outs))
        return
    entries = 1 + sum(math.prod(each.shape[-2:]) for each in (x, y, *outs[1:]) if each is not None)
    for places in chosen.nonzero().split(max(ENTRIES_A_COPY // entries, threads)) if chosen.any() else ():
        pairs = places.unbind(-1)
        xs, ys, own_extents = (_picked(each, batch, pairs) for each in (x, y, extents))
        found = [out.new_empty(len(places), *out.shape[len(batch) :], dtype=torch.float64) for out in outs]
        _sweep(xs.double(), ys if ys is None else ys.double(), own_extents, options, gamma, *found)
        for out, each in zip(outs, found, strict=True):
            out[pairs] = each.to(out.dtype)


def _picked(tensor: Tensor | None, batch: torch.Size, pairs: tuple[Tensor, ...]) -> Any:
    """What these pairs use of a tensor, which may broadcast."""
    return None if tensor is None else tensor.expand(*batch, *tensor.shape[len(batch) :])[pairs]


dtw, dtw_gradient, dtw_alignment, dtw_divergence, dtw_divergence_gradient = kernels_from(_sweep_blocks)


def _sweep(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    value: Tensor,
    *results: Tensor,
) -> None:
    dtype, (rows, columns) = at_least_float32(x.dtype), matrix_shape(x, y)
    below, above, manhattan = options
    limits = np.array([rows, columns, below, above])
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
    constants = (
        temperature(gamma, torch.float64),
        manhattan,
        negligible(dtype),
        dtype == torch.float64 or None,
    )
    pairs = len(limits)
    try:
        sweep_pair(*inputs, limits, *constants, *outs, tasks=pairs, work=8 * pairs * rows * columns)
    except MemoryError:
        purpose = f"a soft-DTW of up to {rows} x {columns} cells"
        raise MemoryError(f"found no room for {purpose}; pass a band") from None
    value.copy_(torch.from_numpy(totals))
    if len(results) == 2:
        results[0].copy_(by_x.mT)
        results[1].copy_(by_y.mT.flip(-2))
    if results and dtype != torch.float64:
        swamped = _are_swamped(totals.reshape(-1), inputs, limits, gamma, manhattan)
        if swamped.any():
            chosen = torch.from_numpy(swamped).view(value.shape)
            _sweep_blocks(x, y, extents, options, gamma, chosen, torch.empty_like(value), *results)


@np.errstate(all="ignore")
def _are_swamped(
    values: Array, inputs: tuple[Any, ...], limits: Array, gamma: float, manhattan: bool
) -> Array:
    """For each pair, whether the size of its value shows a huge cost on the path."""
    (xs, x_of_pair, ys, y_of_pair), sizes = inputs, np.abs(values)
    if ys is None:  # a huge negative cost can hide a positive one from the value
        sizes = np.maximum(sizes, -np.fmin.reduce(xs, (1, 2))[x_of_pair])
    for_each_frame = sizes / (limits[:, 0] + limits[:, 1])
    swamped = (for_each_frame > OUTLYING * gamma) & (sizes < math.inf)
    if not swamped.any():
        return swamped
    pairs = np.flatnonzero(swamped)[:, None]
    i, j = (np.arange(SAMPLED_COSTS) * limits[pairs, side] // SAMPLED_COSTS for side in (0, 1))
    if ys is None:
        costs = xs[x_of_pair[pairs], i, j]
    else:
        gaps = xs[x_of_pair[pairs], :, i] - ys[y_of_pair[pairs], :, -1 - j]
        costs = (np.abs(gaps) if manhattan else gaps * gaps).sum(-1)
    scales = np.maximum(np.abs(costs.astype(float)), gamma)
    is_outlying = (scales * OUTLYING < for_each_frame[pairs]).mean(-1) >= 0.5
    is_swamping = ((scales > 0) & (scales * SWAMPING < sizes[pairs])).any(-1)
    swamped[pairs[:, 0]] = is_swamping | (is_outlying & (ys is not None))
    return swamped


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
