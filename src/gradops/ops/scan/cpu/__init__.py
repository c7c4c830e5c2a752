"""The scans in Numba: one pass, with the state in float64.

Each is a function that advances one lane by one step. `_walker` puts the loops around it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import filling, readable
from gradops._core.cpu import TaskKernel, helper, inlined
from gradops.ops.scan.cpu.lanes import Extent, Strided, parts
from gradops.ops.scan.reference import checked_flags


class Cell(NamedTuple):
    group: int
    lane: int
    step: int
    """Counted in the order of the walk."""
    extent: Extent


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    out: Tensor,
) -> None:
    with filling(out) as result:
        inputs = readable(x), _readable_beside(x, gates), dones, _readable_beside(x, initial)
        for extent, operands in parts(dim, reverse, result, *inputs):
            _scan_lanes(extent, *operands, discount, tasks=extent.tasks, work=x.numel())


def scan_backward(
    grad: Tensor,
    gates: Tensor,
    dones: Tensor | None,
    initial: Tensor | None,
    states: Tensor | None,
    dim: int,
    reverse: bool,
    by_x: Tensor,
    by_gates: Tensor,
) -> None:
    inputs = (
        readable(grad),
        _readable_beside(grad, gates),
        dones,
        _readable_beside(grad, initial),
        readable(states),
    )
    is_summed = by_gates.shape[dim] < grad.shape[dim]
    with filling(by_x) as x_buffer, filling(by_gates, torch.float64 if is_summed else None) as gates_buffer:
        for extent, operands in parts(
            dim, not reverse, x_buffer, None if states is None else gates_buffer, *inputs
        ):
            _backward_lanes(extent, *operands, tasks=extent.tasks, work=grad.numel())


def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: float,
    lam: float,
    dim: int,
    advantages: Tensor,
    returns: Tensor,
) -> None:
    inputs = map(
        readable, (rewards, values, next_values, *checked_flags(terminated, truncated), gammas, lams)
    )
    with filling(advantages) as estimates, filling(returns) as targets:
        for extent, operands in parts(dim, True, estimates, targets, *inputs):
            _gae_lanes(extent, *operands, gamma, lam, tasks=extent.tasks, work=rewards.numel())


def _readable_beside(x: Tensor, tensor: Tensor | None) -> Tensor | None:
    """In x's type, which saves compiling another kernel, unless that would round it."""
    return None if tensor is None else readable(tensor, torch.promote_types(tensor.dtype, x.dtype))


@inlined
def _times(index: int, stride: int | None) -> int:
    return index if stride is None else index * stride


@inlined
def _place(operand: Strided, cell: Cell, steps_on: int) -> Any:
    step = cell.step + steps_on
    index = cell.extent.steps - 1 - step if cell.extent.descending else step
    row = operand.start + cell.group * operand.group_stride + _times(cell.lane, operand.lane_stride)
    return np.uint64(row + _times(index, operand.step_stride))  # unsigned: no check for negative indices


@inlined
def _read(operand: Strided, cell: Cell, steps_on: int = 0) -> float:
    return operand.memory[_place(operand, cell, steps_on)]


@inlined
def _read_or(default: float, operand: Strided | None, cell: Cell, steps_on: int = 0) -> float:
    return default if operand is None else _read(operand, cell, steps_on)


@inlined
def _write(operand: Strided, cell: Cell, value: float) -> None:
    operand.memory[_place(operand, cell, 0)] = value


@inlined
def _continues(dones: Strided | None, cell: Cell, steps_on: int) -> bool:
    """Whether a step is linked to the one before it. Of the two, the lower index holds the flag."""
    flag_at = steps_on if cell.extent.descending else steps_on - 1
    return cell.step + steps_on > 0 and not _read_or(False, dones, cell, flag_at)


@inlined
def _scan_step(
    before: float,
    cell: Cell,
    out: Strided,
    x: Strided,
    gates: Strided | None,
    dones: Strided | None,
    initial: Strided | None,
    discount: float,
) -> float:
    state, gate = np.float64(_read(x, cell)), np.float64(_read_or(discount, gates, cell))
    if _continues(dones, cell, 0):
        state += gate * before
    elif initial is not None and cell.step == 0:
        state += gate * _read(initial, cell)
    _write(out, cell, state)
    return state


@inlined
def _times_state(gradient: float, state: float) -> float:
    """A gate on a zero state has no effect, even if the next state's gradient overflows."""
    return 0.0 if state == 0 else gradient * state


@inlined
def _backward_step(
    before: float,
    cell: Cell,
    by_x: Strided,
    by_gates: Strided | None,
    grad: Strided,
    gates: Strided,
    dones: Strided | None,
    initial: Strided | None,
    states: Strided | None,
) -> float:
    """The walk runs against the scan, so the state that a gate multiplied lies one step on."""
    total = np.float64(_read(grad, cell))
    if _continues(dones, cell, 0):
        total += _read(gates, cell, -1) * before
    _write(by_x, cell, total)
    if by_gates is not None:
        by_gate = 0.0
        if cell.step == cell.extent.steps - 1:
            if initial is not None:
                by_gate = _times_state(total, _read(initial, cell))
        elif _continues(dones, cell, 1):
            by_gate = _times_state(total, _read_or(0.0, states, cell, 1))
        is_summed = _times(1, by_gates.step_stride) == 0 and cell.step > 0
        _write(by_gates, cell, by_gate + _read(by_gates, cell) if is_summed else by_gate)
    return total


@inlined
def _gae_step(
    later: float,
    cell: Cell,
    advantages: Strided,
    returns: Strided,
    rewards: Strided,
    values: Strided,
    next_values: Strided,
    terminated: Strided,
    truncated: Strided | None,
    gammas: Strided | None,
    lams: Strided | None,
    gamma: float,
    lam: float,
) -> float:
    value, discount = np.float64(_read(values, cell)), np.float64(_read_or(gamma, gammas, cell))
    # Reading first and selecting after leaves no branch to keep the loop from vectorising.
    future, decay = discount * _read(next_values, cell), discount * _read_or(lam, lams, cell)
    has_future = _read(terminated, cell) == 0
    advantage = _read(rewards, cell) - value + (future if has_future else 0.0)
    advantage += decay * later if has_future & _continues(truncated, cell, 0) else 0.0
    _write(advantages, cell, advantage)
    _write(returns, cell, advantage + value)
    return advantage


def _walker(advance: Callable[..., float]) -> Any:
    @helper
    def walk(task: int, extent: Extent, *operands: Any) -> None:
        blocks = extent.tasks // extent.groups
        # Tasks follow the walk's direction through memory, so that the prefetcher sees unbroken streams.
        group, block = divmod(extent.tasks - 1 - task if extent.descending else task, blocks)
        if extent.lanes_a_task > 2:
            first = block * extent.lanes_a_task
            states = np.zeros(min(extent.lanes_a_task, extent.lanes - first))
            for step in range(extent.steps):
                for lane in range(len(states)):
                    states[lane] = advance(states[lane], Cell(group, first + lane, step, extent), *operands)
            return
        # Each step waits for the one before it, and a second lane fills that wait.
        state = other_state = 0.0
        other = block + blocks
        for step in range(extent.steps):
            state = advance(state, Cell(group, block, step, extent), *operands)
            if other < extent.lanes:
                other_state = advance(other_state, Cell(group, other, step, extent), *operands)

    return walk


_walk_scan, _walk_backward, _walk_gae = map(_walker, (_scan_step, _backward_step, _gae_step))


# Only a function that is no closure can be cached.
@TaskKernel
def _scan_lanes(task: int, extent: Extent, *operands: Any) -> None:
    _walk_scan(task, extent, *operands)


@TaskKernel
def _backward_lanes(task: int, extent: Extent, *operands: Any) -> None:
    _walk_backward(task, extent, *operands)


@TaskKernel
def _gae_lanes(task: int, extent: Extent, *operands: Any) -> None:
    _walk_gae(task, extent, *operands)
