"""Chooses the tiles of a sweep, and whether to split its rows. Tuned on an H100 and an H200."""

import math
from typing import NamedTuple

from gradops._core.gpu import CAN_FETCH_AHEAD
from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.variants import is_small, tile_length

THREADS_A_WARP = 32
SMALLEST_TILE = 1024
LARGEST_TILE = 4096
# A small problem waits only for its slowest thread. Few cells also compile soonest.
SMALL_CELLS_A_THREAD = 4
# Memory is kept busy once all programs together have about this many cells on their way.
CELLS_IN_FLIGHT = 1 << 21
# Fewer programs than this cannot hide each other's waits, so each fetches two tiles ahead, in shared memory.
ENOUGH_PROGRAMS = 400
FETCHED_TILE_BYTES = 40 * 1024
# With fewer still, reading long rows twice in segments beats leaving multiprocessors idle.
FEWEST_PROGRAMS = 64
SHORTEST_SPLIT = 1 << 16
SEGMENT_PROGRAMS = 4096
STEPS_A_SUMMARY = 16
SUMMARIES_A_TILE = 256
# Runs need enough rows side by side to fill whole sectors of memory.
FEWEST_ROWS_IN_RUNS = 16
# Longer windows raise fewer false doubts, and cost more shuffles.
WINDOW = 32
# A careful pass has tiles so many times shorter. As a retry, it must not add registers to the quick one.
CAREFUL_SHORTENING = 2
RETRY_SHORTENING = 8
MOST_CAREFUL_STEPS = 1024


class Problem(NamedTuple):
    row_count: int
    length: int
    side_by_side: int
    """How many rows are neighbours in memory: 1 unless time is an outer dimension."""
    row_vector: int
    """How many of those a thread loads at once."""
    transposes: bool
    """Whether some operands run along the rows in memory, and others across them."""
    itemsize: int
    widest_itemsize: int
    operands: int
    """The number of inputs that vary along a row."""


class Shape(NamedTuple):
    rows: int
    steps: int
    warps: int
    segments: int = 1
    stages: int = 1
    run: int = 1

    @property
    def cells_a_thread(self) -> int:
        return self.rows * self.steps // (self.warps * THREADS_A_WARP)


def choose_shape(problem: Problem) -> Shape:
    if is_small(problem.row_count, problem.length):
        steps = tile_length(problem.row_count, problem.length)
        warps = cdiv(steps, THREADS_A_WARP * SMALL_CELLS_A_THREAD)
        return Shape(max(THREADS_A_WARP // steps, 1), steps, warps)
    # Rows that are not whole vectors straddle sectors of memory, which costs a wide tile less.
    wanted = problem.row_count // (512 if problem.row_vector > 1 else 128)
    widest = 32 if problem.transposes else _clamp(next_power_of_two(wanted), 32, 128)
    across = min(next_power_of_two(problem.side_by_side), widest)
    # More operands leave registers for fewer cells.
    weight = 1 if problem.operands == 1 else 2 if problem.operands < 4 else 4
    tile, segments, stages = _fill_the_gpu(problem, across, weight)
    steps = _clamp(tile // across, 1, next_power_of_two(problem.length))
    if across == 1:
        rows = max(min(tile, SMALLEST_TILE) // steps, 1)
        return Shape(
            rows, steps, _clamp(rows * steps // (1024 if weight == 1 else 256), 1, 8), segments, stages
        )

    rows = max(across, SMALLEST_TILE // weight // steps)
    bytes_a_warp = 1024 if weight == 4 or problem.row_vector == 1 else 4096
    warps = 4 if stages > 1 else _clamp(rows * steps * problem.itemsize // bytes_a_warp, 1, 8)
    runs = warps * THREADS_A_WARP * problem.row_vector // rows
    in_runs = 1 < runs < steps and across >= FEWEST_ROWS_IN_RUNS and not problem.transposes
    return Shape(rows, steps, warps, segments, stages, steps // runs if in_runs else 1)


def careful_shape(shape: Shape, is_retry: bool) -> Shape:
    shortening = RETRY_SHORTENING if is_retry else CAREFUL_SHORTENING
    return _shortened(shape, _clamp(shape.steps // shortening, 1, MOST_CAREFUL_STEPS))._replace(stages=1)


def widened_shape(shape: Shape) -> Shape:
    """For narrower data that is computed in float64, where a cell takes twice the registers."""
    if shape.cells_a_thread <= 8:
        return shape
    if shape.run == 1 and shape.warps < 8:
        return shape._replace(warps=2 * shape.warps)
    return _shortened(shape, max(shape.steps // 2, 1))


def shape_with_distances(shape: Shape, length: int) -> Shape:
    """Their arithmetic leaves too few programs to hide each other's waits, so a row fetches a tile ahead."""
    loops_alone = shape.rows == shape.segments == shape.stages == 1 and length > LARGEST_TILE // 2
    return shape._replace(steps=LARGEST_TILE // 2, stages=2) if loops_alone and CAN_FETCH_AHEAD else shape


def _shortened(shape: Shape, steps: int) -> Shape:
    return shape._replace(steps=steps, run=max(shape.run * steps // shape.steps, 1))


def _fill_the_gpu(problem: Problem, across: int, weight: int) -> tuple[int, int, int]:
    """The cells in a tile, the segments in a row and the tiles under way, for tiles of `across` rows."""
    programs = cdiv(problem.row_count, across)
    if programs < FEWEST_PROGRAMS and across * problem.length >= SHORTEST_SPLIT:
        segments = _clamp(math.isqrt(problem.length // STEPS_A_SUMMARY), 1, SEGMENT_PROGRAMS // programs)
        return (LARGEST_TILE if across == 1 else LARGEST_TILE // 2) // weight, segments, 1
    loads_vectors = across == 1 or (problem.row_vector > 1 and not problem.transposes)
    if programs < ENOUGH_PROGRAMS and loads_vectors and CAN_FETCH_AHEAD:
        cell_bytes = problem.operands * max(problem.widest_itemsize, 4)
        return next_power_of_two(FETCHED_TILE_BYTES // cell_bytes + 1) // 2, 1, 3
    if across == 1:
        return LARGEST_TILE if weight == 1 or problem.length <= LARGEST_TILE else LARGEST_TILE // 2, 1, 1
    tile = _clamp(next_power_of_two(CELLS_IN_FLIGHT // programs), SMALLEST_TILE, LARGEST_TILE)
    return tile // max(weight * problem.itemsize // 4, 1), 1, 1


def _clamp(value: int, lowest: int, highest: int) -> int:
    return min(max(value, lowest), highest)
