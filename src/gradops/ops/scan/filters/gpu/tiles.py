"""How a walk reads and writes. A thread walks one chunk of a row, with a tile of steps in registers.

Threads read along time, where steps are neighbours in memory, and then exchange what they have read.
"""

import triton
import triton.language as tl

from gradops._core.gpu import round_down, stacked


@triton.jit
def tile_cells(
    origin: tl.tensor,
    steps: tl.tensor,
    time: tl.tensor,
    REVERSE: tl.constexpr,
    STEPS: tl.constexpr,
    VECTOR: tl.constexpr,
) -> tl.tuple:
    """The offsets of the tile at this time, and which exist, for chunks of `steps` that start at `origin`."""
    column = tl.arange(0, STEPS)[None, :]
    origin, steps = round_down(origin, VECTOR)[:, None], round_down(steps, VECTOR)[:, None]
    if REVERSE:
        return origin + (column - time - STEPS), column - time - STEPS >= -steps
    else:
        return origin + (column + time), column + time < steps


@triton.jit
def load_tile(pointer: tl.tensor, cells: tl.tuple) -> tl.tensor:
    """Steps that do not exist are 0."""
    offsets, exists = cells
    return tl.load(pointer + offsets, mask=exists, other=0.0)


@triton.jit
def steps_of(tile: tl.tensor, REVERSE: tl.constexpr) -> tl.tuple:
    """A tensor of lanes for each step, in the order of travel."""
    if tile.shape[1] == 1:
        return (tl.reshape(tile, [tile.shape[0]]),)
    else:
        lower, upper = tl.split(
            tl.permute(tl.reshape(tile, [tile.shape[0], 2, tile.shape[1] // 2]), (0, 2, 1))
        )
        lowers, uppers = steps_of(lower, REVERSE), steps_of(upper, REVERSE)
        return uppers + lowers if REVERSE else lowers + uppers


@triton.jit
def store_steps(pointer: tl.tensor, cells: tl.tuple, steps: tl.tuple, REVERSE: tl.constexpr) -> None:
    offsets, exists = cells
    in_memory_order: tl.tuple = ()
    for place in tl.static_range(len(steps)):
        in_memory_order += (steps[len(steps) - 1 - place if REVERSE else place],)
    tile = tl.reshape(stacked(in_memory_order), offsets.shape)
    tl.store(pointer + offsets, tile, mask=exists, eviction_policy="evict_first")


@triton.jit
def rounded(value: tl.tensor, pointer: tl.tensor) -> tl.tensor:
    """In the pointer's type. Not every target converts float64 to half precision directly."""
    dtype: tl.constexpr = pointer.dtype.element_ty
    return value if dtype == tl.float64 else value.to(tl.float32).to(dtype)
