"""Unit vectors, and tiles of their cosines, more precise than float32 without float64 matrix products.

The loss's slope jumps at every node. In float32 a few pairs in a million would land on the wrong side of one,
which already costs the gradient its fourth digit. So each unit vector, times SCALE, is cut into three float16
pieces. The first is an integer, whose products sum exactly in float32. Only the small rest is rounded.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range, tile_offsets
from gradops._core.layout import Layout, layout_of, plan
from gradops._core.rows import rows_along
from gradops._core.variants import tile_length, unhinted
from gradops.ops.histogram.gpu.nodes import ROUNDER
from gradops.ops.histogram.pairs import notes

SCALE = tl.constexpr(2048)
SHALLOW = tl.constexpr(notes.FEATURES)
NORMALISING_TILE = 1024


class Directions(NamedTuple):
    """Padded with zeros, as `notes` says."""

    units: Tensor
    inverse_lengths: Tensor


def directions(x: Tensor, out: Directions | None = None) -> Directions:
    out = out or Directions(notes.empty_units(x), notes.empty_inverse_lengths(x))
    _plan_normalising(layout_of(x))(x, *out)
    return out


def through_directions(x: Tensor, inverse_lengths: Tensor, pulls: Tensor, grad: Tensor, out: Tensor) -> None:
    """From the gradients by the unit vectors, to those by x times each batch's `grad`."""
    _plan_projecting(layout_of(x))(x, inverse_lengths, pulls, grad.contiguous(), out)


@plan
def _plan_normalising(x: Layout) -> Launch:
    return Launch(_normalise, **_tiling(x))


@plan
def _plan_projecting(x: Layout) -> Launch:
    return Launch(_project, **_tiling(x))


def _tiling(x: Layout) -> dict[str, Any]:
    row_count, width, sizes, (strides,) = rows_along(x[0], -1, x)
    vectors, features = notes.padded(*x[0][-2:])
    columns = min(tile_length(row_count, features), NORMALISING_TILE)
    rows = min(NORMALISING_TILE // columns, notes.VECTORS)
    return {
        "programs": math.prod(x[0][:-2]) * vectors // rows,
        "extent": (unhinted(x[0][-2]), width, vectors, features),
        "sizes": sizes,
        "strides": strides,
        "ROWS": rows,
        "COLUMNS": columns,
    }


@triton.jit
def _normalise(
    x_ptr: tl.tensor,
    units_ptr: tl.tensor,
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
        if units_ptr.dtype.element_ty == tl.float64:
            tl.store(units_ptr + slots[:, None] * features + columns, unit, columns < features)
        else:
            whole = (unit * SCALE + ROUNDER) - ROUNDER
            rest = (unit * SCALE - whole).to(tl.float32)
            pieces = whole.to(tl.float32), rest, rest - rest.to(tl.float16).to(tl.float32)
            for number in tl.static_range(3):
                own_ptr = units_ptr + (slots[:, None] * 3 + number) * features + columns
                tl.store(own_ptr, pieces[number].to(tl.float16), columns < features)


@triton.jit
def _project(
    x_ptr: tl.tensor,
    inverse_length_ptr: tl.tensor,
    pulls_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    out_ptr: tl.tensor,
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A vector's length does not move its direction, so the part of the pull along it goes."""
    count, width, vectors, _ = extent
    slots, cells = block_range(tl.program_id(0), ROWS), block_range(0, COLUMNS)
    rows, real = slots // vectors * count + slots % vectors, slots % vectors < count
    source = x_ptr, rows, real, width, sizes, strides
    inverse_length = tl.load(inverse_length_ptr + slots)[:, None]
    factor = inverse_length * tl.load(grad_ptr + slots // vectors)[:, None]

    radial = tl.zeros((ROWS, 1), tl.float64)
    for is_known in tl.static_range(2):
        for start in range(0, width, COLUMNS):
            offsets = rows[:, None] * width + start + cells[None, :]
            inside = real[:, None] & (start + cells < width)[None, :]
            unit = _entries(source, start + cells) * inverse_length
            pull = tl.load(pulls_ptr + offsets, inside, 0)
            if is_known:
                tl.store(out_ptr + offsets, (pull - radial * unit) * factor, inside)
            else:
                radial += tl.sum(pull * unit, 1, keep_dims=True)


@triton.jit
def _entries(source: tl.tuple, columns: tl.tensor) -> tl.tensor:
    x_ptr, rows, real, width, sizes, strides = source
    inside = real[:, None] & (columns < width)[None, :]
    return tl.load(x_ptr + tile_offsets(rows, columns, sizes, strides), inside, 0).to(tl.float64)


@triton.jit
def cosines_of(
    left_ptr: tl.tensor,
    right_ptr: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    features: tl.int32,
    MOST_DEPTH: tl.constexpr,
) -> tl.tensor:
    """In float64, between the units numbered `rows` on the left and `columns` on the right."""
    # Only these cards have the shared memory for deeper tiles, and a plan serves every card.
    IS_ROOMY: tl.constexpr = tl.target_info.cuda_capability_geq(9) and not tl.target_info.cuda_capability_geq(
        11
    )
    DEPTH: tl.constexpr = MOST_DEPTH if IS_ROOMY else min(MOST_DEPTH, SHALLOW)
    depth = tl.arange(0, DEPTH)
    if left_ptr.dtype.element_ty == tl.float64:
        cosines = tl.full((rows.shape[0], columns.shape[0]), 0, tl.float64)
        for start in range(0, features, DEPTH):
            left = tl.load(left_ptr + rows[:, None] * features + start + depth[None, :])
            right = tl.load(right_ptr + columns[None, :] * features + start + depth[:, None])
            cosines = tl.dot(left, right, cosines, "ieee", out_dtype=tl.float64)
    else:
        exact = tl.full((rows.shape[0], columns.shape[0]), 0, tl.float32)
        rest = tl.zeros_like(exact)
        for start in range(0, features, DEPTH):
            left = _pieces(left_ptr + rows[:, None] * 3 * features + start + depth[None, :], features)
            right = _pieces(right_ptr + columns[None, :] * 3 * features + start + depth[:, None], features)
            exact = tl.dot(left[0], right[0], exact)
            for order in tl.static_range(2, 0, -1):
                for number in tl.static_range(order + 1):
                    rest = tl.dot(left[number], right[order - number], rest)
        cosines = (exact.to(tl.float64) + rest.to(tl.float64)) * (1 / SCALE**2)
    return cosines


@triton.jit
def _pieces(first_ptr: tl.tensor, features: tl.int32) -> tl.tuple:
    return tl.load(first_ptr), tl.load(first_ptr + features), tl.load(first_ptr + 2 * features)


@triton.jit
def lengths_of(inverse_lengths_ptr: tl.tensor) -> tl.tensor:
    inverse = tl.load(inverse_lengths_ptr)
    return tl.where(inverse == 0, 0, 1 / inverse)
