"""Summing the planes of floats that programs fill. Torch is slow where there are many, of few cells."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import cdiv, plan

# A tile is as narrow as one sector of memory, so that even few cells take several programs.
PLANES, CELLS = 512, 8
FEWEST_PLANES = 64


def launch_in_planes(launch: Launch, count: int, out: Tensor, *operands: object) -> None:
    """For a kernel whose first argument is so many planes, the sum of which is the result."""
    if count == 1:
        launch(out, *operands)
        return
    planes = out.new_empty((count, *out.shape))
    launch(planes, *operands)
    sum_planes(planes, out)


def sum_planes(planes: Tensor, out: Tensor) -> None:
    if len(planes) < FEWEST_PLANES:
        torch.sum(planes, 0, out=out)
    else:
        _plan(len(planes), out.numel())(planes, out)


@plan
def _plan(count: int, cells: int) -> Launch:
    return Launch(
        _sum_planes, cdiv(cells, CELLS), count=count, cells=cells, PLANES=PLANES, CELLS=CELLS, num_warps=8
    )


@triton.jit(do_not_specialize=["count", "cells"])
def _sum_planes(
    planes_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.int32,
    cells: tl.int64,
    PLANES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    own = block_range(tl.program_id(0), CELLS)[None, :]
    sums = tl.zeros((PLANES, CELLS), out_ptr.dtype.element_ty)
    for start in range(0, count, PLANES):
        planes = start + tl.arange(0, PLANES)[:, None]
        sums += tl.load(planes_ptr + planes * cells + own, (planes < count) & (own < cells), 0)
    tl.store(out_ptr + own, tl.sum(sums, 0, keep_dims=True), own < cells)
