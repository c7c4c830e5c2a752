"""Chooses each level's chunks, and whether threads walk them or scan them."""

import math
from typing import Any, NamedTuple

import torch
import triton.language as tl

from gradops._core.gpu import Launch, index_type
from gradops._core.layout import Layout, cdiv, contiguous, merge_dimensions, next_power_of_two, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.gpu.runs.kernel import reduce_chunks
from gradops.ops.gather.gpu.vectors import in_vectors
from gradops.ops.gather.terms import Reduction

THREADS = 128
CLEARED_A_PROGRAM = 1024
# A chunk leaves two entries, so it must have more. A walk's grows once there are threads to fill the GPU.
SHORTEST_WALK = 16
LONGEST_WALK = 64
ENOUGH_THREADS = 1 << 17
LOADS_AT_ONCE = 8
# Walks of narrow rows read far apart, so those are scanned, by one warp: a scan across warps is slow.
WIDEST_SCAN = 8
LONGEST_SCAN = 256
SCANNED_CELLS = 512

_TRITON_TYPES = {
    torch.float64: tl.float64,
    torch.float32: tl.float32,
    torch.int64: tl.int64,
    torch.int32: tl.int32,
}


class Problem(NamedTuple):
    """The result has the shape (groups, choices, width). `middle` groups in a row share their keys."""

    groups: int
    middle: int
    entries: int
    choices: int
    width: int
    reduce: Reduction
    dtype: torch.dtype

    @property
    def total_type(self) -> torch.dtype:
        return self.dtype if self.dtype in _TRITON_TYPES else torch.float32


class Source(NamedTuple):
    """What a plan needs to know of the terms."""

    table: Layout
    itemsize: int
    leading: int
    """How many of the table's dimensions come before its rows."""
    trailing: int
    heads: int = 1
    gate: str | None = None
    is_transposed: bool = False
    has_index: bool = False


class Level(NamedTuple):
    launch: Launch
    carried: int
    """How many entries it leaves to the next."""
    key_type: torch.dtype


@plan
def plan_levels(problem: Problem, source: Source, clears: bool) -> list[Level]:
    """After the first, all groups are one, and a key is a row of the whole result."""
    chunk, cells = _scanned_tile(problem.width, 1)
    scans = problem.width == cells and problem.entries >= chunk
    levels = [_plan_level(problem, problem, source, scans, clears)]
    while carried := levels[-1].carried:
        flat = problem._replace(groups=1, middle=1, entries=carried, choices=problem.groups * problem.choices)
        totals = Source(contiguous((carried, problem.width)), problem.total_type.itemsize, 0, 1)
        levels.append(_plan_level(problem, flat, totals, True, False))
    return levels


def _plan_level(whole: Problem, level: Problem, source: Source, scans: bool, clears: bool) -> Level:
    groups, middle, entries, choices, width, reduce, _ = level
    vectors = in_vectors(source.table, source.trailing, source.itemsize, width // source.heads)
    sizes, strides, leading = source.table[0], vectors.leading_strides, source.leading
    rows, columns = sizes[leading : len(strides)], width // vectors.length
    if scans:
        chunk, cells = _scanned_tile(width, vectors.length)
        tiles = cdiv(width, cells)
        programs = groups * cdiv(entries, chunk) * tiles
        tiling = {"ROWS": chunk, "CELLS": cells, "LOADS": 0, "num_warps": 1}
    else:
        chunk, tiles = _walk_length(groups * entries, columns), 1
        programs = cdiv(groups * cdiv(entries, chunk) * columns, THREADS)
        tiling = {
            "ROWS": THREADS,
            "CELLS": vectors.length,
            "LOADS": _loads(source, reduce),
            "num_warps": cdiv(THREADS, 32),
        }
    chunks, cleared = cdiv(entries, chunk), groups * choices * columns * clears
    row_count = math.prod(rows)
    integers: dict[str, Any] = {
        "tile_rows": programs * tiling["ROWS"],  # a count of programs could be 1, and compile again
        "cleared": cleared,
        "extent": (groups, middle, entries, chunk, chunks, tiles, choices, row_count, columns, source.heads),
        "segments": (whole.middle, whole.choices),
        "groups": merge_dimensions(sizes[:leading], strides[:leading]),
        "rows": merge_dimensions(rows, strides[leading:]),
        "columns": (vectors.sizes, vectors.strides),
    }
    largest = max(integers["tile_rows"], entries + chunk, groups * choices * columns + CLEARED_A_PROGRAM)
    launch = Launch(
        reduce_chunks,
        programs + cdiv(cleared, CLEARED_A_PROGRAM),
        **{name: unhinted(each) for name, each in integers.items()},
        **tiling,
        REDUCE=reduce,
        GATE=source.gate,
        TRANSPOSED=source.is_transposed,
        ONE_GROUP=groups == 1,
        VECTOR=vectors.length,
        CLEARED=CLEARED_A_PROGRAM,
        NUMBER=index_type(largest),
        TOTAL=_TRITON_TYPES[whole.total_type],
        enable_fp_fusion=not source.gate,
        debug=source.has_index,  # which keeps the assertion
        sanitize_overflow=False,
    )
    key_type = torch.int32 if groups * choices < 2**31 else torch.int64
    return Level(launch, 2 * groups * chunks if chunks > 1 else 0, key_type)


def _scanned_tile(width: int, vector: int) -> tuple[int, int]:
    cells = max(min(next_power_of_two(width), WIDEST_SCAN), vector)
    return min(SCANNED_CELLS // cells, LONGEST_SCAN), cells


def _walk_length(rows: int, columns: int) -> int:
    """Where rows are narrow, neighbouring threads walk different chunks. Short ones keep their keys close."""
    filling = cdiv(rows * columns, ENOUGH_THREADS * LOADS_AT_ONCE) * LOADS_AT_ONCE
    return min(max(filling, SHORTEST_WALK), SHORTEST_WALK * columns, LONGEST_WALK)


def _loads(source: Source, reduce: Reduction) -> int:
    """Fewer steps at once where each takes more registers, so that enough programs run."""
    halvings = (source.has_index or reduce == "mean") + (source.gate is not None)
    return LOADS_AT_ONCE >> halvings
