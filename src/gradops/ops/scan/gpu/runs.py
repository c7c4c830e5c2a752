"""Scans a tile. Each thread walks a run of steps from a state of 0, and again from the true one.

In between, the runs' maps are composed across threads. Only those need more range and digits than the
data has, since the errors of the second walk end with its run.
"""

import triton
import triton.language as tl

from gradops._core.gpu import anchored, stacked
from gradops.ops.scan.gpu.look_back import publish_state, state_before
from gradops.ops.scan.gpu.maps import Map, accumulate, apply, last_of, map_of
from gradops.ops.scan.gpu.numbers import cast, plus, product, select, zero_unless
from gradops.ops.scan.gpu.tiles import Tile


@triton.jit
def starting_state(initial: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    """From cells that are constant in time, the state to carry into the first tile."""
    runs = [part.reshape(part.shape[0], 1, part.shape[2]) for part in cast(initial, TILING.CARRY)]
    return [
        part.broadcast_to(TILING.OUTER, TILING.RUNS if TILING.IN_WARPS else 1, TILING.INNER) for part in runs
    ]


@triton.jit
def scan_tile(
    gates: tl.tuple,
    values: tl.tuple,
    linked: tl.tensor,
    state: tl.tuple,
    board_ptr: tl.tensor,
    tile: Tile,
    TILING: tl.constexpr,
    CONTINUES: tl.constexpr = True,
) -> tl.tuple:
    """The states after each step, those before it, and the state to carry into the next tile.

    A row's first gate is ignored unless it CONTINUES from one.
    """
    gates, values, links = _places(gates, TILING), _places(values, TILING), _places((linked,), TILING)
    run, first_gates = _run_numbers(TILING), gates
    if not CONTINUES:
        first_gates = (zero_unless((run > 0) | (tile.number > 0), gates[0]),) + gates[1:]  # noqa: RUF005

    value, is_whole = cast(values[0], TILING.SUMMARY), links[0][0]
    value = [part.broadcast_to(TILING.OUTER, TILING.RUNS, TILING.INNER) for part in value]
    for place in tl.static_range(1, len(values)):
        value = _step(value, gates[place], values[place], links[place][0], TILING)
        is_whole &= links[place][0]
    maps = map_of(first_gates, value, is_whole, TILING)

    if board_ptr is None:
        first = Map(maps.gate, maps.exponent, select(run == 0, apply(maps, state, TILING.PLAIN), maps.value))
        ends = accumulate(first, TILING.PLAIN).value
    else:
        maps = accumulate(maps, TILING.PLAIN)
        state = state_before(board_ptr, maps, state, tile, TILING)
        ends = apply(maps, state, TILING.PLAIN)
        publish_state(board_ptr, ends, tile, TILING)
    if TILING.IN_WARPS:  # the first run gets the last one's end, which is what it needs in the next tile
        earlier = ((run - 1) & (TILING.RUNS - 1)).broadcast_to(ends[0].shape)
        befores = [tl.gather(part, earlier, 1) for part in ends]
        carried = befores
    else:
        befores, carried = [_shifted(part) for part in cast(ends, TILING.FLOAT)], last_of(ends)

    states: tl.tuple = (select(run == 0, cast(state, TILING.FLOAT), cast(befores, TILING.FLOAT)),)
    for place in tl.static_range(len(values)):
        states += (_step(states[place], first_gates[place], values[place], links[place][0], TILING),)
    return _cells(states[1:], TILING), _cells(states[: len(values)], TILING), carried


@triton.jit
def gates_of(given: tl.tuple, DTYPE: tl.constexpr, TILING: tl.constexpr) -> tl.tuple:
    """No longer as logarithms."""
    if not TILING.LOG_GATES:
        return cast(given, DTYPE)
    elif DTYPE == TILING.FLOAT:
        return (tl.exp(given[0].to(DTYPE)),)
    else:  # only near 1 do the digits matter, and there a series is far quicker than float64's exp
        x = given[0].to(TILING.FLOAT)
        is_near, less_one = tl.abs(x) < 1 / 32, x + x * x * (1 / 2 + x * (1 / 6 + x * (1 / 24)))
        return (tl.where(is_near, less_one, tl.exp(x)).to(DTYPE) + is_near.to(DTYPE),)


@triton.jit
def _run_numbers(TILING: tl.constexpr) -> tl.tensor:
    if TILING.DIRECT:
        return tl.arange(0, TILING.RUNS)[None, :, None]
    else:
        index = anchored(tl.arange(0, TILING.ITEMS * TILING.RUNS * TILING.LANES))
        return (index % TILING.RUNS).reshape(TILING.OUTER, TILING.RUNS, 1)


@triton.jit
def _step(
    state: tl.tuple, gate: tl.tuple, value: tl.tuple, linked: tl.tensor, TILING: tl.constexpr
) -> tl.tuple:
    """In the state's type."""
    value = cast(value, state[0].dtype)
    return select(linked, plus(product(state, gates_of(gate, state[0].dtype, TILING)), value), value)


@triton.jit
def _shifted(ends: tl.tensor) -> tl.tensor:
    """Each run's predecessor's. `tl.gather` would crowd all the runs into one warp."""
    if ends.shape[1] == 1:
        return ends
    else:
        return tl.associative_scan((ends, ends, tl.full(ends.shape, True, tl.int1)), 1, _last_two)[0]


@triton.jit
def _last_two(
    before: tl.tensor,
    last: tl.tensor,
    is_alone: tl.tensor,
    next_before: tl.tensor,
    next_last: tl.tensor,
    next_is_alone: tl.tensor,
) -> tl.tuple:
    return tl.where(next_is_alone, last, next_before), next_last, is_alone & False


@triton.jit
def _places(cells: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    """For each place of a run, in the order of the sweep, its parts of shape (OUTER, runs, INNER)."""
    parts = [_unstacked(part, TILING.RUN) for part in cells]
    places: tl.tuple = ()
    for place in tl.static_range(len(parts[0])):
        places += ([part[TILING.RUN - 1 - place if TILING.DESCENDING else place] for part in parts],)
    return places


@triton.jit
def _cells(places: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    cells: tl.tuple = ()
    for part in tl.static_range(len(places[0])):
        own: tl.tuple = ()
        for place in tl.static_range(len(places)):
            own += (places[TILING.RUN - 1 - place if TILING.DESCENDING else place][part],)
        cells += (stacked(own).reshape(TILING.OUTER, TILING.RUNS, TILING.INNER, TILING.RUN),)
    return cells


@triton.jit
def _unstacked(cells: tl.tensor, RUN: tl.constexpr) -> tl.tuple:
    """Splitting is what makes Triton deal each run to one thread."""
    OUTER: tl.constexpr = cells.shape[0]
    RUNS: tl.constexpr = cells.shape[1]
    INNER: tl.constexpr = cells.shape[2]
    if RUN == 1:
        return (cells.reshape(OUTER, RUNS, INNER),)
    elif cells.shape[3] == 1:
        return _unstacked(cells, RUN // 2) + _unstacked(cells, RUN // 2)
    else:
        earlier, later = cells.reshape(OUTER, RUNS, INNER, 2, RUN // 2).permute(0, 1, 2, 4, 3).split()
        return _unstacked(earlier, RUN // 2) + _unstacked(later, RUN // 2)
