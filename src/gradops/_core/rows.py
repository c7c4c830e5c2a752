"""Describes operands to a GPU kernel as rows, without the hints that would only multiply its variants."""

import math
from typing import NamedTuple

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


def tile_shape(elements: int, rows: Rows) -> tuple[int, int]:
    """Rows and columns of a tile for the first operand.

    A tile takes as much of a row as it can, unless it is neighbouring rows that lie side by side in memory.
    """
    lie_across = rows.strides[0][-1] > 1 and not is_small(rows.row_count, rows.length)
    side_by_side = min(32, next_power_of_two(rows.row_count), max(elements // 2, 1)) if lie_across else 1
    columns = min(tile_length(rows.row_count, rows.length), elements // side_by_side)
    return elements // columns, columns
