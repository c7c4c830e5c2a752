"""Hands tensors of any layout to the CPU scans where they lie, as groups of lanes that advance in steps."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from torch import Tensor

from gradops.kit.cpu import Array
from gradops.kit.layout import layout_of, split_rows

# Lanes that lie side by side in memory advance together, up to this many in a task.
WIDEST_TASK = 512


class Strided(NamedTuple):
    """An operand's memory. Steps count in the order of the walk, so their stride may be negative."""

    memory: Array
    start: int
    group_stride: int
    lane_stride: int
    step_stride: int


class Extent(NamedTuple):
    groups: int
    lanes: int
    steps: int
    lanes_a_task: int
    tasks: int
    descending: bool


def parts(
    dim: int, descending: bool, *operands: Tensor | None
) -> Iterator[tuple[Extent, list[Strided | None]]]:
    """For operands that broadcast to the first. There is one part unless the batch has three dimensions."""
    layouts = [layout_of(each) for each in operands]
    shape = layouts[0][0]
    sizes, *strides = split_rows(shape, dim, *layouts)
    if len(sizes) == 1:
        sizes, strides = (1, *sizes), [(0, *each) for each in strides]
    lanes, steps = sizes[-1], shape[dim]
    group_dim = sizes.index(max(sizes[:-1]))
    side_by_side = strides[0][-2] < strides[0][-1]
    width = WIDEST_TASK if side_by_side else 2
    extent = Extent(sizes[group_dim], lanes, steps, width, sizes[group_dim] * -(-lanes // width), descending)

    def locate(tensor: Tensor, own: tuple[int, ...], index: tuple[int, ...]) -> Strided:
        start = sum(place * stride for place, stride in zip(index, own, strict=False))
        if descending:
            return Strided(_memory(tensor), start + (steps - 1) * own[-1], own[group_dim], own[-2], -own[-1])
        return Strided(_memory(tensor), start, own[group_dim], own[-2], own[-1])

    looped = [range(1 if place == group_dim else size) for place, size in enumerate(sizes[:-1])]
    for index in itertools.product(*looped):
        pairs = zip(operands, strides, strict=True)
        yield extent, [None if each is None else locate(each, own, index) for each, own in pairs]


def _memory(tensor: Tensor) -> Array:
    """Everything from the tensor's first element to its last."""
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.detach().as_strided((last + 1,), (1,)).numpy()
