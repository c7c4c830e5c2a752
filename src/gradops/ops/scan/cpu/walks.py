"""The loops around a function that advances one lane by one step.

That function takes the state before, a `Cell` and the operands. It writes the step's results, and returns
the new state and the factor by which the old one entered it. States are float64 or complex128.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gradops._core.cpu import TaskKernel, helper
from gradops.ops.scan.cpu.cells import in_whole_row
from gradops.ops.scan.cpu.lanes import Extent, parts
from gradops.ops.scan.cpu.segments import Segments, segment_count, segment_walker, walk_in_segments


def walk(
    kernel: TaskKernel, dim: int, descending: bool, starts: bool, tensors: Sequence[Any], *numbers: Any
) -> None:
    """The kernel's operands are the tensors, of which the first is a contiguous result, and the numbers."""
    out = tensors[0]
    zero, in_a_row = 0j if out.is_complex() else 0.0, segment_count(out, dim)
    for extent, operands in parts(dim, descending, starts, *tensors):
        if in_a_row == 1:
            kernel(extent, zero, None, *operands, *numbers, tasks=extent.tasks, work=out.numel())
        else:
            walk_in_segments(kernel, extent, zero, in_a_row, (*operands, *numbers), out)


def walker(advance: Callable[..., tuple[Any, Any]]) -> Any:
    """The body of a `TaskKernel` for `walk`. Only one that is no closure can be cached."""
    walk_segments = segment_walker(advance)

    @helper
    def walk_rows(task: int, extent: Extent, zero: Any, *operands: Any) -> None:
        blocks = extent.tasks // extent.groups
        # Tasks follow the walk's direction through memory, so that the prefetcher sees unbroken streams.
        group, block = divmod(extent.tasks - 1 - task if extent.direction < 0 else task, blocks)
        if extent.lanes_a_task > 2:
            first = block * extent.lanes_a_task
            states = np.zeros(min(extent.lanes_a_task, extent.lanes - first), type(zero))
            for step in range(extent.steps):
                for lane in range(len(states)):
                    cell = in_whole_row(group, first + lane, step, extent)
                    states[lane], _ = advance(states[lane], cell, *operands)
            return
        # Each step waits for the one before it, and a second lane fills that wait.
        state = other_state = zero
        other = block + blocks
        for step in range(extent.steps):
            state, _ = advance(state, in_whole_row(group, block, step, extent), *operands)
            if other < extent.lanes:
                other_state, _ = advance(other_state, in_whole_row(group, other, step, extent), *operands)

    @helper
    def do_task(task: int, extent: Extent, zero: Any, segments: Segments | None, *operands: Any) -> None:
        if segments is None:
            walk_rows(task, extent, zero, *operands)
        else:
            walk_segments(task, extent, zero, segments, *operands)

    return do_task
