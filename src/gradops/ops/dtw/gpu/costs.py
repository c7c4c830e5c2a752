"""Tiles of costs. They are sums over differences, since |x|² + |y|² - 2 x·y cancels for offset data."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of
from gradops.ops.dtw.gpu.lanes import unstack


class Frames(NamedTuple):
    """One series, or one matrix of costs."""

    ptr: tl.tensor
    strides: tl.tuple
    length: tl.tensor
    width: tl.tensor


@triton.jit
def frames_of(
    ptr: tl.tensor, number: tl.tensor, sizes: tl.tuple, strides: tl.tuple, length: tl.tensor, width: tl.tensor
) -> Frames:
    return Frames(
        ptr + offset_of(number, sizes, strides), (strides[len(sizes)], strides[len(sizes) + 1]), length, width
    )


@triton.jit
def entries(frames: Frames, rows: tl.tensor, columns: tl.tensor) -> tl.tensor:
    """Zero past the length and the width, whatever the padding holds."""
    offsets = rows.to(tl.int64) * frames.strides[0] + columns.to(tl.int64) * frames.strides[1]
    return tl.load(frames.ptr + offsets, (rows < frames.length) & (columns < frames.width), 0)


@triton.jit
def given_costs(costs: Frames, rows: tl.tensor, columns: tl.tensor, REAL: tl.constexpr) -> tl.tensor:
    tile = entries(costs, rows[:, None], columns[None, :]).to(REAL)
    return tl.where(tile == -float("inf"), float("nan"), tile)


@triton.jit
def distances(
    x: Frames,
    y: Frames,
    rows: tl.tensor,
    columns: tl.tensor,
    REAL: tl.constexpr,
    MANHATTAN: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    depth = tl.arange(0, DEPTH)[None, :]
    total = tl.full((rows.shape[0], columns.shape[0]), 0, REAL)
    next_x, next_y = entries(x, rows[:, None], depth), entries(y, columns[:, None], depth)
    for start in range(DEPTH, x.width + DEPTH, DEPTH):
        of_x, of_y = unstack(next_x.to(REAL)), unstack(next_y.to(REAL))
        # A lone warp has nobody to hide its latency, so it fetches ahead.
        next_x, next_y = entries(x, rows[:, None], start + depth), entries(y, columns[:, None], start + depth)
        for feature in tl.static_range(DEPTH):
            gaps = of_x[feature][:, None] - of_y[feature][None, :]
            total += tl.abs(gaps) if MANHATTAN else gaps * gaps
    return total
