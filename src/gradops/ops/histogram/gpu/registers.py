"""Histograms as float sums: every value visits every bin, and each thread keeps the bins in registers."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, any_lane, arithmetic_type, offset_of
from gradops._core.layout import Layout, cdiv, layout_of, plan
from gradops._core.rows import rows_along
from gradops._core.variants import tile_length, unhinted
from gradops.ops.histogram.gpu.nodes import shares_of

TILE = 512
# How many bins one program sums.
GROUP = 16
# The most values that one program sums, which also bounds the rounding error.
PIECE = 32_768


def histogram(x: Tensor, weight: Tensor | None, bins: int, low: float, scale: float, out: Tensor) -> None:
    launch, pieces = _plan(x.dtype, bins, layout_of(x), layout_of(weight))
    if pieces == 1:
        launch(x, weight, out, low, scale)
        return
    partial = out.new_empty((*x.shape[:-1], pieces, bins))
    launch(x, weight, partial, low, scale)
    torch.sum(partial, -2, out=out)


@plan
def _plan(dtype: torch.dtype, bins: int, x: Layout, weight: Layout | None) -> tuple[Launch, int]:
    row_count, length, sizes, (x_strides, weight_strides) = rows_along(x[0], -1, x, weight)
    group = min(bins, GROUP)
    groups, pieces = cdiv(bins, group), max(cdiv(length, PIECE), 1)
    launch = Launch(
        _sum_in_registers,
        row_count * pieces * groups,
        length=length,
        bins=bins,
        pieces=unhinted(pieces),
        sizes=sizes,
        x_strides=x_strides,
        weight_strides=weight_strides,
        PIECE=PIECE,
        COLUMNS=min(TILE, max(tile_length(row_count, length), 128)),
        GROUP=group,
        FLOAT=arithmetic_type(dtype),
        num_warps=4,
    )
    return launch, pieces


@triton.jit
def _sum_in_registers(
    x_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    partial_ptr: tl.tensor,
    low: tl.float64,
    scale: tl.float64,
    length: tl.int64,
    bins: tl.int32,
    pieces: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    weight_strides: tl.tuple,
    PIECE: tl.constexpr,
    COLUMNS: tl.constexpr,
    GROUP: tl.constexpr,
    FLOAT: tl.constexpr,
) -> None:
    """One program sums one piece of one row, for one group of bins."""
    groups = tl.cdiv(bins, GROUP)
    task = tl.program_id(0).to(tl.int64) // groups
    first_bin = tl.program_id(0) % groups * GROUP
    row, start = task // pieces, task % pieces * PIECE
    x_ptr += offset_of(row, sizes, x_strides)
    sums: tl.tuple = ()
    for _ in tl.static_range(GROUP):
        sums += (tl.zeros((COLUMNS,), FLOAT),)
    spoiled = tl.zeros((COLUMNS,), tl.int1)
    for step in range(0, tl.minimum(length - start, PIECE).to(tl.int32), COLUMNS):
        columns = start + step + tl.arange(0, COLUMNS)
        inside = columns < length
        x = tl.load(x_ptr + columns * x_strides[len(sizes)], inside, 0).to(FLOAT)
        mass = inside.to(FLOAT)
        if weight_ptr is not None:
            weight_offsets = offset_of(row, sizes, weight_strides) + columns * weight_strides[len(sizes)]
            mass = tl.load(weight_ptr + weight_offsets, inside, 0).to(FLOAT)
        spoiled = spoiled | (x != x) | ~(tl.abs(mass) < math.inf)
        left_node, shares = shares_of(x, mass.to(tl.float64), (bins, low, scale))
        own, left, right = left_node - first_bin, shares[0].to(FLOAT), shares[1].to(FLOAT)
        updated: tl.tuple = ()
        for node in tl.static_range(GROUP):
            updated += (sums[node] + tl.where(own == node, left, tl.where(own == node - 1, right, 0)),)
        sums = updated
    is_spoiled = any_lane(spoiled)
    for node in tl.static_range(GROUP):
        total = tl.where(is_spoiled, math.nan, tl.sum(sums[node]))
        tl.store(partial_ptr + task * bins + first_bin + node, total, first_bin + node < bins)
