"""For GPU kernels. Importing it imports Triton."""

from gradops._core.gpu import (
    MOST_WARPS,
    Launch,
    arithmetic_type,
    at_most_registers,
    block_range,
    index_type,
    offset_of,
    own_rows,
    round_down,
    tile_offsets,
    widened,
)
from gradops._core.layout import Layout, cdiv, contiguous, layout_of, next_power_of_two, plan, split_rows
from gradops._core.repeats import IfLasting
from gradops._core.variants import is_small, unhinted

__all__ = ["MOST_WARPS", "Launch", "arithmetic_type", "cdiv", "index_type", "next_power_of_two", "plan"]
__all__ += ["Layout", "contiguous", "layout_of", "split_rows"]
__all__ += ["IfLasting", "at_most_registers", "is_small", "unhinted"]
__all__ += ["block_range", "offset_of", "own_rows", "round_down", "tile_offsets", "widened"]
