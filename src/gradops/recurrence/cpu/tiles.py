"""How the generated kernels read and write. A task walks a block of lanes, a chunk of steps at a time.

It works on tiles in which lanes are neighbours, so its loops vectorise whatever the operands' strides.
An operand's `rows` are its memory, the block's first place there, and the strides of lanes and of time.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numba
from numba.extending import intrinsic

from gradops._core.arrays import Array
from gradops._core.private.numba import helper

WIDTH = 128
"""The most lanes in a block."""

Rows = tuple[Array, int, int, int]


@intrinsic(prefer_literal=True)
def new_tile(typing: Any, steps: Any, dtype: Any) -> Any:
    """It lies on the stack, where the compiler can see that it overlaps no other. It cannot hold bools."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        with builder.goto_entry_block():
            tile = builder.alloca(context.get_data_type(dtype.dtype), steps.literal_value * WIDTH)
        tile.align = 64
        return tile

    return numba.types.CPointer(dtype.dtype)(steps, dtype), generate


def exact(function: Callable[..., Any]) -> Any:
    """Inlined without fused products, so that a step rounds as in torch, and as it does when replayed."""
    return helper(function, forceinline=True, _nrt=False)


_apart = partial(helper, _nrt=False)


@exact
def where(condition: bool, yes: Any, no: Any) -> Any:
    return yes if condition else no


@exact
def own_lanes(task: int, sizes: Array, width: int) -> tuple[int, int, int]:
    """A block lies along the last size. Its place in the others, its first lane, and how many it has."""
    blocks = (sizes[-1] + width - 1) // width
    first = task % blocks * width
    return task // blocks, first, min(sizes[-1] - first, width)


@_apart
def rows_of(data: Array, strides: Array, sizes: Array, outer: int, first: int) -> Rows:
    place = first * strides[-2]
    for dim in range(len(sizes) - 2, -1, -1):
        place += outer % sizes[dim] * strides[dim]
        outer //= sizes[dim]
    return data, place, strides[-2], strides[-1]


@_apart
def load_steps(tile: Any, rows: Rows, lanes: int, start: int, count: int) -> None:
    data, place, lane_stride, time_stride = rows
    place += start * time_stride
    if lane_stride == 1:
        for step in range(count):
            for lane in range(lanes):
                tile[step * WIDTH + lane] = data[numba.uint64(place + step * time_stride + lane)]
    else:
        for lane in range(lanes):
            for step in range(count):
                tile[step * WIDTH + lane] = data[
                    numba.uint64(place + step * time_stride + lane * lane_stride)
                ]


@_apart
def store_steps(tile: Any, rows: Rows, lanes: int, start: int, count: int) -> None:
    data, place, lane_stride, time_stride = rows
    place += start * time_stride
    if lane_stride == 1:
        for step in range(count):
            for lane in range(lanes):
                data[numba.uint64(place + step * time_stride + lane)] = tile[step * WIDTH + lane]
    else:
        for lane in range(lanes):
            for step in range(count):
                data[numba.uint64(place + step * time_stride + lane * lane_stride)] = tile[
                    step * WIDTH + lane
                ]
