"""The scans in Numba. Each is a function that advances one lane by one step, with `walks` around it."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arrays import filling, readable
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.layout import resized
from gradops.ops.scan.cpu.cells import Cell, add_to_sum, continues, read, read_or, write
from gradops.ops.scan.cpu.lanes import Strided
from gradops.ops.scan.cpu.segments import segment_count
from gradops.ops.scan.cpu.walks import walk, walker


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    starts: bool,
    log_gates: bool,
    out: Tensor,
    state: Tensor | None = None,
) -> None:
    with filling(out) as result:
        tensors = result, readable(x), _readable_beside(x, gates), dones, _readable_beside(x, initial)
        walk(_scan_lanes, dim, reverse, starts, tensors, discount, log_gates or None)
        if state is not None:  # half precision has yet to be rounded
            state.copy_(result.narrow(dim, 0 if reverse else -1, 1))


scan_with_state = scan


def scan_backward(
    grad: Tensor,
    gates: Tensor,
    dones: Tensor | None,
    initial: Tensor | None,
    states: Tensor | None,
    dim: int,
    reverse: bool,
    starts: bool,
    log_gates: bool,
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

    def fill(by_each_gate: Tensor | None, sums: Tensor | None) -> None:
        with filling(by_x) as result:
            tensors = result, by_each_gate, sums, *inputs
            walk(_backward_lanes, dim, not reverse, starts, tensors, log_gates or None)

    if states is None:
        fill(None, None)
    elif by_gates.shape == grad.shape:
        with filling(by_gates) as result:
            fill(result, None)
    else:
        in_a_row, dtype = segment_count(by_x, dim), torch.promote_types(grad.dtype, torch.float64)
        fill(None, sums := grad.new_empty(resized(grad.shape, dim, in_a_row), dtype=dtype))
        by_gates.copy_(sums if in_a_row == 1 else sums.sum(dim, keepdim=True))


def _readable_beside(x: Tensor, tensor: Tensor | None) -> Tensor | None:
    """In x's type, which saves compiling another kernel, unless that would round it."""
    return None if tensor is None else readable(tensor, torch.promote_types(tensor.dtype, x.dtype))


@inlined
def _gate(given: Any, log_gates: bool | None) -> Any:
    """None stands for False, which then is known when compiling."""
    return given if log_gates is None else math.exp(given)


@inlined
def _scan_step(
    before: Any,
    cell: Cell,
    out: Strided,
    x: Strided,
    gates: Strided | None,
    dones: Strided | None,
    initial: Strided | None,
    discount: float,
    log_gates: bool | None,
) -> tuple[Any, Any]:
    wide = type(before)
    state, gate = wide(read(x, cell)), _gate(wide(read_or(discount, gates, cell)), log_gates)
    is_linked = continues(dones, cell)
    if is_linked:
        state += gate * before
    elif initial is not None and cell.step == 0:  # noqa: SIM102
        if cell.extent.flag_lag or not read_or(False, dones, cell):
            state += gate * read(initial, cell)
    write(out, cell, state)
    return state, gate if is_linked else wide(0)


@inlined
def _backward_step(
    before: Any,
    cell: Cell,
    by_x: Strided,
    by_gates: Strided | None,
    sums: Strided | None,
    grad: Strided,
    gates: Strided,
    dones: Strided | None,
    initial: Strided | None,
    states: Strided | None,
    log_gates: bool | None,
) -> tuple[Any, Any]:
    """The walk runs against the scan, so the state that a gate multiplied lies one step on."""
    wide = type(before)
    total, gate = wide(read(grad, cell)), wide(0)
    # Reading first and selecting after leaves no branch to keep the loop from vectorising.
    if cell.step > 0:
        gate = _gate(wide(read(gates, cell, -1)), log_gates).conjugate()
        total, gate = (total + gate * before, gate) if continues(dones, cell) else (total, wide(0))
    write(by_x, cell, total)
    if states is not None:
        state = wide(0)
        if cell.step < cell.extent.steps - 1:
            state = wide(read(states, cell, 1))
            state = state if continues(dones, cell, 1) else wide(0)
        elif not cell.extent.flag_lag or not read_or(False, dones, cell):
            state = wide(read_or(0.0, initial, cell))
        weight = total if log_gates is None else total * _gate(wide(read(gates, cell)), log_gates)
        # A gate on a zero state has no effect, even if the next state's gradient overflows.
        by_gate = wide(0) if state == 0 else weight * state.conjugate()
        write(by_gates, cell, by_gate)
        add_to_sum(sums, cell, by_gate)
    return total, gate


_walk_scan, _walk_backward = walker(_scan_step), walker(_backward_step)


@TaskKernel
def _scan_lanes(task: int, *arguments: Any) -> None:
    _walk_scan(task, *arguments)


@TaskKernel
def _backward_lanes(task: int, *arguments: Any) -> None:
    _walk_backward(task, *arguments)
