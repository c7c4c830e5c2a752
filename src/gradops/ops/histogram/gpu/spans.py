"""How counting is shared out: each program takes one span of a few rows, a tile at a time."""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core import gpu
from gradops._core.gpu import block_range
from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.rows import tile_shape
from gradops._core.variants import are_few, hinted_if
from gradops.ops.histogram.gpu import counters
from gradops.ops.histogram.gpu.source import Problem

# By the number of atomics that a value takes at most: the values in a tile, and those of one thread.
TILES = {2: (2048, 16), 4: (1024, 8), 48: (512, 4)}
# The compiler would take twice as many, which leaves too few programs running.
REGISTERS = 128
TOTALS_A_THREAD = 16
MOST_TOTALS = 2048
ENOUGH_PROGRAMS = 4096
SHORTEST_SPAN = 8192
# Packed counters need a plane for every two million values. This many of their words stay in the L2 cache.
MOST_PACKED_WORDS = 1 << 22


class Spans(NamedTuple):
    programs: int
    counters: counters.Counters
    totals: dict[str, int]
    """What `Counting` needs to know."""
    fixed: dict[str, Any]
    """The kernel's arguments."""


def plan_spans(problem: Problem, bits: int) -> Spans:
    layout, cells, atomics = problem.rows, problem.cells, problem.terms * cdiv(bits, counters.SHARED_BITS)
    tile, values_a_thread = next(sizes for most, sizes in TILES.items() if atomics <= most)
    row_count, length = layout.row_count, layout.length
    rows, columns = tile_shape(tile, layout)
    if fitting := counters.SHARED_WORDS // next_power_of_two(counters.shared_words(cells, bits)):
        # Shrink the tile until its counters fit in shared memory.
        padded = next_power_of_two(cells)
        rows = min(rows, next_power_of_two(row_count), fitting, max(MOST_TOTALS // padded, 1))
        columns = min(columns, fitting // rows * counters.shares_a_copy(bits))
        # Every thread needs a cell of its own.
        columns = max(columns, 32 // rows, padded // TOTALS_A_THREAD)
    blocks, is_large = cdiv(row_count, rows), not are_few(row_count * length)
    # A span has to repay the writing of its histograms.
    span = max(length // cdiv(ENOUGH_PROGRAMS, blocks), SHORTEST_SPAN // rows, 4 * cells if fitting else 1)
    span = cdiv(min(span, counters.Counters.CAPACITY), columns) * columns  # or a counter could overflow
    parts = max(cdiv(length, span), 1)
    work = (min(span, length) if is_large else span) * problem.terms // 2
    chosen = counters.choose(cells, bits, rows, columns, work)
    if not chosen.SHARED and problem.terms == 2 and bits == counters.ROUGH:
        packed = counters.packed(rows)
        if span <= packed.CAPACITY and length // packed.CAPACITY * cells <= MOST_PACKED_WORDS:
            chosen = packed
    threads = max(rows * columns // values_a_thread, rows * chosen.CELLS // TOTALS_A_THREAD, 32)
    fixed = {
        **problem.fixed(layout),
        "length": hinted_if(is_large, length),
        "span": span,
        "COLUMNS": columns,
        "num_warps": min(threads // 32, gpu.MOST_WARPS),
        **gpu.at_most_registers(min(REGISTERS, 2**16 // threads)),
    }
    totals = {"histograms": row_count, "parts": parts, "values_a_part": span, "cells": cells}
    return Spans(blocks * parts, chosen, totals, fixed)


@triton.jit
def own_span(row_count: tl.int64, length: tl.int64, span: tl.int64, ROWS: tl.constexpr) -> tl.tuple:
    """The number of this program's span, its first row, its rows, which of them exist, and its length."""
    blocks = tl.cdiv(row_count, ROWS)
    part, block = tl.program_id(0) // blocks, (tl.program_id(0) % blocks).to(tl.int64)
    rows = block_range(block, ROWS)
    return part, block * ROWS, rows, (rows < row_count)[:, None], tl.minimum(span, length - part * span)


@triton.jit
def groups_and_lanes(tile: tl.tensor) -> tl.tuple:
    """Which histogram each cell adds to, and which copy of it."""
    cells = tl.arange(0, tile.shape[1])[None, :]
    # A warp's lanes differ in this, whether each loads 1, 2, 4 or 8 neighbours.
    return tl.arange(0, tile.shape[0])[:, None], cells ^ cells >> 5


@triton.jit
def turn_of(lane: tl.tensor, COUNTERS: tl.constexpr) -> tl.tensor:
    """Lanes that share a copy visit a value's cells in different orders, so that equal values seldom meet."""
    return lane // COUNTERS.COPIES if COUNTERS.SHARED and COUNTERS.COPIES < 32 else tl.zeros_like(lane)
