"""Reading a table at the values, which is the adjoint of counting them."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch, own_tile
from gradops._core.layout import cdiv, plan
from gradops._core.rows import tile_shape
from gradops.ops.histogram.gpu.nodes import entries_at, halved
from gradops.ops.histogram.gpu.planes import launch_in_planes
from gradops.ops.histogram.gpu.source import (
    Problem,
    axes_of,
    has_nan,
    load_tile,
    operands_of,
    problem_of,
    taking_part,
    terms_of,
)
from gradops.ops.histogram.values import Values

# The values in a tile, by the number of cells that each reaches.
TILES = {2: 1024, 4: 1024, 16: 512}


def look_up(values: Values, table: Tensor, out: Tensor) -> None:
    launch, _, operands = _prepare(values, table, False)
    launch(out, out, *operands)  # it has no sums


def pull_on_x(values: Values, table: Tensor, out: Tensor) -> Tensor:
    """Fills `out` with the gradient by x itself, for a first order with `ends`.

    Returns (rows, 4) sums: the gradient by each halved end, and the number of kept values on each.
    """
    launch, tiles, operands = _prepare(values, table, True)
    sums = out.new_empty((math.prod(out.shape[:-1]), 4), dtype=torch.float64)
    launch_in_planes(launch, tiles, sums, out, *operands)
    return sums


def _prepare(values: Values, table: Tensor, pulls: bool) -> tuple[Launch, int, tuple[object, ...]]:
    bins = (table.shape[-1], 1) if values.y is None else (table.shape[-2], table.shape[-1])
    if values.y is not None:  # few bins a side need no wider differences, and each value reads many
        table = table.to(at_least_float32(values.x.dtype))
    launch, tiles = _plan(problem_of(values, bins), pulls)
    return launch, tiles, (table.contiguous(), *operands_of(values), values.steepness(bins))


@plan
def _plan(problem: Problem, pulls: bool) -> tuple[Launch, int]:
    layout = problem.rows
    rows, columns = tile_shape(TILES[problem.terms], layout)
    tiles = cdiv(layout.length, columns)
    launch = Launch(
        _interpolate,
        cdiv(layout.row_count, rows) * tiles,
        row_count=layout.row_count,
        length=layout.length,
        **problem.fixed(layout),
        ROWS=rows,
        COLUMNS=columns,
        PULLS=pulls,
    )
    return launch, tiles


@triton.jit
def _interpolate(
    sums_ptr: tl.tensor,
    out_ptr: tl.tensor,
    table_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    steepness: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    bins: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    WINDOW: tl.constexpr,
    PULLS: tl.constexpr,
) -> None:
    """With `PULLS` it does what `pull_on_x` says, and each tile along a row has a plane of sums."""
    FLOAT: tl.constexpr = table_ptr.dtype.element_ty
    rows, columns, inside = own_tile(row_count, length, ROWS, COLUMNS)
    tile = load_tile(((x_ptr, y_ptr, weight_ptr, mask_ptr), rows, columns, sizes, strides), 0, inside)
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, row_count, bins)
    first, last = axes[0][0], axes[0][1]

    table_ptr += tl.minimum(rows, row_count - 1)[:, None] * bins[0] * bins[1]
    total = tl.zeros((ROWS, COLUMNS), FLOAT)
    terms = terms_of(tile, total + 1, axes, None, WINDOW)
    for term in tl.static_range(len(terms)):
        cell, share = terms[term]
        total += share * entries_at(table_ptr, cell)
    factor = tl.cast(steepness / 2 / (last - first) if PULLS else steepness, FLOAT)
    counts = taking_part(tile, axes, WINDOW)
    result = tl.where(has_nan(tile, axes), math.nan, tl.where(counts, total * factor * tile[2].to(FLOAT), 0))
    tl.store(out_ptr + rows[:, None] * length + columns[None, :], result, inside)

    if PULLS:
        half, kept, tiles = halved(tile[0]), tile[3], tl.cdiv(length, COLUMNS)
        along = tl.where(counts, (half - first) * (1 / (last - first)), 0).to(FLOAT)
        on_ends = (kept & (half == first)).to(FLOAT), (kept & (half == last)).to(FLOAT)
        parts = -2 * result * (1 - along), -2 * result * along, on_ends[0], on_ends[1]
        for part in tl.static_range(4):
            own_ptr = sums_ptr + (tl.program_id(0) % tiles * row_count + rows) * 4 + part
            tl.store(own_ptr, tl.sum(parts[part], 1), rows < row_count)
