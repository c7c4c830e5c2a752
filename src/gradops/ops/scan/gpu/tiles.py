"""Loads and stores tiles in the order of the sweep, so that the arithmetic always runs forward.

Positions count steps in that order. An operand's strides lack the last if it is constant along a row.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops._core.gpu import offset_of, round_down, tile_offsets
from gradops._core.masks.gpu import are_flags


class Tile(NamedTuple):
    rows: tl.tensor
    real: tl.tensor
    first: tl.tensor
    length: tl.tensor
    sizes: tl.tuple


@triton.jit
def step_order(TILING: tl.constexpr) -> tl.tensor:
    """Each column's position in the tile. Triton deals columns to threads in turn, so runs interleave."""
    columns = tl.arange(0, TILING.STEPS)
    RUNS: tl.constexpr = TILING.STEPS // TILING.RUN
    return columns if TILING.RUN == 1 else columns % RUNS * TILING.RUN + columns // RUNS


@triton.jit
def _cells(tile: Tile, strides: tl.tuple, TILING: tl.constexpr, AHEAD: tl.constexpr) -> tl.tuple:
    """The offsets of the cells AHEAD positions on, and which exist.

    Memory is vectorised only upwards. So a descending sweep takes whole vectors from the end, and `_flip`
    turns each around in registers, which costs far less than a reversed `associative_scan`.
    """
    first, length = tile.first, tile.length
    VECTOR: tl.constexpr = TILING.STEP_VECTOR
    slots = step_order(TILING)
    vectors, places = round_down(slots, VECTOR), slots % VECTOR
    if TILING.DESCENDING and VECTOR == 1 and TILING.RUN == 1:
        # This false hint keeps neighbouring threads on one row. It cannot widen a load or a store,
        # because their masks differ from cell to cell.
        steps, order = tl.max_contiguous(length - 1 - AHEAD - first - slots, min(TILING.STEPS, 2)), slots
    elif TILING.DESCENDING:
        steps = round_down(length - first - VECTOR, VECTOR) - vectors + places - AHEAD
        order = vectors + (VECTOR - 1 - places)
    else:
        steps, order = round_down(first, VECTOR) + vectors + places + AHEAD, slots
    remaining = tl.minimum(length - first, 2 * TILING.STEPS).to(tl.int32)
    exists = slots < round_down(remaining, VECTOR)
    if AHEAD > 0:
        exists = order + AHEAD < remaining
    if AHEAD < 0:
        exists &= (order + AHEAD >= 0) | (first > 0)
    return tile_offsets(tile.rows, steps, tile.sizes, strides, VECTOR), tile.real[:, None] & exists[None, :]


@triton.jit
def _flip(values: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    VECTOR: tl.constexpr = TILING.STEP_VECTOR
    if TILING.DESCENDING and VECTOR > 1:
        vectors = tl.reshape(values, (TILING.ROWS, TILING.STEPS // VECTOR, VECTOR))
        values = tl.reshape(tl.flip(vectors, 2), (TILING.ROWS, TILING.STEPS))
    return values


@triton.jit
def _load_unflipped(
    ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr
) -> tl.tensor:
    if len(strides) == len(tile.sizes):
        values = tl.load(ptr + offset_of(tile.rows, tile.sizes, strides)[:, None], tile.real[:, None], 0)
    else:
        offsets, exists = _cells(tile, strides, TILING, AHEAD)
        values = tl.load(ptr + offsets, exists, 0)
    return tl.broadcast_to(values, (TILING.ROWS, TILING.STEPS))


@triton.jit
def load(
    ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr = 0
) -> tl.tensor:
    return _flip(_load_unflipped(ptr, strides, tile, TILING, AHEAD).to(TILING.FLOAT), TILING)


@triton.jit
def load_or(
    number: tl.tensor, ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr
) -> tl.tensor:
    """The operand, or the number if there is none."""
    if ptr is None:
        return tl.full((TILING.ROWS, TILING.STEPS), number, TILING.FLOAT)
    else:
        return load(ptr, strides, tile, TILING)


@triton.jit
def load_flags(
    ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr = 0
) -> tl.tuple:
    """Where flags of any type, or None, are not set. Then which are valid, in no particular order."""
    if ptr is None:
        everywhere = tl.full((TILING.ROWS, TILING.STEPS), True, tl.int1)
        return everywhere, everywhere
    else:
        flags = _load_unflipped(ptr, strides, tile, TILING, AHEAD)
        return _flip((flags != 0).to(tl.int32), TILING) == 0, are_flags(flags)


@triton.jit
def continues(
    dones_ptr: tl.tensor, strides: tl.tuple, tile: Tile, TILING: tl.constexpr, AHEAD: tl.constexpr = 0
) -> tl.tensor:
    """Whether a position is linked to the one before. Of the two, the lower index holds the flag."""
    is_linked, _ = load_flags(dones_ptr, strides, tile, TILING, AHEAD if TILING.DESCENDING else AHEAD - 1)
    return is_linked


@triton.jit
def store(ptr: tl.tensor, strides: tl.tuple, values: tl.tensor, tile: Tile, TILING: tl.constexpr) -> None:
    offsets, exists = _cells(tile, strides, TILING, 0)
    tl.store(ptr + offsets, _flip(values, TILING), exists)
