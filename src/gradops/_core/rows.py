"""Describes operands to a GPU kernel as rows, without the hints that would only multiply its variants."""

import math
from typing import NamedTuple

import torch

from gradops._core.layout import Ints, Layout, next_power_of_two, split_rows
from gradops._core.variants import hinted_if, is_small, tile_length, unhinted


class Rows(NamedTuple):
    row_count: int
    length: int
    sizes: Ints
    strides: tuple[Ints, ...]
    """Each operand's, as from `split_rows`."""


def rows_along(shape: Ints, dim: int, *layouts: Layout | None) -> Rows:
    sizes, *strides = split_rows(shape, dim, *layouts)
    # No kernel reads the outermost size.
    rows = Rows(math.prod(sizes), shape[dim], (unhinted(sizes[0]), *sizes[1:]), tuple(strides))
    return hinted_if(not is_small(rows.row_count, rows.length), rows)


def vector_rows(dtype: torch.dtype, dim: int, out: Layout, *inputs: Layout | None) -> tuple[Rows, int, int]:
    """The rows of the output and the inputs, how many neighbours along a row one access can move, and how
    many rows are neighbours in memory. A small problem gets 1 for both, so that few kernels serve all.

    An input that is constant along `dim` loses its last stride. Triton itself sees only multiples of 16, so
    `tile_offsets` tells it that rows of, say, 1,500 floats start on whole vectors too.
    """
    rows = rows_along(out[0], dim, out, *inputs)
    first, *others = rows.strides
    rows = rows._replace(strides=(first, *[each if each[-1] else unhinted(each[:-1]) for each in others]))
    if is_small(rows.row_count, rows.length):
        return rows, 1, 1
    varying = [each for each in rows.strides if len(each) > len(rows.sizes)]
    row_strides = [stride for each in varying for stride in each[:-1]]
    vector = math.gcd(16 // dtype.itemsize, rows.length, *row_strides)
    if first[-1] != 1 and others[0][-1] != 1:  # only what lies across the rows loads in vectors
        strides = tuple(hinted_if(each[len(rows.sizes) - 1] == 1, each) for each in rows.strides)
        rows = rows._replace(length=unhinted(rows.length), strides=strides)
    return rows, vector, _side_by_side(out[0], dim, inputs[0])


def _side_by_side(shape: Ints, dim: int, layout: Layout | None) -> int:
    """In this input or in a contiguous output."""
    sizes, strides = split_rows(shape, dim, layout)
    in_input = sizes[-1] if 0 < strides[-2] < strides[-1] else 1
    return max(in_input, math.prod(shape[len(shape) + dim + 1 :]))


def tile_shape(elements: int, rows: Rows) -> tuple[int, int]:
    """Rows and columns of a tile for the first operand.

    A tile takes as much of a row as it can, unless it is neighbouring rows that lie side by side in memory.
    """
    lie_across = rows.strides[0][-1] > 1 and not is_small(rows.row_count, rows.length)
    side_by_side = min(32, next_power_of_two(rows.row_count), max(elements // 2, 1)) if lie_across else 1
    columns = min(tile_length(rows.row_count, rows.length), elements // side_by_side)
    return elements // columns, columns
