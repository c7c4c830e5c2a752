"""The scans in Triton. `sweep` walks the tiles, `maps` scans each, and `kernels` reads and writes them."""

import torch
from torch import Tensor

from gradops._core.layout import Layout, layout_of, plan
from gradops.ops.scan.gpu import kernels
from gradops.ops.scan.gpu.arithmetic import MOST_ROUNDINGS, Gates, memory_of
from gradops.ops.scan.gpu.launch import Sweep, sweep_launch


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
    layouts = layout_of(x), layout_of(gates), layout_of(dones), layout_of(initial)
    known = Gates(memory_of(discount)) if gates is None else _tensor_gates(gates, x, dim)
    sweep = _plan_scan(x.dtype, _widest(x, gates), known, dim, reverse, dones is not None, *layouts)
    sweep.run(out, x, gates, dones, initial, discount)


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
    inputs = grad, gates, dones, initial, states
    known, layouts = _tensor_gates(gates, grad, dim), map(layout_of, inputs)
    sweep = _plan_backward(grad.dtype, _widest(grad, gates), known, dim, reverse, dones is not None, *layouts)
    if states is None:
        sweep.run(by_x, *inputs, None, None)
    elif by_gates.shape == grad.shape:
        sweep.run(by_x, *inputs, by_gates, None)
    else:
        sums = by_gates.new_empty((by_gates.numel(), sweep.segments))
        sweep.run(by_x, *inputs, None, sums)
        torch.sum(sums, 1, out=by_gates.view(-1))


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
    inputs = rewards, values, next_values, terminated, truncated, gammas, lams
    if gammas is None and lams is None:
        # Values are about 1 / (1 - gamma) times their differences, whatever lam is.
        is_near_one = abs(gamma) > 1 - 1 / MOST_ROUNDINGS[torch.float32]
        known = Gates(memory_of(gamma * lam), need_digits=is_near_one)
    else:
        known = Gates(need_digits=True)
    asserts = terminated.is_signed() or (truncated is not None and truncated.is_signed())
    sweep = _plan_gae(advantages.dtype, _widest(*inputs), known, dim, asserts, *map(layout_of, inputs))
    sweep.run(advantages, returns, *inputs, gamma, lam)


def _tensor_gates(gates: Tensor, x: Tensor, dim: int) -> Gates:
    """Gates that are constant along a row are often near 1. In float64 they cost few registers."""
    return Gates(are_exact=gates.dtype == x.dtype and gates.shape[dim] > 1 and gates.stride(dim) != 0)


def _widest(*tensors: Tensor | None) -> int:
    widest = 0
    for each in tensors:
        if each is not None and each.itemsize > widest:
            widest = each.itemsize
    return widest


@plan
def _plan_scan(
    dtype: torch.dtype, widest: int, gates: Gates, dim: int, reverse: bool, cuts: bool, *inputs: Layout
) -> Sweep:
    return sweep_launch(kernels.scan, dtype, widest, gates, dim, inputs, descending=reverse, cuts=cuts)


@plan
def _plan_backward(
    dtype: torch.dtype, widest: int, gates: Gates, dim: int, reverse: bool, cuts: bool, *inputs: Layout
) -> Sweep:
    return sweep_launch(
        kernels.scan_backward, dtype, widest, gates, dim, inputs, descending=not reverse, cuts=cuts
    )


@plan
def _plan_gae(
    dtype: torch.dtype, widest: int, gates: Gates, dim: int, asserts: bool, *inputs: Layout
) -> Sweep:
    return sweep_launch(
        kernels.gae, dtype, widest, gates, dim, inputs, descending=True, cuts=True, asserts=asserts
    )
