"""Walks few lanes in parallel in time, where a step is affine in its states.

A first launch finds what each segment of time does to the states: `slopes @ states + offsets`, in float64.
`join` turns the offsets into the states at each segment's end, and the walk then starts from those.
The maps lie as (offsets and then slopes, segments, lanes).
"""

import triton
import triton.language as tl

from gradops._core.gpu import any_lane, block_range


@triton.jit
def own_tiles(
    maps_ptr: tl.tensor, lanes: tl.tensor, tiles: tl.tensor, span: tl.tensor, LANES: tl.constexpr
) -> tl.tuple:
    """This program's lanes, its segment, and that segment's range of tiles in the order of the walk.

    Spare threads repeat the last lane, so nothing needs a mask of lanes.
    """
    blocks = tl.cdiv(lanes, LANES)
    lane = tl.minimum(block_range(tl.program_id(0) % blocks, LANES), lanes - 1)
    segment = tl.cast(tl.program_id(0) // blocks, tl.int64)
    first = segment * span
    end = tl.minimum(first + span, tiles)
    if maps_ptr is not None:
        state = tl.load(maps_ptr + lane)
        has_failed = any_lane(state != state)
        end = tl.where(has_failed, tl.where(segment == 0, tiles, first), end)
    return lane, segment, first, end


@triton.jit
def entering(
    initial: tl.tensor,
    maps_ptr: tl.tensor,
    STATE: tl.constexpr,
    lane: tl.tensor,
    segment: tl.tensor,
    lanes: tl.tensor,
    segments: tl.tensor,
) -> tl.tensor:
    """A state at the start of this segment."""
    if maps_ptr is not None:
        joined = tl.load(maps_ptr + (STATE * segments + segment - 1) * lanes + lane, mask=segment > 0)
        initial = tl.where(segment > 0, joined.to(initial.dtype), initial)
    return initial


@triton.jit
def store_map(
    maps_ptr: tl.tensor,
    entries: tl.tuple,
    lane: tl.tensor,
    segment: tl.tensor,
    lanes: tl.tensor,
    segments: tl.tensor,
) -> None:
    for entry in tl.static_range(len(entries)):
        tl.store(maps_ptr + (entry * segments + segment) * lanes + lane, entries[entry])


@triton.jit
def join(
    maps_ptr: tl.tensor,
    lanes: tl.int32,
    segments: tl.int32,
    STATES: tl.constexpr,
    LARGEST: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    """Composes each map with all before it, by doubling. The first segment began from the true states.

    A NaN or an overflow may be the maps' own, where a plain walk has none. So it leaves NaN for
    `own_tiles`, which then has one program walk those lanes from end to end.
    """
    cell, width = tl.arange(0, CELLS), CELLS // segments
    segment, lane = cell // width, tl.program_id(0) * width + cell % width
    exists = (segment < segments) & (lane < lanes)
    pointers = maps_ptr + segment * lanes + lane
    maps: tl.tuple = ()
    for entry in tl.static_range(STATES * (STATES + 1)):
        maps += (tl.load(pointers + entry * segments * lanes, mask=exists, other=0),)
    distance = 1
    while distance < segments:
        maps = _after(maps, tl.maximum(cell - distance * width, 0), segment >= distance, STATES)
        distance *= 2
    has_failed = False
    for state in tl.static_range(STATES):
        has_failed |= any_lane(exists & ~(tl.abs(maps[state]) <= LARGEST))
    for state in tl.static_range(STATES):
        tl.store(
            pointers + state * segments * lanes, tl.where(has_failed, float("nan"), maps[state]), mask=exists
        )


@triton.jit
def _after(maps: tl.tuple, source: tl.tensor, has_source: tl.tensor, STATES: tl.constexpr) -> tl.tuple:
    """Each map after the one at `source`. Their columns are the offsets, then each state's slopes."""
    composed: tl.tuple = ()
    for column in tl.static_range(STATES + 1):
        earlier: tl.tuple = ()
        for state in tl.static_range(STATES):
            earlier += (tl.gather(maps[column * STATES + state], source, 0),)
        for row in tl.static_range(STATES):
            total = maps[row] if column == 0 else tl.zeros_like(maps[row])
            for state in tl.static_range(STATES):
                total += maps[(state + 1) * STATES + row] * earlier[state]
            composed += (tl.where(has_source, total, maps[column * STATES + row]),)
    return composed
