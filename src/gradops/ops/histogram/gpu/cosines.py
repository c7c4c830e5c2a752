"""Unit vectors, and tiles of their cosines, more precise than float32 without float64 matrix products.

The loss's slope jumps at every node. In float32 a few pairs in a million would land on the wrong side of one,
which already costs the gradient its fourth digit. So each unit vector, times SCALE, is cut into three float16
pieces. The first is an integer, whose products sum exactly in float32. Only the small rest is rounded.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch, block_range, tile_offsets
from gradops._core.layout import Layout, cdiv, layout_of, plan
from gradops._core.rows import rows_along
from gradops._core.variants import tile_length, unhinted

SCALE = tl.constexpr(2048)
# Vectors and their number are padded with zeros to multiples of these, so that products need no masks.
DEPTH = 32
VECTORS = 64
NORMALISING_TILE = 1024


class Directions(NamedTuple):
    unit: Tensor
    pieces: Tensor | None
    """None for float64 input, which is multiplied as it is."""
    inverse_length: Tensor


def padded_shape(shape: tuple[int, ...]) -> tuple[int, int, int]:
    """Batches, vectors and features."""
    return math.prod(shape[:-2]), cdiv(shape[-2], VECTORS) * VECTORS, cdiv(max(shape[-1], 1), DEPTH) * DEPTH


def directions(x: Tensor) -> Directions:
    launch, shape = _plan(layout_of(x))
    found = Directions(
        x.new_empty(shape, dtype=at_least_float32(x.dtype)),
        None if x.dtype == torch.float64 else x.new_empty((*shape[:2], 3, shape[2]), dtype=torch.float16),
        x.new_empty(shape[:2], dtype=torch.float64),
    )
    launch(x, *found)
    return found


@plan
def _plan(x: Layout) -> tuple[Launch, tuple[int, int, int]]:
    row_count, width, sizes, (strides,) = rows_along(x[0], -1, x)
    batches, vectors, features = shape = padded_shape(x[0])
    columns = min(tile_length(row_count, features), NORMALISING_TILE)
    rows = min(NORMALISING_TILE // columns, VECTORS)
    launch = Launch(
        _normalise,
        batches * vectors // rows,
        extent=(unhinted(x[0][-2]), width, vectors, features),
        sizes=sizes,
        strides=strides,
        ROWS=rows,
        COLUMNS=columns,
    )
    return launch, shape


@triton.jit
def _normalise(
    x_ptr: tl.tensor,
    unit_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    inverse_length_ptr: tl.tensor,
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    count, width, vectors, features = extent
    slots, cells = block_range(tl.program_id(0), ROWS), block_range(0, COLUMNS)
    source = x_ptr, slots // vectors * count + slots % vectors, slots % vectors < count, width, sizes, strides

    # Dividing by the largest entry first keeps the squares in range.
    peak = tl.full((ROWS, 1), 1e-300, tl.float64)
    for start in range(0, features, COLUMNS):
        peak = tl.maximum(peak, tl.max(tl.abs(_entries(source, start + cells)), 1, keep_dims=True))
    shrink, squares = 1 / peak, tl.zeros_like(peak)
    for start in range(0, features, COLUMNS):
        scaled = _entries(source, start + cells) * shrink
        squares += tl.sum(scaled * scaled, 1, keep_dims=True)
    inverse_length = tl.where(squares == 0, 0, shrink / tl.sqrt(squares))
    tl.store(inverse_length_ptr + slots[:, None], inverse_length)

    for start in range(0, features, COLUMNS):
        columns = (start + cells)[None, :]
        unit = _entries(source, start + cells) * inverse_length
        tl.store(unit_ptr + slots[:, None] * features + columns, unit, columns < features)
        if pieces_ptr is not None:
            rest = unit * SCALE
            for number in tl.static_range(3):
                piece = (rest if number else tl.floor(rest + 0.5)).to(tl.float32).to(tl.float16)
                tl.store(
                    pieces_ptr + (slots[:, None] * 3 + number) * features + columns, piece, columns < features
                )
                rest -= piece.to(tl.float64)


@triton.jit
def _entries(source: tl.tuple, columns: tl.tensor) -> tl.tensor:
    x_ptr, rows, real, width, sizes, strides = source
    inside = real[:, None] & (columns < width)[None, :]
    return tl.load(x_ptr + tile_offsets(rows, columns, sizes, strides), inside, 0).to(tl.float64)


@triton.jit
def cosines_of(
    unit_ptr: tl.tensor,
    pieces_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    features: tl.int32,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """In float64, between the padded vectors numbered `rows` and `columns`."""
    depth = tl.arange(0, DEPTH)
    if pieces_ptr is None:
        cosines = tl.full((rows.shape[0], columns.shape[0]), 0, tl.float64)
        for start in range(0, features, DEPTH):
            left = tl.load(unit_ptr + rows[:, None] * features + start + depth[None, :])
            right = tl.load(unit_ptr + columns[None, :] * features + start + depth[:, None])
            cosines = tl.dot(left, right, cosines, "ieee", out_dtype=tl.float64)
    else:
        exact = tl.full((rows.shape[0], columns.shape[0]), 0, tl.float32)
        rest = tl.zeros_like(exact)
        for start in range(0, features, DEPTH):
            left = _pieces(pieces_ptr + rows[:, None] * 3 * features + start + depth[None, :], features)
            right = _pieces(pieces_ptr + columns[None, :] * 3 * features + start + depth[:, None], features)
            exact = tl.dot(left[0], right[0], exact)
            for order in tl.static_range(2, 0, -1):
                for number in tl.static_range(order + 1):
                    rest = tl.dot(left[number], right[order - number], rest)
        cosines = (exact.to(tl.float64) + rest.to(tl.float64)) * (1 / SCALE**2)
    return cosines


@triton.jit
def _pieces(first_ptr: tl.tensor, features: tl.int32) -> tl.tuple:
    return tl.load(first_ptr), tl.load(first_ptr + features), tl.load(first_ptr + 2 * features)
