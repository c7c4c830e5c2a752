"""Chooses the tiles of a sweep, and whether its programs loop or look back. Tuned on an H200."""

from typing import NamedTuple

from gradops._core.gpu import CAN_FETCH_AHEAD
from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.variants import is_small, tile_length

WARP = 32
# Longer runs leave fewer maps to compose, and registers for fewer programs.
RUN_BYTES, SHORT_RUN = 128, 8
# A small problem waits only for its slowest thread. Short runs also compile soonest.
SMALL_RUN = 4
# Programs cannot be started fast enough for smaller tiles.
SMALLEST_TILE = 1024
# Memory is kept busy by so many threads that loop, or by a quarter of them if they fetch tiles ahead.
ENOUGH_THREADS = 1 << 18
# With fewer programs than this, it pays to give each tile its own, unless a row has few tiles.
ENOUGH_PROGRAMS, FEW_TILES, FEW_CHAINS = 300, 8, 6
# The anchors of a row wait for each other in turn, so all rows' windows together must hold so many cells.
CELLS_IN_WINDOWS, MOST_POSTS_A_THREAD, WIDEST_WINDOW = 1 << 19, 8, 512


class Problem(NamedTuple):
    items: int
    lanes: int
    length: int
    lane_vector: int
    step_vector: int
    transposes: bool
    """Whether some operands run along time in memory, and others across lanes."""
    is_aligned: bool
    """Whether a thread's loads are wide enough to be fetched ahead."""
    cell_bytes: int
    """Of the inputs that vary in time, as they are held in registers."""

    @property
    def run(self) -> int:
        return max(RUN_BYTES // next_power_of_two(self.cell_bytes), 2)

    @property
    def is_light(self) -> bool:
        return self.cell_bytes <= 4

    @property
    def longest(self) -> int:
        return max(next_power_of_two(self.length), 2)

    def programs(self, lanes: int) -> int:
        return self.items * cdiv(self.lanes, lanes)


class Shape(NamedTuple):
    items: int
    lanes: int
    steps: int
    run: int
    threads: int
    is_direct: bool = False
    """Whether threads load their own runs. Else they load in the order of memory, and exchange cells."""
    window: int = 0
    """How far a tile looks back, or 0 if programs loop."""
    stages: int = 1


def choose_shape(problem: Problem) -> Shape:
    if is_small(problem.items * problem.lanes, problem.length):
        steps = tile_length(problem.items, problem.length)
        return _one_tile(1, steps, min(steps, SMALL_RUN), WARP)
    lanes = min(next_power_of_two(problem.lanes), WARP)
    programs, can_fetch = problem.programs(lanes), problem.is_aligned and CAN_FETCH_AHEAD
    is_long = problem.length * lanes > FEW_TILES * 4 * WARP * problem.run
    if lanes == WARP:
        enough = ENOUGH_PROGRAMS // 3 if can_fetch else ENOUGH_PROGRAMS
    else:
        enough = ENOUGH_PROGRAMS if can_fetch and not problem.is_light else 4 * ENOUGH_PROGRAMS
    if is_long and programs < enough:
        return _looking_back(problem, lanes)
    fetches = can_fetch and (programs < ENOUGH_PROGRAMS or not problem.is_light)
    suits_direct = problem.lanes > WARP or problem.lane_vector == 1 or problem.length <= 2 * SHORT_RUN
    if lanes == WARP and suits_direct and not problem.transposes and not fetches:
        return _direct(problem)
    return _looping(problem, lanes, fetches)


def _one_tile(lanes: int, steps: int, run: int, fewest_threads: int) -> Shape:
    threads = max(lanes * steps // run, fewest_threads)
    return Shape(threads * run // (lanes * steps), lanes, steps, run, threads)


def _looping(problem: Problem, lanes: int, fetches: bool) -> Shape:
    cells, run = lanes * problem.longest, problem.run
    wanted = ENOUGH_THREADS // (4 if fetches else 1) // problem.programs(lanes)
    threads = _clamp(next_power_of_two(wanted), WARP, 4 * WARP)
    is_well_filled = 10 * problem.length > 7 * problem.longest
    if cells <= run * (4 * WARP if is_well_filled else threads):
        run = min(run, max(problem.longest // 4, SHORT_RUN), problem.longest)
        return _one_tile(lanes, problem.longest, run, _clamp(SMALLEST_TILE // run, 2 * WARP, 4 * WARP))
    if lanes > 1 and fetches:
        threads, run = 4 * WARP, run * (2 if threads == 4 * WARP and run <= SHORT_RUN else 1)
    elif lanes * problem.lane_vector >= 2 * WARP:
        threads = max(threads, 2 * WARP)
    if problem.is_light and threads <= 2 * WARP and (lanes > 1 or cells <= 2 * WARP * run):
        run //= 2
    return Shape(1, lanes, threads * run // lanes, run, threads, stages=3 if fetches else 1)


def _direct(problem: Problem) -> Shape:
    """Rows of lanes that are not whole vectors straddle sectors of memory, which costs a wide tile less."""
    lanes, vector, threads = min(next_power_of_two(problem.lanes), 4 * WARP), problem.lane_vector, 4 * WARP
    while lanes > WARP and problem.programs(lanes) < ENOUGH_PROGRAMS // 2:
        lanes //= 2
    run = max(problem.run // 2 if problem.is_light else problem.run // vector, 2)
    if problem.length <= 2 * SHORT_RUN:
        run = min(run, max(SHORT_RUN // max(vector // 2, 1), 2))
        return Shape(threads * vector // lanes, lanes, run, run, threads, is_direct=True)
    if vector > 1 and (lanes < 4 * WARP or problem.length <= 4 * run):
        run = min(run, SHORT_RUN) if problem.programs(lanes) > 4 * ENOUGH_PROGRAMS else run
    elif vector == 1 and problem.is_light and lanes == 4 * WARP and problem.length > 8 * run:
        threads, run = 8 * WARP, 2 * run
    return Shape(1, lanes, threads * vector // lanes * run, run, threads, is_direct=True)


def _looking_back(problem: Problem, lanes: int) -> Shape:
    """Each block of rows is a chain of tiles. The fewer the chains, the larger their tiles must be."""
    if problem.is_light and problem.lanes > 4 * WARP and problem.programs(lanes) > 4 * FEW_CHAINS:
        lanes *= 2
    is_wide, chains = 2 * lanes >= WARP, problem.programs(lanes)
    is_starved = lanes > 1 and chains <= FEW_CHAINS and problem.is_light
    threads = (8 if is_starved and is_wide else 4) * WARP
    has_long_runs = is_starved or not problem.is_light or (lanes > 1 and problem.lane_vector > 1)
    run = problem.run * (2 if has_long_runs else 1)
    is_direct = is_wide and problem.lane_vector == 1 and not problem.transposes
    runs = threads // lanes
    cells = CELLS_IN_WINDOWS * (2 if is_starved and is_wide else 1)
    wanted = next_power_of_two(cells // (chains * threads * run))
    widest = min(runs * (MOST_POSTS_A_THREAD // (1 if problem.is_light else 2)), WIDEST_WINDOW)
    return Shape(1, lanes, runs * run, run, threads, is_direct, _clamp(wanted, max(runs, WARP // 4), widest))


def _clamp(value: int, lowest: int, highest: int) -> int:
    return min(max(value, lowest), highest)
