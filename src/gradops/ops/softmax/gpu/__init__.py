"""Masked softmax in Triton.

A row that fits one tile is read once and written once, and what lies past its length is not read at all.
A longer row is read twice: first for its sums, then for the result.
"""

import torch
from torch import Tensor

from gradops.kit.gpu import Layout, layout_of, plan
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.gpu import backward, forward
from gradops.ops.softmax.gpu.launch import Pass, row_launch


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    out: Tensor,
) -> None:
    is_positive = scales is None and 1e-30 < scale < 1e30  # and far from the ends of float32
    layouts = layout_of(x), layout_of(mask), layout_of(lengths), layout_of(scales)
    planned = _plan(x.dtype, dim, causal, fill is not None, is_positive, *layouts)
    planned.run(out, x, mask, lengths, scales, scale, *fill_arguments(fill, x.dtype))


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    by_x: Tensor,
    by_scales: Tensor,
) -> None:
    inputs = grad, result, x, scales
    held = 2 if x is None else 4
    planned = _plan_backward(grad.dtype, dim, causal, fill is not None, held, *map(layout_of, inputs))
    numbers = scale, fill_arguments(fill, result.dtype)[0]
    if x is None or planned.segments == 1:
        planned.run(by_x, None if x is None else by_scales, *inputs, *numbers)
    else:
        sums = by_scales.new_empty((by_scales.numel(), planned.segments))
        planned.run(by_x, sums, *inputs, *numbers)
        torch.sum(sums, 1, out=by_scales.view(-1))


@plan
def _plan(
    dtype: torch.dtype, dim: int, causal: bool, is_log: bool, is_positive: bool, *inputs: Layout
) -> Pass:
    constants = {"LOG": is_log, "POSITIVE": is_positive, "LEAST": torch.finfo(dtype).min}
    return row_launch(forward.softmax, dtype, dim, causal, inputs, held=1, **constants)


@plan
def _plan_backward(
    dtype: torch.dtype, dim: int, causal: bool, is_log: bool, held: int, *inputs: Layout
) -> Pass:
    return row_launch(backward.softmax_backward, dtype, dim, causal, inputs, held=held, LOG=is_log)
