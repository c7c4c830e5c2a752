"""How kernels cover contiguous rows: a tile is a run of places by some of their features."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import Launch, any_lane
from gradops._core.layout import cdiv, next_power_of_two, plan
from gradops._core.variants import unhinted
from gradops.ops.sort.permutation import arrangement

START, END, ORDER = map(tl.constexpr, (arrangement.START, arrangement.END, arrangement.ORDER))
RATE, COUNT, NOTES = map(tl.constexpr, (arrangement.RATE, arrangement.COUNT, arrangement.NOTES))

# A tile's loops run as long as its longest range, so it is small. One warp needs no barrier to find that.
CELLS = 64
WARPS = 1
MOST_FEATURES = 64
# Rows of up to twice this length share tiles, each taking this many places.
SHORT_RUN = 16
# A search first looks this far, which at usual strengths is far enough.
LEAP = tl.constexpr(8)

Shape = tuple[int, int, int]
"""Rows, places and features."""


@dataclass(frozen=True)
class Tile:
    places: int
    run: int
    features: int


class Cells(NamedTuple):
    row: tl.tensor
    place: tl.tensor
    real: tl.tensor
    feature: tl.tensor
    has_feature: tl.tensor
    n: tl.tensor
    features: tl.tensor


class Keys(NamedTuple):
    """Each cell's sorted row."""

    ptr: tl.tensor
    rate: tl.tensor


def feature_tile(features: int) -> int:
    return min(next_power_of_two(features), MOST_FEATURES)


def feature_blocks(features: int) -> int:
    return cdiv(features, feature_tile(features))


def tiles_over(shape: Shape, places: int, run: int) -> tuple[int, Tile]:
    """How many tiles cover it, if each has so many places, in runs of this length from each of its rows."""
    row_count, n, features = shape
    count = cdiv(row_count, places // run) * cdiv(n, run) * feature_blocks(features)
    return count, Tile(places, run, feature_tile(features))


@plan
def cell_launch(kernel: Any, shape: Shape) -> Launch:
    row_count, n, features = unhinted(shape)
    places = max(CELLS // feature_tile(features), 1)
    programs, tile = tiles_over(shape, places, min(places, SHORT_RUN) if n <= 2 * SHORT_RUN else places)
    return Launch(kernel, programs, row_count=row_count, n=n, features=features, TILE=tile, num_warps=WARPS)


@triton.jit
def own_cells(row_count: tl.int64, n: tl.int32, features: tl.int64, TILE: tl.constexpr) -> Cells:
    """A cell that is not real still has a row that exists."""
    if TILE.features == 1:
        features = tl.full((), 1, tl.int64)  # a constant, which saves a product in every address
    blocks, runs = ((features - 1) // TILE.features + 1).to(tl.int32), tl.cdiv(n, TILE.run)
    number, lane = tl.program_id(0) // blocks, tl.arange(0, TILE.places)[:, None]
    row = tl.full((1, 1), TILE.places // TILE.run, tl.int64) * (number // runs)
    if TILE.run < TILE.places:
        row += lane // TILE.run
    # Otherwise loads at these places get another layout than those at computed ones, which costs shuffles.
    place = tl.max_contiguous(number % runs * TILE.run + lane % TILE.run, (1, 1))
    feature = (tl.program_id(0) % blocks).to(tl.int64) * TILE.features + tl.arange(0, TILE.features)[None, :]
    real = (row < row_count) & (place < n)
    return Cells(tl.minimum(row, row_count - 1), place, real, feature, feature < features, n, features)


@triton.jit
def at(ptr: tl.tensor, cells: Cells, place: tl.tensor) -> tl.tensor:
    """The cells' features at a place in their rows."""
    return ptr + (cells.row * cells.n * cells.features + cells.feature) + place * cells.features


@triton.jit
def load_at(ptr: tl.tensor, cells: Cells, place: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(at(ptr, cells, place), wanted & cells.has_feature, 0).to(tl.float64)


@triton.jit
def plane(ptr: tl.tensor, cells: Cells, WHICH: tl.constexpr, PLANES: tl.constexpr) -> tl.tensor:
    """Where one plane of each cell's row starts."""
    return ptr + (cells.row * PLANES + WHICH) * cells.n


@triton.jit
def open_keys(ordered_ptr: tl.tensor, notes_ptr: tl.tensor, cells: Cells) -> Keys:
    rate = tl.load(notes_ptr + cells.row * NOTES + RATE)
    return Keys(ordered_ptr + cells.row * cells.n, rate)


@triton.jit
def kept_count(notes_ptr: tl.tensor, cells: Cells) -> tl.tensor:
    return tl.load(notes_ptr + cells.row * NOTES + COUNT).to(tl.int32)


@triton.jit
def gain(keys: Keys) -> tl.tensor:
    """The rate, but 0 at strength 0, where a window holds only ties and nothing has a gradient."""
    return tl.where(tl.abs(keys.rate) == math.inf, 0, keys.rate)


@triton.jit
def distance(first: tl.tensor, second: tl.tensor, rate: tl.tensor) -> tl.tensor:
    """Ties are 0 apart, even if they or the rate are infinite."""
    return tl.where(first == second, 0, (second.to(tl.float64) - first.to(tl.float64)) * rate)


@triton.jit
def times(weight: tl.tensor, values: tl.tensor) -> tl.tensor:
    """A weight of 0 stops even NaN."""
    return tl.where(weight == 0, 0, weight * values)


@triton.jit
def run_length(
    ptr: tl.tensor, SIDE: tl.constexpr, most: tl.tensor, TEST: tl.constexpr, given: tl.tuple
) -> tl.tensor:
    """How many of the `most` neighbours to one side pass `TEST(neighbour, given)`. Those must come first."""
    step = 1
    goes_on = True
    while goes_on:
        step *= LEAP
        goes_on = any_lane((most >= step) & TEST(tl.load(ptr + SIDE * step, most >= step, 0), given))
    found = tl.zeros_like(most)
    while step > 1:
        step //= 2
        tried = found + step
        passes = (tried <= most) & TEST(tl.load(ptr + SIDE * tried, tried <= most, 0), given)
        found = tl.where(passes, tried, found)
    return found


@triton.jit
def is_near(key: tl.tensor, given: tl.tuple) -> tl.tensor:
    """Whether it is less than 1 from the given key, at the given rate."""
    other, rate = given
    return tl.abs(distance(other, key, rate)) < 1
