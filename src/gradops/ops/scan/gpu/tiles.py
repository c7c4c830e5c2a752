"""Loads and stores tiles, in whichever order suits each operand's memory.

A tile's cells have the shape (OUTER, runs, INNER, places): its steps are cut into runs, and a place is a
step of a run. Runs follow the order of the sweep, so the steps that do not exist come last. Places follow
the order of memory, which is vectorised only upwards.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of, round_down


class Extent(NamedTuple):
    item_count: int
    lane_count: int
    length: int
    item_sizes: tuple[int, ...]
    lane_sizes: tuple[int, ...]


class Strides(NamedTuple):
    """None stands for neighbours in memory, and then the other strides count whole vectors."""

    items: tuple[int, ...]
    lanes: tuple[int, ...] | None
    steps: tuple[int, ...] | None
    """Empty if the operand is constant in time."""


class Tile(NamedTuple):
    first_item: tl.tensor
    first_lane: tl.tensor
    number: tl.tensor
    """How many tiles the sweep has passed before it."""
    block: tl.tensor
    """The number of its rows, among all tiles' rows."""
    extent: Extent


@triton.jit
def load(
    ptr: tl.tensor,
    strides: Strides,
    tile: Tile,
    TILING: tl.constexpr,
    AHEAD: tl.constexpr = 0,
    PARTS: tl.constexpr = 1,
) -> tl.tuple:
    """The parts of the cells that lie AHEAD steps on in the sweep, in their own type. Absent ones are 0."""
    if TILING.TESTS_TILES and _is_inside(tile, TILING, AHEAD):
        parts = _load(_cells(ptr, strides, tile, TILING, AHEAD, PARTS, True), PARTS)
    else:
        parts = _load(_cells(ptr, strides, tile, TILING, AHEAD, PARTS, False), PARTS)
    return [_as_tile(part, strides, TILING) for part in parts]


@triton.jit
def store(ptr: tl.tensor, strides: Strides, cells: tl.tuple, tile: Tile, TILING: tl.constexpr) -> None:
    parts = [_as_flat(part.to(ptr.dtype.element_ty), strides, TILING) for part in cells]
    if TILING.TESTS_TILES and _is_inside(tile, TILING, 0):
        _store(_cells(ptr, strides, tile, TILING, 0, len(parts), True), parts)
    else:
        _store(_cells(ptr, strides, tile, TILING, 0, len(parts), False), parts)


@triton.jit
def _load(cells: tl.tuple, PARTS: tl.constexpr) -> tl.tuple:
    cells_ptr, exists = cells
    if PARTS == 1:
        return (tl.load(cells_ptr, exists, 0),)
    else:
        return tl.split(tl.load(cells_ptr[:, None] + tl.arange(0, 2), exists[:, None], 0))


@triton.jit
def _store(cells: tl.tuple, parts: tl.tuple) -> None:
    cells_ptr, exists = cells
    if len(parts) == 1:
        tl.store(cells_ptr, parts[0], exists)
    else:
        tl.store(cells_ptr[:, None] + tl.arange(0, 2), tl.join(parts[0], parts[1]), exists[:, None])


@triton.jit
def _is_inside(tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr) -> tl.tensor:
    """Whether all its items exist, and all its steps unless it is the only tile. That saves a test a cell."""
    has_items = tile.first_item + TILING.ITEMS <= tile.extent.item_count
    if TILING.ONE_TILE:
        return has_items
    else:
        return (
            has_items
            & (_remaining(tile, TILING) >= TILING.STEPS + AHEAD * (AHEAD > 0))
            & (tile.number >= -AHEAD)
        )


@triton.jit
def store_rows(
    ptr: tl.tensor, rows: tl.tuple, column: tl.tensor, columns: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> None:
    """One number for each of the tile's (items, lanes), into a matrix with a row for each."""
    items = tile.first_item + tl.arange(0, TILING.ITEMS)[:, None]
    lanes = tile.first_lane + tl.arange(0, TILING.LANES)[None, :]
    offsets = (items.to(tl.int64) * tile.extent.lane_count + lanes) * columns + column
    exists = (items < tile.extent.item_count) & (lanes < tile.extent.lane_count)
    for part in tl.static_range(len(rows)):
        tl.store(ptr + offsets * len(rows) + part, rows[part].reshape(exists.shape), exists)


@triton.jit
def sum_of_steps(cells: tl.tensor) -> tl.tensor:
    return tl.sum(tl.sum(cells, 3), 1)


@triton.jit
def steps_left(tile: Tile, TILING: tl.constexpr) -> tl.tensor:
    """After each cell in the sweep: 0 at a row's last step, and negative past it. Large counts are capped."""
    return _remaining(tile, TILING) - 1 - _positions(TILING)


@triton.jit
def is_first(tile: Tile, TILING: tl.constexpr) -> tl.tensor:
    return (_positions(TILING) == 0) & (tile.number == 0)


@triton.jit
def _positions(TILING: tl.constexpr) -> tl.tensor:
    place = tl.arange(0, TILING.RUN)
    if TILING.DESCENDING:
        place = TILING.RUN - 1 - place
    return tl.arange(0, TILING.RUNS)[None, :, None, None] * TILING.RUN + place[None, None, None, :]


@triton.jit
def _remaining(tile: Tile, TILING: tl.constexpr) -> tl.tensor:
    remaining = tile.extent.length - tile.number.to(TILING.INDEX) * TILING.STEPS
    return tl.minimum(remaining, 2 * TILING.STEPS).to(tl.int32)


@triton.jit
def _cells(
    ptr: tl.tensor,
    strides: Strides,
    tile: Tile,
    TILING: tl.constexpr,
    AHEAD: tl.constexpr,
    PARTS: tl.constexpr,
    INSIDE: tl.constexpr,
) -> tl.tuple:
    """Their addresses, and which exist. Only flat ones does every Triton deal out in order."""
    item_count, lane_count, length, item_sizes, lane_sizes = tile.extent
    IS_CONSTANT: tl.constexpr = strides.steps is not None and len(strides.steps) == 0
    VECTOR: tl.constexpr = (
        TILING.STEP_VECTOR if strides.steps is None else TILING.LANE_VECTOR if strides.lanes is None else 1
    )
    UNITS: tl.constexpr = _units(IS_CONSTANT, strides.steps is None, TILING)
    index = tl.arange(0, TILING.ITEMS * TILING.LANES * (1 if IS_CONSTANT else TILING.STEPS))
    item, lane = _digit(index, UNITS[0], TILING.ITEMS), _digit(index, UNITS[1], TILING.LANES)
    exists = tile.first_lane + lane < round_down(lane_count, TILING.LANE_VECTOR)
    if not INSIDE:
        exists &= item < tl.minimum(item_count - tile.first_item, TILING.ITEMS).to(tl.int32)
    offsets = _offsets(tile.first_item, item, item_sizes, strides.items) * VECTOR
    if strides.lanes is None:
        offsets += tile.first_lane.to(tl.int64) + lane
    else:
        offsets += _offsets(tile.first_lane, lane, lane_sizes, strides.lanes) * VECTOR
    if IS_CONSTANT:
        return ptr + offsets * PARTS, exists
    else:
        # Steps count upwards in memory, from the tile's first run.
        own_run, known_run = _split_digit(index, UNITS[2], TILING.RUNS, TILING.THREADS * VECTOR)
        own, known = _split_digit(index, UNITS[3], TILING.RUN, TILING.THREADS * VECTOR)
        own += own_run * (-TILING.RUN if TILING.DESCENDING else TILING.RUN)
        known += known_run * (-TILING.RUN if TILING.DESCENDING else TILING.RUN)
        first = tile.number.to(tl.int64) * TILING.STEPS + AHEAD
        remaining = round_down(_remaining(tile, TILING), TILING.STEP_VECTOR) - AHEAD
        if TILING.DESCENDING:
            first = round_down(length, TILING.STEP_VECTOR) - TILING.RUN - first
        if TILING.ONE_TILE or not INSIDE:
            step, bound = own, TILING.RUN - remaining if TILING.DESCENDING else remaining
            if strides.steps is None and VECTOR > 1:  # only against one bound does Triton test a whole vector
                step += known
            else:
                bound -= known
            exists &= step >= bound if TILING.DESCENDING else step < bound
            if AHEAD < 0:
                exists &= (own + known != (TILING.RUN - 1 if TILING.DESCENDING else 0)) | (tile.number > 0)
        stride = 1 if strides.steps is None else tl.cast(strides.steps[0], tl.int64) * VECTOR
        offsets += (first + own) * stride
        return ptr + (offsets + known.to(tl.int64) * stride) * PARTS, exists


@triton.jit
def _offsets(first: tl.tensor, within: tl.tensor, sizes: tl.tuple, strides: tl.tuple) -> tl.tensor:
    if len(sizes) == 1:  # apart, since a product is dear and a thread's cells share the first
        return first.to(tl.int64) * strides[0] + within.to(tl.int64) * strides[0]
    else:
        return offset_of(first + within, sizes, strides)


@triton.constexpr_function
def _units(is_constant: bool, is_along_time: bool, tiling: Any) -> tuple[int, ...]:
    """How many flat cells lie between neighbouring items, lanes, runs and places."""
    lanes, runs, run = tiling.LANES, tiling.RUNS, tiling.RUN
    if is_constant:
        return lanes, 1
    if is_along_time:
        return lanes * runs * run, runs * run, run, 1
    if tiling.DIRECT:
        return lanes * runs, 1, lanes, tiling.ITEMS * lanes * runs
    return lanes * runs * run, 1, lanes * run, lanes


@triton.jit
def _split_digit(index: tl.tensor, UNIT: tl.constexpr, BASE: tl.constexpr, DEALT: tl.constexpr) -> tl.tuple:
    """The part that is a thread's own, and the part that the compiler knows, if a round deals DEALT cells."""
    OWN: tl.constexpr = 1 if DEALT <= UNIT else BASE if DEALT >= UNIT * BASE else DEALT // UNIT
    return _digit(index, UNIT, OWN), _digit(index, UNIT * OWN, BASE // OWN) * OWN


@triton.jit
def _digit(index: tl.tensor, UNIT: tl.constexpr, BASE: tl.constexpr) -> tl.tensor:
    return tl.zeros_like(index) if BASE == 1 else index // UNIT % BASE


@triton.jit
def _as_tile(flat: tl.tensor, strides: Strides, TILING: tl.constexpr) -> tl.tensor:
    if strides.steps is not None and len(strides.steps) == 0:
        return flat.reshape(TILING.OUTER, 1, TILING.INNER, 1)
    else:
        if strides.steps is None:
            cells = flat.reshape(TILING.OUTER, TILING.INNER, TILING.RUNS, TILING.RUN).permute(0, 2, 1, 3)
        elif TILING.DIRECT:
            cells = flat.reshape(TILING.RUN, TILING.ITEMS, TILING.RUNS, TILING.LANES).permute(1, 2, 3, 0)
        else:
            cells = flat.reshape(TILING.ITEMS, TILING.STEPS, TILING.LANES).permute(0, 2, 1)
        return cells.reshape(TILING.OUTER, TILING.RUNS, TILING.INNER, TILING.RUN)


@triton.jit
def _as_flat(cells: tl.tensor, strides: Strides, TILING: tl.constexpr) -> tl.tensor:
    if strides.steps is None:
        cells = cells.permute(0, 2, 1, 3)
    elif TILING.DIRECT:
        cells = cells.permute(3, 0, 1, 2)
    else:
        cells = cells.reshape(TILING.ITEMS, TILING.LANES, TILING.STEPS).permute(0, 2, 1)
    return cells.reshape(cells.numel)
