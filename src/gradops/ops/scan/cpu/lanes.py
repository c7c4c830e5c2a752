"""Hands tensors of any layout to the CPU scans where they lie, as groups of lanes that advance in steps."""

import itertools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

from torch import Tensor

from gradops._core.arrays import Array
from gradops._core.layout import Ints, Layout, cdiv, layout_of, plan, span_of, split_rows

# Lanes that lie side by side in memory advance together, up to this many in a task.
WIDEST_TASK = 512


class Strided(NamedTuple):
    """An operand's memory. None stands for a stride of 1, for which Numba then compiles a tighter loop."""

    memory: Array
    start: int
    group_stride: int
    lane_stride: int | None
    step_stride: int | None


class Extent(NamedTuple):
    groups: int
    lanes: int
    steps: int
    lanes_a_task: int
    tasks: int
    direction: int
    flag_lag: int
    """How many steps back in the walk the flag lies that cuts a step off from the one before it: 0 or 1."""


def parts(
    dim: int, descending: bool, starts: bool, *operands: Tensor | None
) -> Iterator[tuple[Extent, list[Strided | None]]]:
    """For operands that broadcast to the first. Two batch dimensions, once merged, make one part."""
    extent, looped, placements = _plan(dim, descending, starts, *map(layout_of, operands))
    memories = [None if each is None else _memory(each) for each in operands]
    for index in itertools.product(*map(range, looped)):
        yield (
            extent,
            [
                None if memory is None else Strided(memory, sum(map(operator.mul, index, outer)), *strides)
                for memory, (outer, *strides) in zip(memories, placements, strict=True)
            ],
        )


@plan
def _plan(dim: int, descending: bool, starts: bool, *layouts: Layout) -> tuple[Extent, Ints, list[Any]]:
    """The extent, the sizes left to loop over, and each operand's strides: that loop's first."""
    shape = layouts[0][0]
    sizes, *strides = split_rows(shape, dim, *layouts)
    if len(sizes) == 1:
        sizes, strides = (1, *sizes), [(0, *each) for each in strides]
    lanes, steps = sizes[-1], shape[dim]
    group_dim = sizes.index(max(sizes[:-1]))
    side_by_side = lanes > 2 and strides[0][-2] < strides[0][-1]
    width = WIDEST_TASK if side_by_side else 2
    groups = sizes[group_dim]
    direction, flag_lag = -1 if descending else 1, int(descending == starts)
    extent = Extent(groups, lanes, steps, width, groups * cdiv(lanes, width), direction, flag_lag)
    looped = tuple(1 if place == group_dim else size for place, size in enumerate(sizes[:-1]))

    # All or none, since each mixture would be compiled anew.
    inner = -2 if side_by_side else -1
    is_dense = all(own[inner] == 1 for own, layout in zip(strides, layouts, strict=True) if layout)

    def placement(own: Ints) -> tuple[Any, ...]:
        lane_and_step: list[int | None] = list(own[-2:])
        if is_dense:
            lane_and_step[inner] = None
        return own[:-2], own[group_dim], *lane_and_step

    return extent, looped, [placement(each) for each in strides]


def _memory(tensor: Tensor) -> Array:
    """Everything from the tensor's first element to its last."""
    if tensor.is_contiguous():
        return tensor.detach().numpy().reshape(-1)
    return tensor.detach().as_strided((span_of(layout_of(tensor)),), (1,)).numpy()
