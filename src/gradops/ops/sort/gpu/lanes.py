"""Deals a tile's rows out in runs of neighbours, one run to each lane.

The runs are a tuple of tensors of shape (rows, lanes): each lane's first value, each one's second, and so on.
Work along a run then needs no exchange between threads.
"""

import triton
import triton.language as tl

from gradops._core.gpu import anchored, stacked
from gradops.ops.sort.gpu.shuffle import POSITION_BITS, before, cummax, positions, suffix_max


@triton.jit
def runs_of(tile: tl.tensor, RUN: tl.constexpr) -> tl.tuple:
    return _unstacked(tile.reshape(tile.shape[0], tile.shape[1] // RUN, RUN))


@triton.jit
def tile_of(runs: tl.tuple) -> tl.tensor:
    return stacked(runs).reshape(runs[0].shape[0], runs[0].shape[1] * len(runs))


@triton.jit
def lane_numbers(like: tl.tensor) -> tl.tensor:
    return anchored(positions(like))


@triton.jit
def _unstacked(cells: tl.tensor) -> tl.tuple:
    ROWS: tl.constexpr = cells.shape[0]
    LANES: tl.constexpr = cells.shape[1]
    if cells.shape[2] == 1:
        return (cells.reshape(ROWS, LANES),)
    else:
        earlier, later = cells.reshape(ROWS, LANES, 2, cells.shape[2] // 2).permute(0, 1, 3, 2).split()
        return _unstacked(earlier) + _unstacked(later)


@triton.jit
def _add_pairs(a: tl.tensor, b: tl.tensor, other_a: tl.tensor, other_b: tl.tensor) -> tl.tuple:
    return a + other_a, b + other_b


@triton.jit
def _in_groups(values: tl.tensor, SPAN: tl.constexpr) -> tl.tensor:
    return values.reshape(values.numel // SPAN, SPAN)


@triton.jit
def _in_each_lane(of_groups: tl.tensor, like: tl.tensor) -> tl.tensor:
    return of_groups[:, None].broadcast_to(of_groups.numel, like.numel // of_groups.numel).reshape(like.shape)


@triton.jit
def group_sums(a: tl.tensor, b: tl.tensor, span: tl.tensor) -> tl.tuple:
    """Two sums over each `span` lanes. Only these branches grow with the spans, not the code around them."""
    for bits in tl.static_range(1, POSITION_BITS + 1):
        if 1 << bits <= a.shape[1]:  # noqa: SIM102 - this test is made when compiling, the next when running
            if 1 << bits == span:
                sums = tl.reduce((_in_groups(a, 1 << bits), _in_groups(b, 1 << bits)), 1, _add_pairs)
                a, b = _in_each_lane(sums[0], a), _in_each_lane(sums[1], b)
    return a, b


@triton.jit
def group_max(values: tl.tensor, span: tl.tensor) -> tl.tensor:
    for bits in tl.static_range(1, POSITION_BITS + 1):
        if 1 << bits <= values.shape[1]:  # noqa: SIM102
            if 1 << bits == span:
                values = _in_each_lane(tl.max(_in_groups(values, 1 << bits), 1), values)
    return values


@triton.jit
def blocks_from(opens: tl.tuple) -> tl.tuple:
    """From runs of flags that mark where a block opens, tiles of each position's block's start and end."""
    RUN: tl.constexpr = len(opens)
    LANES: tl.constexpr = opens[0].shape[1]
    lane = lane_numbers(opens[0])
    latest, earliest = tl.zeros_like(lane), tl.full(lane.shape, LANES * RUN, tl.int32)
    for place in tl.static_range(RUN):
        latest = tl.where(opens[place], lane * RUN + place, latest)
        earliest = tl.where(opens[RUN - 1 - place], lane * RUN + RUN - 1 - place, earliest)
    start = tl.where(lane > 0, before(cummax(latest)), 0)
    end = tl.where(lane + 1 < LANES, -suffix_max(-earliest, tl.minimum(lane + 1, LANES - 1)), LANES * RUN)
    starts: tl.tuple = ()
    ends: tl.tuple = ()
    for place in tl.static_range(RUN):
        start = tl.where(opens[place], lane * RUN + place, start)
        starts, ends = starts + (start,), (end,) + ends  # noqa: RUF005 - Triton cannot unpack
        end = tl.where(opens[RUN - 1 - place], lane * RUN + RUN - 1 - place, end)
    return tile_of(starts), tile_of(ends)
