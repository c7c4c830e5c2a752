"""The estimators in Numba, as steps of a walk from the last index to the first."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from gradops._core.arrays import filling, readable
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.masks import mask_as_bool
from gradops.ops.scan.advantages.estimators import checked_flags
from gradops.ops.scan.cpu.cells import Cell, continues, read, read_or, write
from gradops.ops.scan.cpu.lanes import Strided
from gradops.ops.scan.cpu.walks import walk, walker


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
    inputs = rewards, values, next_values, *checked_flags(terminated, truncated), gammas, lams, None, None
    _estimate(_gae_lanes, dim, advantages, returns, inputs, gamma, lam, 0.0)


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
    keep = None if mask is None else mask_as_bool("mask", mask)
    flags = checked_flags(terminated, truncated, keep)
    inputs = rewards, values, next_values, *flags, gammas, lams, keep, last_values
    _estimate(_gae_lanes, dim, advantages, returns, inputs, gamma, lam, last_value)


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
    inputs = rewards, values, next_values, log_ratios, *checked_flags(terminated, truncated), gammas, lams
    _estimate(_vtrace_lanes, dim, advantages, returns, inputs, gamma, lam, rho_max, c_max)


def _estimate(
    kernel: TaskKernel, dim: int, advantages: Tensor, returns: Tensor, inputs: Any, *numbers: float
) -> None:
    with filling(advantages) as estimates, filling(returns) as targets:
        walk(kernel, dim, True, False, (estimates, targets, *map(readable, inputs)), *numbers)


@inlined
def _next_value(
    cell: Cell,
    values: Strided,
    next_values: Strided | None,
    keep: Strided | None,
    last_values: Strided | None,
    last_value: float,
) -> float:
    if next_values is not None:
        return read(next_values, cell)
    steps = 1
    while steps <= cell.step and not read_or(True, keep, cell, -steps):  # once over each dropped step
        steps += 1
    return read(values, cell, -steps) if steps <= cell.step else read_or(last_value, last_values, cell)


@inlined
def _gae_step(
    later: float,
    cell: Cell,
    advantages: Strided,
    returns: Strided,
    rewards: Strided,
    values: Strided,
    next_values: Strided | None,
    terminated: Strided | None,
    truncated: Strided | None,
    gammas: Strided | None,
    lams: Strided | None,
    keep: Strided | None,
    last_values: Strided | None,
    gamma: float,
    lam: float,
    last_value: float,
) -> tuple[float, float]:
    if not read_or(True, keep, cell):
        write(advantages, cell, 0.0)
        write(returns, cell, 0.0)
        return later, 1.0
    value, discount = np.float64(read(values, cell)), np.float64(read_or(gamma, gammas, cell))
    # Reading first and selecting after leaves no branch to keep the loop from vectorising.
    future = discount * _next_value(cell, values, next_values, keep, last_values, last_value)
    decay, has_future = discount * read_or(lam, lams, cell), not read_or(False, terminated, cell)
    error = read(rewards, cell) - value + (future if has_future else 0.0)
    is_linked = has_future & continues(truncated, cell)
    advantage = error + decay * later if is_linked else error
    write(advantages, cell, advantage)
    write(returns, cell, advantage + value)
    return advantage, decay if is_linked else 0.0


@inlined
def _clipped(ratio: float, most: float) -> float:
    return most if ratio > most else ratio  # a NaN stays


@inlined
def _vtrace_step(
    later: float,
    cell: Cell,
    advantages: Strided,
    returns: Strided,
    rewards: Strided,
    values: Strided,
    next_values: Strided,
    log_ratios: Strided,
    terminated: Strided,
    truncated: Strided | None,
    gammas: Strided | None,
    lams: Strided | None,
    gamma: float,
    lam: float,
    rho_max: float,
    c_max: float,
) -> tuple[float, float]:
    value, discount = np.float64(read(values, cell)), np.float64(read_or(gamma, gammas, cell))
    future, decay = discount * read(next_values, cell), discount * read_or(lam, lams, cell)
    ratio, has_future = math.exp(np.float64(read(log_ratios, cell))), not read(terminated, cell)
    rho, gate = _clipped(ratio, rho_max), decay * _clipped(ratio, c_max)
    error = read(rewards, cell) - value + (future if has_future else 0.0)
    is_linked = has_future & continues(truncated, cell)
    correction = rho * error + gate * later if is_linked else rho * error
    write(advantages, cell, rho * (error + decay * later if is_linked else error))
    write(returns, cell, correction + value)
    return correction, gate if is_linked else 0.0


_walk_gae, _walk_vtrace = walker(_gae_step), walker(_vtrace_step)


@TaskKernel
def _gae_lanes(task: int, *arguments: Any) -> None:
    _walk_gae(task, *arguments)


@TaskKernel
def _vtrace_lanes(task: int, *arguments: Any) -> None:
    _walk_vtrace(task, *arguments)
