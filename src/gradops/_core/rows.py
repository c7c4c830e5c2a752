"""Describes operands to a GPU kernel as rows, with only those hints that can widen its loads."""

import math
from typing import NamedTuple

import torch

from gradops._core.layout import Ints, Layout, next_power_of_two, split_rows
from gradops._core.variants import HINTED_MULTIPLE, hinted_if, is_small, tile_length, unhinted


class Rows(NamedTuple):
    row_count: int
    length: int
    sizes: Ints
    strides: tuple[Ints, ...]
    """Each operand's, as from `split_rows`."""


class VectorRows(NamedTuple):
    row_count: int
    length: int
    sizes: Ints
    strides: tuple[Ints, ...]
    """An input that is constant along a row has no last stride."""
    vector: int
    """How many neighbours along a row one access can move."""
    side_by_side: int
    """How many rows are neighbours in memory, in the first input or in the output."""


def unhinted_rows(shape: Ints, dim: int, *layouts: Layout | None) -> Rows:
    sizes, *strides = split_rows(shape, dim, *layouts)
    return unhinted(Rows(math.prod(sizes), shape[dim], sizes, tuple(strides)))


def hinted_rows(shape: Ints, dim: int, *layouts: Layout | None) -> Rows:
    """Hinted in each direction in which some operand is contiguous, and its size is a multiple."""
    sizes, *strides = split_rows(shape, dim, *layouts)
    row_count, length = math.prod(sizes), shape[dim]
    along, across = (
        size % HINTED_MULTIPLE == 0
        and any(each[place] == 1 for each in strides)
        and not is_small(row_count, length)
        for place, size in ((-1, length), (-2, sizes[-1]))
    )
    return Rows(
        hinted_if(across, row_count),
        hinted_if(along, length),
        (*unhinted(sizes[:-1]), hinted_if(across, sizes[-1])),
        hinted_if(along or across, tuple(strides)),
    )


def vector_rows(dtype: torch.dtype, dim: int, out: Layout, *inputs: Layout | None) -> VectorRows:
    """The rows of an output and of inputs that broadcast to it. Small ones get no vectors or neighbours.

    Triton itself sees only multiples of 16, so `tile_offsets` tells it that rows of, say, 1,500 floats start
    on whole vectors too.
    """
    shape = out[0]
    row_count, length, sizes, (first, *others) = hinted_rows(shape, dim, out, *inputs)
    strides = first, *[each if each[-1] else each[:-1] for each in others]
    if is_small(row_count, length):
        return VectorRows(row_count, length, sizes, strides, 1, 1)
    varying = [each for each in strides if len(each) > len(sizes)]
    vector = math.gcd(16 // dtype.itemsize, length, *[stride for each in varying for stride in each[:-1]])
    if all(each[-1] == 1 for each in varying):  # the vector tells all that hints could
        # But where a run of rows shares an operand, such as a mask, they let a tile unpack it once.
        sizes = *sizes[:-1], hinted_if(vector > 1 and len(sizes) > 1, int(sizes[-1]))
        return VectorRows(unhinted(row_count), unhinted(length), sizes, unhinted(strides), vector, 1)
    return VectorRows(row_count, length, sizes, strides, vector, _side_by_side(shape, dim, inputs[0]))


def _side_by_side(shape: Ints, dim: int, layout: Layout | None) -> int:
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
