"""Moves values to their places. The reference explains the sums."""

import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort.permutation.gpu.cells import (
    END,
    START,
    Cells,
    Keys,
    at,
    distance,
    kept_count,
    open_keys,
    own_cells,
    plane,
)
from gradops.ops.sort.permutation.gpu.tree import level_sum, range_sum


class Window(NamedTuple):
    start: tl.tensor
    end: tl.tensor
    centre: tl.tensor
    key: tl.tensor
    """Its first."""
    share: tl.tensor
    """That key's."""


@triton.jit
def open_window(
    windows_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    keys: Keys,
    cells: Cells,
    place: tl.tensor,
    wanted: tl.tensor,
) -> Window:
    """It is empty past a row's end."""
    wanted &= place < cells.n
    start = tl.load(plane(windows_ptr, cells, START, 3) + place, wanted, place)
    end = tl.load(plane(windows_ptr, cells, END, 3) + place, wanted, place)
    centre = tl.load(plane(centres_ptr, cells, 0, 1) + place, wanted, 0)
    share = (place - start).to(tl.float64) / tl.maximum(end - start, 1) + centre
    return Window(start, end, centre, tl.load(keys.ptr + start, start < end, 0), share)


@triton.jit
def share_of(key: tl.tensor, window: Window, keys: Keys) -> tl.tensor:
    return window.share - distance(window.key, key, keys.rate)


@triton.jit
def level_weight(window: Window, following: Window, keys: Keys) -> tl.tensor:
    """That of the keys which are in both windows. If there are none, those between them have the weight 1."""
    return tl.where(following.start < window.end, following.share - share_of(following.key, window, keys), 1)


@triton.jit
def finished(result: tl.tensor, is_kept: tl.tensor, keys: Keys) -> tl.tensor:
    return tl.where(is_kept, tl.where(keys.rate == keys.rate, result, math.nan), 0)


@triton.jit
def mix_values(
    leaves_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    ordered_ptr: tl.tensor,
    windows_ptr: tl.tensor,
    centres_ptr: tl.tensor,
    notes_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    cells = own_cells(row_count, n, features, TILE)
    keys = open_keys(ordered_ptr, notes_ptr, cells)
    is_kept = cells.real & (cells.place < kept_count(notes_ptr, cells))
    window = open_window(windows_ptr, centres_ptr, keys, cells, cells.place, is_kept)
    following = open_window(windows_ptr, centres_ptr, keys, cells, cells.place + is_kept, is_kept)
    low, high = tl.minimum(window.end, following.start), tl.maximum(window.end, following.start)
    falling = share_of(tl.load(keys.ptr + high, high < following.end, 0), following, keys)
    total = level_sum(leaves_ptr, nodes_ptr, cells, low, high, level_weight(window, following, keys))
    total += range_sum(leaves_ptr, nodes_ptr, cells, window.start, low, 1 - window.share, 1.0, keys)
    total += range_sum(leaves_ptr, nodes_ptr, cells, high, following.end, falling, -1.0, keys)
    tl.store(at(out_ptr, cells, cells.place), finished(total, is_kept, keys), cells.real & cells.has_feature)


@triton.jit
def sum_ranges(
    leaves_ptr: tl.tensor,
    nodes_ptr: tl.tensor,
    ranges_ptr: tl.tensor,
    out_ptr: tl.tensor,
    row_count: tl.int64,
    n: tl.int32,
    features: tl.int64,
    TILE: tl.constexpr,
) -> None:
    cells = own_cells(row_count, n, features, TILE)
    start = tl.load(plane(ranges_ptr, cells, START, 2) + cells.place, cells.real, 0)
    end = tl.load(plane(ranges_ptr, cells, END, 2) + cells.place, cells.real, 0)
    total = level_sum(leaves_ptr, nodes_ptr, cells, start, end, 1.0)
    tl.store(at(out_ptr, cells, cells.place), total, cells.real & cells.has_feature)
