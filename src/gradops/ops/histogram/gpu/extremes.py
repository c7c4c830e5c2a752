"""The least and the greatest finite value of each row, in parts that a later launch joins."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, widened
from gradops._core.layout import Layout, cdiv, layout_of, plan
from gradops._core.rows import rows_along
from gradops._core.variants import are_few, hinted_if
from gradops.ops.histogram.gpu.source import load_tile

TILE = 2048
# The most programs that share a row. The later launch reads what they found as one tile.
MOST_PARTS = 1024


def partial_extremes(x: Tensor, mask: Tensor | None) -> Tensor:
    """(rows, 2, `parts_of` the length)."""
    launch, shape = _plan(layout_of(x), layout_of(mask))
    partial = x.new_empty(shape, dtype=torch.float64)
    launch(partial, x, mask)
    return partial


def parts_of(length: int) -> int:
    return min(max(cdiv(length, TILE), 1), MOST_PARTS)


@plan
def _plan(x: Layout, mask: Layout | None) -> tuple[Launch, tuple[int, int, int]]:
    row_count, length, sizes, strides = rows_along(x[0], -1, x, None, None, mask)
    parts, is_large = parts_of(length), not are_few(row_count * length)
    length, sizes, strides = hinted_if(is_large, (length, sizes, strides))
    fixed = {"length": length, "parts": parts, "sizes": sizes, "strides": strides}
    return Launch(_find_extremes, row_count * parts, **fixed, TILE=TILE), (row_count, 2, parts)


@triton.jit(do_not_specialize=["parts"])
def _find_extremes(
    partial_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    length: tl.int64,
    parts: tl.int32,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    row, part = tl.program_id(0) // parts, tl.program_id(0) % parts
    source = (x_ptr, None, None, mask_ptr), block_range(row, 1), block_range(0, TILE), sizes, strides
    least, most = extremes_of(source, part.to(tl.int64) * TILE, length, parts * TILE)
    partial_ptr += row.to(tl.int64) * 2 * parts + part
    tl.store(partial_ptr, least)
    tl.store(partial_ptr + parts, most)


@triton.jit
def extremes_of(source: tl.tuple, first: tl.tensor, length: tl.tensor, step: tl.tensor) -> tl.tuple:
    """Of the tiles of one row that start at `first`, `step` apart. With no value they are inf and -inf."""
    columns = source[2]
    least = widened(tl.zeros((1, columns.shape[0]), source[0][0].dtype.element_ty)) + math.inf
    most = -least
    for start in range(first, length, step):
        x, _y, _weight, kept = load_tile(source, start, (start + columns < length)[None, :])
        counts = kept & (tl.abs(x) < math.inf)
        least, most = tl.where(counts & (x < least), x, least), tl.where(counts & (x > most), x, most)
    return tl.min(least).to(tl.float64), tl.max(most).to(tl.float64)


@triton.jit
def joined_extremes(partial_ptr: tl.tensor, row: tl.tensor, parts: tl.tensor, MOST: tl.constexpr) -> tl.tuple:
    part = tl.arange(0, MOST)
    partial_ptr += row * 2 * parts + part
    least = tl.load(partial_ptr, part < parts, math.inf)
    most = tl.load(partial_ptr + parts, part < parts, -math.inf)
    return tl.min(least), tl.max(most)
