"""Scaling vectors to length 1, and the Jacobian of that."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import cdiv, plan

TILE, NARROW, WIDE = 1024, 16, 128


def unit_vectors(x: Tensor, out: Tensor) -> None:
    _plan(x.shape)(out, x.contiguous(), None)


def unit_vectors_jacobian(move: Tensor, x: Tensor, out: Tensor) -> None:
    _plan(x.shape)(out, x.contiguous(), move.contiguous())


@plan
def _plan(shape: torch.Size) -> Launch:
    vectors, columns = math.prod(shape[:-1]), NARROW if shape[-1] <= 4 * NARROW else WIDE
    rows = TILE // columns
    return Launch(
        scale_to_unit, cdiv(vectors, rows), vectors=vectors, width=shape[-1], ROWS=rows, COLUMNS=columns
    )


@triton.jit(do_not_specialize=["vectors"])
def scale_to_unit(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    move_ptr: tl.tensor,
    vectors: tl.int64,
    width: tl.int64,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """It works in float64, where only float64 vectors need scaling to keep their squares in range."""
    rows, columns = block_range(tl.program_id(0), ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    cells, ends = rows * width + columns, tl.where(rows < vectors, width, 0) - columns
    peak = tl.full((ROWS, 1), 1, tl.float64)
    if x_ptr.dtype.element_ty.is_fp64():
        sizes = tl.zeros((ROWS, COLUMNS), tl.float64)
        for start in range(0, width, COLUMNS):
            sizes = tl.maximum(sizes, tl.abs(tl.load(x_ptr + cells + start, start < ends, 0)))
        peak = tl.max(sizes, 1, keep_dims=True)
        peak = tl.where(peak == 0, 1, peak)

    squares, products = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(0, width, COLUMNS):
        x = _scaled(x_ptr + cells + start, start < ends, peak)
        squares += x * x
        if move_ptr is not None:
            products += x * tl.load(move_ptr + cells + start, start < ends, 0)
    square = tl.sum(squares, 1, keep_dims=True)
    shrink = 1 / tl.sqrt(tl.where(square == 0, float("inf"), square))

    radial, inverse_length = tl.sum(products, 1, keep_dims=True) * shrink, shrink / peak
    for start in range(0, width, COLUMNS):
        out = _scaled(x_ptr + cells + start, start < ends, peak) * shrink
        if move_ptr is not None:
            out = (tl.load(move_ptr + cells + start, start < ends, 0) - out * radial) * inverse_length
        tl.store(out_ptr + cells + start, out, start < ends)


@triton.jit
def _scaled(x_ptr: tl.tensor, wanted: tl.tensor, peak: tl.tensor) -> tl.tensor:
    x = tl.load(x_ptr, wanted, 0)
    return x / peak if x.dtype.is_fp64() else x.to(tl.float64)
