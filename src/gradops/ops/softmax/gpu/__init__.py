"""Masked softmax in Triton.

A row that fits one tile is read once and written once, and what lies outside its limits is not read at all.
A longer row is read twice: first for its sums, then for the result.
"""

import torch
from torch import Tensor

from gradops.kit import at_least_float32
from gradops.kit.gpu import Layout, contiguous, layout_of, plan
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.gpu import forward
from gradops.ops.softmax.gpu.launch import Run, row_launch
from gradops.ops.softmax.gpu.rows import rows_of
from gradops.ops.softmax.gpu.scores import is_positive
from gradops.ops.softmax.gpu.tile_sizes import Work


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    bias: Tensor | None,
    window: int | None,
    out: Tensor,
) -> None:
    inputs = x, mask, bias, lengths, scales
    flags = is_positive(scales, scale), fill is not None
    run = _plan(x.dtype, dim, causal, window, *flags, *map(layout_of, inputs))
    run(out, *inputs, scale, *fill_arguments(fill, x.dtype))


@plan
def _plan(
    dtype: torch.dtype,
    dim: int,
    causal: bool,
    window: int | None,
    positive: bool,
    is_log: bool,
    *inputs: Layout,
) -> Run:
    layouts = dict(zip(("x", "mask", "bias", "lengths", "scales"), inputs, strict=True))
    rows = rows_of({"out": contiguous(inputs[0][0])} | layouts, dim, causal, window)
    form = forward.Form(positive, is_log, torch.finfo(dtype).min, torch.finfo(at_least_float32(dtype)).max)
    return row_launch(Work(forward.softmax, form, sums=1), rows, dtype)
