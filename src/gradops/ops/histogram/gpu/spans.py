"""How counting is shared out: each program takes one span of a few rows, a tile at a time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import block_range, tile_offsets
from gradops._core.layout import Layout, cdiv, next_power_of_two
from gradops._core.rows import rows_along, tile_shape
from gradops._core.variants import are_few, hinted_if
from gradops.ops.histogram.gpu import counters

COUNTING_TILE = 2048
VALUES_A_THREAD = 16
TOTALS_A_THREAD = 16
MOST_TOTALS = 2048
ENOUGH_PROGRAMS = 4096
SHORTEST_SPAN = 8192


class Spans(NamedTuple):
    programs: int
    counters: counters.Counters
    totals: dict[str, int]
    """What `Counting` needs to know."""
    fixed: dict[str, Any]
    """The kernel's arguments."""


def plan_spans(bins: int, precise: bool, x: Layout, weight: Layout | None) -> Spans:
    problem = rows_along(x[0], -1, x, weight)
    row_count, length, sizes, (x_strides, weight_strides) = problem
    rows, columns = tile_shape(COUNTING_TILE, problem)
    if fitting := counters.SHARED_WORDS // next_power_of_two(counters.shared_words(bins, precise)):
        # Shrink the tile until its counters fit in shared memory.
        nodes = next_power_of_two(bins + 1)
        rows = min(rows, next_power_of_two(row_count), fitting, max(MOST_TOTALS // nodes, 1))
        # Every thread needs a cell of its own.
        columns = max(
            min(columns, fitting // rows * counters.SHARES_A_WORD), 32 // rows, nodes // TOTALS_A_THREAD
        )
    blocks = cdiv(row_count, rows)
    # A span has to repay the writing of its histograms.
    span = max(length // cdiv(ENOUGH_PROGRAMS, blocks), SHORTEST_SPAN // rows, 4 * bins if fitting else 1)
    span = cdiv(min(span, counters.Counters.CAPACITY), columns) * columns  # or a counter could overflow
    parts = max(cdiv(length, span), 1)
    chosen = counters.choose(
        bins, precise, rows, columns, span if are_few(row_count * length) else min(span, length)
    )
    threads = max(rows * columns // VALUES_A_THREAD, rows * chosen.NODES // TOTALS_A_THREAD)
    length = hinted_if(not are_few(row_count * length), length)
    fixed = {"length": length, "span": span, "sizes": sizes, "x_strides": x_strides, "COLUMNS": columns}
    if weight is not None:
        fixed["weight_strides"] = weight_strides
    totals = {"histograms": row_count, "parts": parts, "values": length, "bins": bins}
    return Spans(blocks * parts, chosen, totals, fixed | {"num_warps": max(threads // 32, 1)})


@triton.jit
def own_span(row_count: tl.int32, length: tl.int64, span: tl.int64, ROWS: tl.constexpr) -> tl.tuple:
    """The number of this program's span, its first row, its rows, which of them exist, and its length."""
    blocks = tl.cdiv(row_count, ROWS)
    part, block = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64)
    rows = block_range(block, ROWS)
    return part, block * ROWS, rows, (rows < row_count)[:, None], tl.minimum(span, length - part * span)


@triton.jit
def span_pointers(
    x_ptr: tl.tensor,
    rows: tl.tensor,
    start: tl.tensor,
    sizes: tl.tuple,
    strides: tl.tuple,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """The pointers of a span's first tile, and the stride along it."""
    return x_ptr + tile_offsets(rows, start + tl.arange(0, COLUMNS), sizes, strides), strides[len(sizes)]


@triton.jit
def load_tile(span: tl.tuple, start: tl.tensor, inside: tl.tensor) -> tl.tensor:
    return tl.load(span[0] + start * span[1], inside, 0)


@triton.jit
def groups_and_lanes(tile: tl.tensor) -> tl.tuple:
    """Which histogram each cell adds to, and which copy of it."""
    cells = tl.arange(0, tile.shape[1])[None, :]
    # A warp's lanes differ in this, whether each loads 1, 2, 4 or 8 neighbours.
    return tl.arange(0, tile.shape[0])[:, None], cells ^ cells >> 5
