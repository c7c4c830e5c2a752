"""Launches the kernels that cover their operands' rows with tiles, four cells a thread."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import Launch
from gradops._core.layout import Ints, cdiv
from gradops._core.repeats import IfLasting
from gradops._core.rows import Rows, rows_along
from gradops._core.variants import HINTED_MULTIPLE, is_small, tile_length, unhinted

ELEMENTS_A_WARP = 128


class Tiling(NamedTuple):
    rows: int
    columns: int
    warps: int
    tiles: int
    """In each row."""


def choose_tiling(shape: Ints, smallest: int, longest: int) -> Tiling:
    columns = min(max(tile_length(math.prod(shape[:-1]), shape[-1]), 2), longest)
    rows = max(smallest // columns, 1)
    return Tiling(rows, columns, max(rows * columns // ELEMENTS_A_WARP, 1), cdiv(shape[-1], columns))


def tile_launch(
    kernel: Any, tiling: Tiling, operands: Mapping[str, Any], **constants: Any
) -> Callable[..., None]:
    """For layouts that broadcast to the first. The kernel takes each one's strides as `<name>_strides`."""

    def launch(rows: Rows) -> Launch:
        return Launch(
            kernel,
            cdiv(rows.row_count, tiling.rows) * tiling.tiles,
            row_count=rows.row_count,
            length=rows.length,
            sizes=rows.sizes,
            **{f"{name}_strides": each for name, each in zip(operands, rows.strides, strict=True)},
            ROWS=tiling.rows,
            COLUMNS=tiling.columns,
            num_warps=tiling.warps,
            **constants,
        )

    first, *others = operands.values()
    rows = rows_along(first[0], -1, first, *others)
    varying = [each for each in rows.strides if each[-1]]
    row_strides = [stride for each in varying if each[-1] == 1 for stride in each[:-1]]
    if math.gcd(rows.length, *row_strides) % HINTED_MULTIPLE or is_small(rows.row_count, rows.length):
        return launch(unhinted(rows))
    if tiling.tiles > 1 or any(each[-1] != 1 for each in varying):  # hints could change the order of a sum
        return launch(rows)
    kind = kernel, *constants.values(), *[each is None for each in others]
    return IfLasting(launch(rows), launch(unhinted(rows)), kind)


@triton.jit
def in_fours(starts: tl.tensor, steps: tl.tensor) -> tl.tensor:
    """Their sum, as offsets that deal each thread four neighbours, which saves a quarter of the instructions.

    Where this hint is false it cannot widen an access, since `tile_launch` then hides the length in its mask.
    """
    return tl.multiple_of(starts + steps, (1, 4))
