"""The three scans, each a `sweep` with its own way to read and write a tile.

`strides` holds the output's, then each input's in the order of the arguments.
"""

import triton
import triton.language as tl

from gradops.ops.scan.gpu.sweep import sweep
from gradops.ops.scan.gpu.tiles import continues, load, load_flags, load_or, step_order, store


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
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    operands = out_ptr, x_ptr, gates_ptr, dones_ptr, initial_ptr, discount
    geometry = extent, sizes, strides
    sweep(_read_scan, _write_scan, operands, None, summaries_ptr, gate_limit, geometry, TILING, RETRY)


@triton.jit
def _read_scan(operands: tl.tuple, strides: tl.tuple, tile: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    _, x_ptr, gates_ptr, dones_ptr, initial_ptr, discount = operands
    x = load(x_ptr, strides[1], tile, TILING)
    gates = load_or(discount, gates_ptr, strides[2], tile, TILING)
    if initial_ptr is not None:
        _, _, first, _, _ = tile
        is_first = (step_order(TILING)[None, :] == 0) & (first == 0)
        x = tl.where(is_first, gates * load(initial_ptr, strides[4], tile, TILING) + x, x)
    return gates, x, continues(dones_ptr, strides[3], tile, TILING), x, True


@triton.jit
def _write_scan(
    operands: tl.tuple,
    strides: tl.tuple,
    states: tl.tensor,
    _: tl.tensor,
    tile: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    store(operands[0], strides[0], states, tile, TILING)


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
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    """Given the states, it also writes the gates' gradient: cell by cell, or summed by row and segment."""
    operands = by_x_ptr, grad_ptr, gates_ptr, dones_ptr, initial_ptr, states_ptr, by_gates_ptr
    geometry = extent, sizes, strides
    sweep(
        _read_backward,
        _write_backward,
        operands,
        sums_ptr,
        summaries_ptr,
        gate_limit,
        geometry,
        TILING,
        RETRY,
    )


@triton.jit
def _read_backward(operands: tl.tuple, strides: tl.tuple, tile: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    """This runs against the scan: a gate lies one position back, and the state it multiplied one ahead."""
    _, grad_ptr, gates_ptr, dones_ptr, _, states_ptr, _ = operands
    grad = load(grad_ptr, strides[1], tile, TILING)
    gates = load(gates_ptr, strides[2], tile, TILING, -1)
    multiplied = grad if states_ptr is None else load(states_ptr, strides[5], tile, TILING, 1)
    return gates, grad, continues(dones_ptr, strides[3], tile, TILING), multiplied, True


@triton.jit
def _write_backward(
    operands: tl.tuple,
    strides: tl.tuple,
    by_x: tl.tensor,
    multiplied: tl.tensor,
    tile: tl.tuple,
    TILING: tl.constexpr,
) -> tl.tensor:
    """Returns the gates' gradient, if there are states."""
    by_x_ptr, _, _, dones_ptr, initial_ptr, states_ptr, by_gates_ptr = operands
    _, _, first, length, _ = tile
    by_gates = tl.zeros_like(by_x)
    if states_ptr is not None:
        remaining = tl.minimum(length - 1 - first, TILING.STEPS).to(tl.int32)
        order = step_order(TILING)[None, :]
        linked = (order < remaining) & continues(dones_ptr, strides[3], tile, TILING, 1)
        if initial_ptr is not None:
            multiplied = tl.where(order == remaining, load(initial_ptr, strides[4], tile, TILING), multiplied)
            linked |= order == remaining
        if TILING.CAREFUL:  # a gate on a zero state has no effect, though the state's gradient overflows
            linked &= multiplied != 0
        by_gates = tl.where(linked, by_x * multiplied, 0)
        if by_gates_ptr is not None:
            store(by_gates_ptr, strides[0], by_gates, tile, TILING)
    store(by_x_ptr, strides[0], by_x, tile, TILING)
    return by_gates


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
    extent: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    TILING: tl.constexpr,
    RETRY: tl.constexpr,
) -> None:
    inputs = rewards_ptr, values_ptr, next_values_ptr, terminated_ptr, truncated_ptr, gammas_ptr, lams_ptr
    operands = advantages_ptr, returns_ptr, inputs, gamma, lam
    geometry = extent, sizes, strides
    sweep(_read_gae, _write_gae, operands, None, summaries_ptr, gate_limit, geometry, TILING, RETRY)


@triton.jit
def _read_gae(operands: tl.tuple, strides: tl.tuple, tile: tl.tuple, TILING: tl.constexpr) -> tl.tuple:
    _, _, inputs, gamma, lam = operands
    rewards_ptr, values_ptr, next_values_ptr, terminated_ptr, truncated_ptr, gammas_ptr, lams_ptr = inputs
    rewards = load(rewards_ptr, strides[1], tile, TILING)
    values = load(values_ptr, strides[2], tile, TILING)
    next_values = load(next_values_ptr, strides[3], tile, TILING)
    has_future, valid_terminated = load_flags(terminated_ptr, strides[4], tile, TILING)
    is_uncut, valid_truncated = load_flags(truncated_ptr, strides[5], tile, TILING)
    gammas = load_or(gamma, gammas_ptr, strides[6], tile, TILING)
    if gammas_ptr is None and lams_ptr is None:
        gates = tl.full(gammas.shape, gamma * lam, TILING.FLOAT)  # rounded once
    else:
        gates = gammas * load_or(lam, lams_ptr, strides[7], tile, TILING)
    errors = rewards + tl.where(has_future, gammas * next_values, 0) - values
    return gates, errors, has_future & is_uncut, values, valid_terminated & valid_truncated


@triton.jit
def _write_gae(
    operands: tl.tuple,
    strides: tl.tuple,
    advantages: tl.tensor,
    values: tl.tensor,
    tile: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    advantages_ptr, returns_ptr, _, _, _ = operands
    store(advantages_ptr, strides[0], advantages, tile, TILING)
    store(returns_ptr, strides[0], advantages + values, tile, TILING)
