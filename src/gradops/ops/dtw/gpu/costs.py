"""Tiles of costs. They are sums over differences, since |x|² + |y|² - 2 x·y cancels for offset data."""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of
from gradops.ops.dtw.gpu.lanes import unstack
from gradops.ops.dtw.gpu.strips import Batch, Pair


class Frames(NamedTuple):
    """One series, or one matrix of costs."""

    ptr: tl.tensor
    strides: tl.tuple
    length: tl.tensor
    width: tl.tensor


@triton.jit
def _frames_of(
    ptr: tl.tensor, number: tl.tensor, sizes: tl.tuple, strides: tl.tuple, length: tl.tensor, width: tl.tensor
) -> Frames:
    return Frames(
        ptr + offset_of(number, sizes, strides), (strides[len(sizes)], strides[len(sizes) + 1]), length, width
    )


@triton.jit
def series_of(x_ptr: tl.tensor, y_ptr: tl.tensor, pair: Pair, batch: Batch, features: tl.tensor) -> tl.tuple:
    """A pair's x and y, or with no y its costs twice."""
    width = pair.columns if y_ptr is None else features
    x = _frames_of(x_ptr, pair.number, batch.sizes, batch.x, pair.rows, width)
    y = x if y_ptr is None else _frames_of(y_ptr, pair.number, batch.sizes, batch.y, pair.columns, width)
    return x, y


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
    RULES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    depth = tl.arange(0, DEPTH)[None, :]
    total = tl.full((rows.shape[0], columns.shape[0]), 0, REAL)
    next_x, next_y = entries(x, rows[:, None], depth), entries(y, columns[:, None], depth)
    sizes_x, sizes_y = tl.zeros_like(next_x), tl.zeros_like(next_y)
    for start in range(DEPTH, x.width + DEPTH, DEPTH):
        if RULES.cosine:
            sizes_x, sizes_y = sizes_x + tl.abs(next_x), sizes_y + tl.abs(next_y)
        of_x, of_y = unstack(next_x.to(REAL)), unstack(next_y.to(REAL))
        # A lone warp has nobody to hide its latency, so it fetches ahead.
        next_x, next_y = entries(x, rows[:, None], start + depth), entries(y, columns[:, None], start + depth)
        for feature in tl.static_range(DEPTH):
            gaps = of_x[feature][:, None] - of_y[feature][None, :]
            total += tl.abs(gaps) if RULES.manhattan else gaps * gaps
    if RULES.cosine:  # as if each side's zero vectors had a direction of their own
        total += (tl.sum(sizes_x, 1) == 0).to(REAL)[:, None] + (tl.sum(sizes_y, 1) == 0).to(REAL)[None, :]
    return total


@triton.jit
def distance_moves(
    series: tl.tuple,
    moves: tl.tuple,
    rows: tl.tensor,
    columns: tl.tensor,
    REAL: tl.constexpr,
    RULES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """How the distances change as x and y move."""
    total = tl.full((rows.shape[0], columns.shape[0]), 0, REAL)
    for start in range(0, series[0].width, DEPTH):
        depth = start + tl.arange(0, DEPTH)[None, :]
        x, dx = _features(series[0], rows, depth), _features(moves[0], rows, depth)
        y, dy = _features(series[1], columns, depth), _features(moves[1], columns, depth)
        for feature in tl.static_range(DEPTH):
            slopes = slopes_of(x[feature][:, None] - y[feature][None, :], RULES)
            total += slopes * (dx[feature][:, None] - dy[feature][None, :])
    return total if RULES.manhattan else 2 * total


@triton.jit
def _features(frames: Frames, rows: tl.tensor, depth: tl.tensor) -> tl.tuple:
    return unstack(entries(frames, rows[:, None], depth))


@triton.jit
def slopes_of(gaps: tl.tensor, RULES: tl.constexpr) -> tl.tensor:
    """The derivatives of a distance's terms, or half of them for squares."""
    return tl.where(gaps > 0, 1.0, tl.where(gaps < 0, -1.0, 0.0)) if RULES.manhattan else gaps
