"""The scans in Triton.

`kernels` and `advantages` read and write a tile, `runs` scans it, and `sweep` or `look_back` links the tiles.
"""

import math

import torch
from torch import Tensor

from gradops._core.layout import plan
from gradops.ops.scan.gpu import kernels
from gradops.ops.scan.gpu.advantages import estimate
from gradops.ops.scan.gpu.launch import Gates, Sweep, sweep_launch
from gradops.ops.scan.gpu.layouts import Operand, operand_of

_FLOAT32 = torch.finfo(torch.float32)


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
    known = _gates_up_to(abs(discount)) if gates is None else Gates(are_logarithms=log_gates)
    layouts = operand_of(x), operand_of(gates), operand_of(dones), operand_of(initial)
    operands = out, x, gates, dones, initial, state
    sweep = _plan_scan(x.dtype, known, dim, reverse, starts, *layouts)
    sweep.run(*(map(_as_real, operands) if x.is_complex() else operands), discount)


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
    inputs = grad, gates, dones, initial, states
    sweep = _plan_backward(grad.dtype, log_gates, dim, reverse, starts, *map(operand_of, inputs))
    is_summed = states is not None and by_gates.shape != grad.shape
    sums = by_gates.new_empty((by_gates.numel(), sweep.programs_a_row)) if is_summed else None
    operands = by_x, *inputs, None if states is None or is_summed else by_gates, sums
    sweep.run(*(map(_as_real, operands) if grad.is_complex() else operands))
    if sums is not None:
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
    inputs = rewards, values, next_values, None, terminated, truncated, gammas, lams, None, None
    _estimate(advantages, returns, inputs, dim, gamma, lam)


def masked_gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor | None,
    terminated: Tensor | None,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    mask: Tensor | None,
    last_values: Tensor | None,
    gamma: float,
    lam: float,
    last_value: float,
    dim: int,
    advantages: Tensor,
    returns: Tensor,
) -> None:
    inputs = rewards, values, next_values, None, terminated, truncated, gammas, lams, mask, last_values
    _estimate(advantages, returns, inputs, dim, gamma, lam, last_value)


def vtrace(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: float,
    lam: float,
    rho_max: float,
    c_max: float,
    dim: int,
    advantages: Tensor,
    returns: Tensor,
) -> None:
    inputs = rewards, values, next_values, log_ratios, terminated, truncated, gammas, lams, None, None
    _estimate(advantages, returns, inputs, dim, gamma, lam, rho_max=rho_max, c_max=c_max)


def _estimate(
    advantages: Tensor,
    returns: Tensor,
    inputs: tuple[Tensor | None, ...],
    dim: int,
    gamma: float,
    lam: float,
    last_value: float = 0.0,
    rho_max: float = 1.0,
    c_max: float = 1.0,
) -> None:
    _, _, next_values, _, terminated, truncated, gammas, lams, mask, _ = inputs
    asserts = any(each is not None and each.dtype != torch.bool for each in (terminated, truncated, mask))
    gates = _gates_up_to(gamma * lam * c_max) if gammas is None and lams is None else Gates()
    scans = 2 if next_values is None else 1
    sweep = _plan_estimate(advantages.dtype, gates, dim, scans, asserts, *map(operand_of, inputs))
    sweep.run(advantages, returns, *inputs, gamma, lam, last_value, rho_max, c_max)


def _as_real(tensor: Tensor | None) -> Tensor | None:
    return torch.view_as_real(tensor) if tensor is not None and tensor.is_complex() else tensor


def _gates_up_to(size: float) -> Gates:
    if not _FLOAT32.tiny <= size <= 1:
        return Gates(need_range=0 < abs(size) < _FLOAT32.tiny or abs(size) > _FLOAT32.max)
    # A power of two, so that one plan serves many discounts.
    return Gates(memory=2.0 ** (1 - math.frexp(1 - size)[1]) if size < 1 else math.inf)


@plan
def _plan_scan(
    dtype: torch.dtype, gates: Gates, dim: int, reverse: bool, starts: bool, *inputs: Operand | None
) -> Sweep:
    return sweep_launch(kernels.scan, dtype, gates, dim, inputs, descending=reverse, flags_start=starts)


@plan
def _plan_backward(
    dtype: torch.dtype, log_gates: bool, dim: int, reverse: bool, starts: bool, *inputs: Operand | None
) -> Sweep:
    gates = Gates(are_logarithms=log_gates)
    return sweep_launch(
        kernels.scan_backward, dtype, gates, dim, inputs, descending=not reverse, flags_start=starts
    )


@plan
def _plan_estimate(
    dtype: torch.dtype, gates: Gates, dim: int, scans: int, asserts: bool, *inputs: Operand | None
) -> Sweep:
    return sweep_launch(estimate, dtype, gates, dim, inputs, descending=True, scans=scans, asserts=asserts)
