"""Launches the kernels that cover their operands' rows with tiles."""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import Launch, at_most_registers
from gradops._core.layout import Ints, cdiv
from gradops._core.repeats import IfLasting
from gradops._core.rows import Rows, rows_along
from gradops._core.variants import HINTED_MULTIPLE, is_small, tile_length, unhinted

THREADS_A_WARP = 32
# How many neighbours each thread of a fit holds. A small problem takes short runs, which compile soonest.
# Long ones are the fastest, but weights and kl lack the registers, and beside a sort they compile too slowly.
SHORT_RUN, RUN, LONG_RUN = 4, 8, 16
# A gather within one warp would take shuffles, in proportion to the square of a run.
FEWEST_FIT_WARPS = 2
REGISTERS_A_CELL = 8


class Tiling(NamedTuple):
    rows: int
    columns: int
    warps: int
    tiles: int
    """In each row."""

    def programs(self, row_count: int) -> int:
        return cdiv(row_count, self.rows) * self.tiles

    def constants(self) -> dict[str, int]:
        return {"ROWS": self.rows, "COLUMNS": self.columns, "num_warps": self.warps}


def choose_tiling(shape: Ints, smallest: int, longest: int, cells_a_thread: int = 4) -> Tiling:
    columns = min(max(tile_length(math.prod(shape[:-1]), shape[-1]), 2), longest)
    rows = max(smallest // columns, 1)
    warps = cdiv(rows * columns, cells_a_thread * THREADS_A_WARP)
    return Tiling(rows, columns, warps, cdiv(shape[-1], columns))


def fit_tiling(shape: Ints, longest: int, long_runs: bool = False) -> Tiling:
    run = SHORT_RUN if is_small(math.prod(shape[:-1]), shape[-1]) else LONG_RUN if long_runs else RUN
    return choose_tiling(shape, FEWEST_FIT_WARPS * THREADS_A_WARP * run, longest, run)


def fit_options(tiling: Tiling) -> dict[str, int]:
    run = tiling.rows * tiling.columns // (tiling.warps * THREADS_A_WARP)
    return {"RUN": run, **at_most_registers(REGISTERS_A_CELL * run if run > SHORT_RUN else 128)}


def tile_launch(
    kernel: Any, tiling: Tiling, operands: Mapping[str, Any], **constants: Any
) -> Callable[..., None]:
    """For layouts that broadcast to the first. The kernel takes each one's strides as `<name>_strides`."""

    def launch(rows: Rows) -> Launch:
        return Launch(
            kernel,
            tiling.programs(rows.row_count),
            row_count=rows.row_count,
            length=rows.length,
            sizes=rows.sizes,
            **{f"{name}_strides": each for name, each in zip(operands, rows.strides, strict=True)},
            **tiling.constants(),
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
