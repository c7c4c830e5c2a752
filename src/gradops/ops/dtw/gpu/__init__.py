"""Soft-DTW in Triton: a sweep for the value, a sweep back for the alignment, and a kernel for the result."""

from typing import Any

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.layout import layout_of
from gradops.ops.dtw.blocks import blocks, parts, summing_gradients
from gradops.ops.dtw.gpu.launch import Wanted, plan_sweep
from gradops.ops.dtw.precision import negligible, temperature

# Each step of a path can lower a total by about gamma, and a path has up to 2^30 steps.
LARGEST_FLOAT32_GAMMA = 1e29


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
    results = () if by_x is None or not by_x.numel() else (by_x,) if y is None else (by_x, by_y)
    _sweep(x, y, extents, (below, above, manhattan), gamma, value, *results)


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
    _sweep(x, y, extents, (below, above, manhattan), gamma, out.new_empty(out.shape[:-2]), out)


dtw_gradient = summing_gradients(dtw)


def _sweep(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    options: tuple[int, int, bool],
    gamma: float,
    value: Tensor,
    *results: Any,
    is_block: bool = False,
) -> None:
    """`results` is empty, or holds the alignment, or the gradients by x and by y."""
    if gamma > LARGEST_FLOAT32_GAMMA and x.dtype != torch.float64:
        wide = [torch.empty_like(out, dtype=torch.float64) for out in (value, *results)]
        _sweep(x.double(), y if y is None else y.double(), extents, options, gamma, *wide)
        for out, found in zip((value, *results), wide, strict=True):
            out.copy_(found)
        return
    dtype, extents = at_least_float32(x.dtype), extents if extents is None else extents.contiguous()
    layouts = layout_of(x), layout_of(y), layout_of(extents)
    sweep = plan_sweep(value.shape, *layouts, *options, len(results), dtype)
    if sweep.most_pairs < value.numel() and not is_block:
        for block in blocks(value.shape, sweep.most_pairs):
            operands, outputs = parts(block, x, y, extents), parts(block, value, *results)
            _sweep(*operands, options, gamma, *outputs, is_block=True)
        return
    state = x.new_zeros(sweep.state_size, dtype=torch.int64)
    weights = x.new_empty(sweep.weights_size, dtype=dtype) if results else None
    sweep.forward(value, x, y, extents, state, weights, *temperature(gamma, dtype))
    if results:
        sweep.backward(value, extents, state, weights, negligible(dtype))
        series = (x, y) if len(results) == Wanted.GRADIENTS else ()
        sweep.finish(*results, *series, extents, state, weights)
