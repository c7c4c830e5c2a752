"""Reading and writing the operands at one step of one lane."""

from typing import Any, NamedTuple

import numpy as np

from gradops._core.cpu import inlined
from gradops.ops.scan.cpu.lanes import Extent, Strided


class Cell(NamedTuple):
    group: int
    lane: int
    step: int
    """Counted in the order of the walk."""
    extent: Extent
    segment: int
    """Of a row that threads share."""
    segment_start: int
    is_rehearsal: bool
    """Then nothing is written."""


@inlined
def in_whole_row(group: int, lane: int, step: int, extent: Extent) -> Cell:
    return Cell(group, lane, step, extent, 0, 0, False)


@inlined
def _times(index: int, stride: int | None) -> int:
    return index if stride is None else index * stride


@inlined
def _place(operand: Strided, cell: Cell, index: int) -> Any:
    row = operand.start + cell.group * operand.group_stride + _times(cell.lane, operand.lane_stride)
    return np.uint64(row + _times(index, operand.step_stride))  # unsigned: no check for negative indices


@inlined
def _index(cell: Cell, steps_on: int) -> int:
    index = cell.extent.steps - 1 - cell.step if cell.extent.direction < 0 else cell.step
    return index + steps_on * cell.extent.direction


@inlined
def read(operand: Strided, cell: Cell, steps_on: int = 0) -> Any:
    return operand.memory[_place(operand, cell, _index(cell, steps_on))]


@inlined
def read_or(default: Any, operand: Strided | None, cell: Cell, steps_on: int = 0) -> Any:
    return default if operand is None else read(operand, cell, steps_on)


@inlined
def write(operand: Strided | None, cell: Cell, value: Any) -> None:
    if operand is not None and not cell.is_rehearsal:
        operand.memory[_place(operand, cell, _index(cell, 0))] = value


@inlined
def add_to_sum(sums: Strided | None, cell: Cell, value: Any) -> None:
    """There is one sum for each segment."""
    if sums is not None and not cell.is_rehearsal:
        place = _place(sums, cell, cell.segment)
        sums.memory[place] = value if cell.step == cell.segment_start else sums.memory[place] + value


@inlined
def continues(dones: Strided | None, cell: Cell, steps_on: int = 0) -> bool:
    """Whether a step is linked to the one before it in the walk."""
    return cell.step + steps_on > 0 and not read_or(False, dones, cell, steps_on - cell.extent.flag_lag)
