"""The three scans, each a `sweep` with its own way to read and write a tile.

Each names its operands in a class, which also serves for their strides. A field with a default has none.
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.scan.gpu.sweep import Extent, sweep
from gradops.ops.scan.gpu.tiles import Tile, continues, load, load_flags, load_or, step_order, store


class _Scan(NamedTuple):
    out: tl.tensor
    x: tl.tensor
    gates: tl.tensor
    dones: tl.tensor
    initial: tl.tensor
    discount: tl.tensor = None


@triton.jit
def scan(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    dones_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    discount: tl.float64,
    summaries_ptr: tl.tensor,
    gate_limit: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    operands, strides = _Scan(out_ptr, x_ptr, gates_ptr, dones_ptr, initial_ptr, discount), _Scan(*strides)
    sweep(_read_scan, _write_scan, operands, strides, None, summaries_ptr, gate_limit, extent, TILING, RETRY)


@triton.jit
def _read_scan(operands: _Scan, strides: _Scan, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    x = load(operands.x, strides.x, tile, TILING)
    gates = load_or(operands.discount, operands.gates, strides.gates, tile, TILING)
    if operands.initial is not None:
        is_first = (step_order(TILING)[None, :] == 0) & (tile.first == 0)
        x = tl.where(is_first, gates * load(operands.initial, strides.initial, tile, TILING) + x, x)
    return gates, x, continues(operands.dones, strides.dones, tile, TILING), x, True


@triton.jit
def _write_scan(
    operands: _Scan, strides: _Scan, states: tl.tensor, x: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> None:
    store(operands.out, strides.out, states, tile, TILING)


class _Grad(NamedTuple):
    by_x: tl.tensor
    grad: tl.tensor
    gates: tl.tensor
    dones: tl.tensor
    initial: tl.tensor
    states: tl.tensor
    by_gates: tl.tensor = None


@triton.jit
def scan_backward(
    by_x_ptr: tl.tensor,
    grad_ptr: tl.tensor,
    gates_ptr: tl.tensor,
    dones_ptr: tl.tensor,
    initial_ptr: tl.tensor,
    states_ptr: tl.tensor,
    by_gates_ptr: tl.tensor,
    sums_ptr: tl.tensor,
    summaries_ptr: tl.tensor,
    gate_limit: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    """Given the states, it also writes the gates' gradient: cell by cell, or summed by row and segment."""
    operands = _Grad(by_x_ptr, grad_ptr, gates_ptr, dones_ptr, initial_ptr, states_ptr, by_gates_ptr)
    strides = _Grad(*strides)
    sweep(
        _read_grad, _write_grad, operands, strides, sums_ptr, summaries_ptr, gate_limit, extent, TILING, RETRY
    )


@triton.jit
def _read_grad(operands: _Grad, strides: _Grad, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    """This runs against the scan: a gate lies one position back, and the state it multiplied one ahead."""
    grad = load(operands.grad, strides.grad, tile, TILING)
    gates = load(operands.gates, strides.gates, tile, TILING, -1)
    multiplied = grad if operands.states is None else load(operands.states, strides.states, tile, TILING, 1)
    return gates, grad, continues(operands.dones, strides.dones, tile, TILING), multiplied, True


@triton.jit
def _write_grad(
    operands: _Grad, strides: _Grad, by_x: tl.tensor, multiplied: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> tl.tensor:
    """Returns the gates' gradient, if there are states."""
    by_gates = tl.zeros_like(by_x)
    if operands.states is not None:
        remaining = tl.minimum(tile.length - 1 - tile.first, TILING.STEPS).to(tl.int32)
        order = step_order(TILING)[None, :]
        linked = (order < remaining) & continues(operands.dones, strides.dones, tile, TILING, 1)
        if operands.initial is not None:
            is_end = order == remaining
            multiplied = tl.where(is_end, load(operands.initial, strides.initial, tile, TILING), multiplied)
            linked |= is_end
        if TILING.CAREFUL:  # a gate on a zero state has no effect, though the state's gradient overflows
            linked &= multiplied != 0
        by_gates = tl.where(linked, by_x * multiplied, 0)
        if operands.by_gates is not None:
            store(operands.by_gates, strides.by_x, by_gates, tile, TILING)
    store(operands.by_x, strides.by_x, by_x, tile, TILING)
    return by_gates


class _Gae(NamedTuple):
    advantages: tl.tensor
    rewards: tl.tensor
    own_values: tl.tensor  # Triton's tuples keep the name `values` for themselves
    next_values: tl.tensor
    terminated: tl.tensor
    truncated: tl.tensor
    gammas: tl.tensor
    lams: tl.tensor
    returns: tl.tensor = None
    gamma: tl.tensor = None
    lam: tl.tensor = None


@triton.jit
def gae(
    advantages_ptr: tl.tensor,
    returns_ptr: tl.tensor,
    rewards_ptr: tl.tensor,
    values_ptr: tl.tensor,
    next_values_ptr: tl.tensor,
    terminated_ptr: tl.tensor,
    truncated_ptr: tl.tensor,
    gammas_ptr: tl.tensor,
    lams_ptr: tl.tensor,
    gamma: tl.float64,
    lam: tl.float64,
    summaries_ptr: tl.tensor,
    gate_limit: tl.tensor,
    extent: Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    inputs = rewards_ptr, values_ptr, next_values_ptr, terminated_ptr, truncated_ptr, gammas_ptr, lams_ptr
    operands, strides = _Gae(advantages_ptr, *inputs, returns_ptr, gamma, lam), _Gae(*strides)
    sweep(_read_gae, _write_gae, operands, strides, None, summaries_ptr, gate_limit, extent, TILING, RETRY)


@triton.jit
def _read_gae(operands: _Gae, strides: _Gae, tile: Tile, TILING: tl.constexpr) -> tl.tuple:
    rewards = load(operands.rewards, strides.rewards, tile, TILING)
    values = load(operands.own_values, strides.own_values, tile, TILING)
    next_values = load(operands.next_values, strides.next_values, tile, TILING)
    has_future, valid_terminated = load_flags(operands.terminated, strides.terminated, tile, TILING)
    is_uncut, valid_truncated = load_flags(operands.truncated, strides.truncated, tile, TILING)
    gammas = load_or(operands.gamma, operands.gammas, strides.gammas, tile, TILING)
    if operands.gammas is None and operands.lams is None:
        gates = tl.full(gammas.shape, operands.gamma * operands.lam, TILING.FLOAT)  # rounded once
    else:
        gates = gammas * load_or(operands.lam, operands.lams, strides.lams, tile, TILING)
    errors = rewards + tl.where(has_future, gammas * next_values, 0) - values
    return gates, errors, has_future & is_uncut, values, valid_terminated & valid_truncated


@triton.jit
def _write_gae(
    operands: _Gae, strides: _Gae, advantages: tl.tensor, values: tl.tensor, tile: Tile, TILING: tl.constexpr
) -> None:
    store(operands.advantages, strides.advantages, advantages, tile, TILING)
    store(operands.returns, strides.advantages, advantages + values, tile, TILING)
