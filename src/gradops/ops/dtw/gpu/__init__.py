"""Soft-DTW in Triton: a sweep for the value, a sweep back for the alignment, and a kernel for the result."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.layout import layout_of
from gradops.ops.dtw.blocks import blocks, parts
from gradops.ops.dtw.gpu.launch import Wanted, plan_sweep
from gradops.ops.dtw.kernels import kernels_from
from gradops.ops.dtw.precision import negligible, temperature

# Each step of a path can lower a total by about gamma, and a path has up to 2^30 steps.
LARGEST_FLOAT32_GAMMA = 1e29


def _sweep(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    chosen: Tensor | None,
    value: Tensor,
    *results: Any,
    is_block: bool = False,
) -> None:
    """`results` is empty, or holds the alignment, or the gradients by x and by y.

    If pairs are `chosen`, whose series are float64, the programs of the others return at once.
    """
    if gamma > LARGEST_FLOAT32_GAMMA and x.dtype != torch.float64:
        wide = [torch.empty_like(out, dtype=torch.float64) for out in (value, *results)]
        _sweep(x.double(), y if y is None else y.double(), extents, options, gamma, chosen, *wide)
        for out, found in zip((value, *results), wide, strict=True):
            out.copy_(found)
        return
    if y is not None:  # series are small beside their matrix, and a slice would compile another kernel
        x, y = (each.clone() if each.data_ptr() % 16 else each for each in (x, y))
    dtype, extents = at_least_float32(x.dtype), extents if extents is None else extents.contiguous()
    layouts = layout_of(x), layout_of(y), layout_of(extents)
    sweep = plan_sweep(value.shape, *layouts, *options, len(results), dtype)
    most_pairs = sweep.most_pairs if chosen is None else sweep.most_pairs // 2  # in the room of float32's
    if most_pairs < value.numel() and not is_block:
        for block in blocks(value.shape, most_pairs):
            operands, outputs = parts(block, x, y, extents), parts(block, chosen, value, *results)
            _sweep(*operands, options, gamma, *outputs, is_block=True)
        return
    chosen = chosen if chosen is None else chosen.contiguous()
    state = x.new_zeros(sweep.state_size, dtype=torch.int64)
    weights = x.new_empty(sweep.weights_size, dtype=dtype) if results else None
    sweep.forward(value, x, y, extents, chosen, state, weights, *temperature(gamma, dtype))
    if not results:
        return
    if dtype != torch.float64:
        second_state = state[sweep.second_state :]
        sweep.again(value, x, y, extents, None, second_state, weights, *temperature(gamma, torch.float64))
    sweep.backward(value, extents, chosen, state, weights, negligible(dtype))
    if len(results) == Wanted.GRADIENTS:
        sweep.finish(*results, x, y, extents, chosen, state, weights)
    else:
        sweep.finish(*results, extents, state, weights)


dtw, dtw_gradient, dtw_alignment, dtw_divergence, dtw_divergence_gradient = kernels_from(_sweep)
