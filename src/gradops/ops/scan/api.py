"""Linear recurrences, discounted sums and generalised advantage estimation."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_flag,
    as_float,
    as_tensor,
    broadcasting,
    fits,
    float_parameter,
    from_end,
    number_or_tensor,
    on_device_of,
)
from gradops._core.distributed.labels import per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops._core.layout import without_dim
from gradops._core.masks import flags_as_bool
from gradops.ops.scan import operator
from gradops.ops.scan.reference import GAE_RATES

_FLAG_TYPES = (
    torch.bool,
    torch.float32,
    torch.int64,
    torch.int32,
    torch.uint8,
    torch.float64,
    torch.bfloat16,
    torch.float16,
)


@shardable(x=rows, gates=rows, initial=per_row, out=rows)
def linear_scan(
    gates: float | Tensor, x: Tensor, dim: int = -1, *, initial: Tensor | None = None, reverse: bool = False
) -> Tensor:
    """The recurrence h[t] = gates[t] * h[t-1] + x[t] along `dim`, with gradients for every tensor.

    Args:
        gates: A number, or a tensor that is 0-d or has x's rank with sizes equal or 1. They may be 0 or
            negative. A zero gate does not stop a NaN; the `dones` of `discounted_cumsum` does.
        x: The inputs.
        dim: The time dimension.
        initial: The state before the first step: 0-d, or x's shape without `dim`, any size of which may be 1.
            Without it the first step is x itself, and its gate is ignored.
        reverse: Run from the end: h[t] = gates[t] * h[t+1] + x[t].

    >>> gradops.linear_scan(torch.tensor([0.5, 0.0, -1.0]), torch.ones(3), initial=torch.tensor(4.0))
    tensor([3., 1., 0.])
    """
    x = as_float("x", x)
    dim = from_end(dim, x)
    x, constant, gate_tensor = number_or_tensor(x, "gates", gates, dim=dim)
    if initial is not None:
        x, initial = float_parameter(x, "initial", _as_initial(x, initial, dim))
    return operator.scan(x, gate_tensor, None, initial, constant, dim, as_flag("reverse", reverse))


@shardable(x=rows, discount=rows, dones=rows, out=rows)
def discounted_cumsum(
    x: Tensor, discount: float | Tensor, dim: int = -1, *, reverse: bool = False, dones: Tensor | None = None
) -> Tensor:
    """The running sum h[t] = discount[t] * h[t-1] + x[t] along `dim`.

    Args:
        x: The values.
        discount: A number, or a tensor that is 0-d or has x's rank with sizes equal or 1. It gets a gradient.
        dim: The time dimension.
        reverse: Run from the end, h[t] = discount[t] * h[t+1] + x[t]: the returns-to-go of RL.
        dones: Non-zero at step t ends an episode there: nothing, not even NaN, passes between t and t+1.
            Bool, or whole numbers >= 0 of any type; broadcasts as `discount` does.

    >>> gradops.discounted_cumsum(torch.tensor([1.0, 2.0, 3.0, 4.0]), 0.5)
    tensor([1.0000, 2.5000, 4.2500, 6.1250])
    """
    x = as_float("x", x)
    dim = from_end(dim, x)
    x, constant, gates = number_or_tensor(x, "discount", discount, dim=dim)
    if dones is not None:
        dones = broadcasting(x, "dones", as_tensor("dones", dones), dim=dim)
        dones = flags_as_bool("dones", dones, "discount")
    return operator.scan(x, gates, dones, None, constant, dim, as_flag("reverse", reverse))


@shardable(
    rewards=rows,
    values=rows,
    next_values=rows,
    terminated=rows,
    truncated=rows,
    gamma=rows,
    lam=rows,
    out=rows,
)
def gae(
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor | None = None,
    *,
    dim: int,
    gamma: float | Tensor = 0.99,
    lam: float | Tensor = 0.95,
    differentiable: bool = False,
) -> tuple[Tensor, Tensor]:
    """Generalised advantage estimation (Schulman et al., 2016): the advantages A and the returns A + values.

        error[t] = rewards[t] + gamma * next_values[t] - values[t]    # no next value where terminated
        A[t] = error[t] + gamma * lam * A[t+1]                        # no A[t+1] where the episode ends

    Args:
        rewards, values, next_values: Of one shape. Where an episode is truncated, the next value is that of
            its final observation, not of the one after the reset.
        terminated, truncated: Non-zero at the last step of an episode that reached a terminal state, or
            that was cut short. Bool, or whole numbers >= 0 of any type; 0-d, or of the rewards' rank with
            sizes equal or 1. Put a probability of going on in `gamma` instead.
        dim: The time dimension.
        gamma, lam: Numbers, or tensors that broadcast as the flags do.
        differentiable: The results are training targets, so they carry no gradient unless this is set.

    >>> rewards, values, ends = torch.ones(3), torch.zeros(3), torch.tensor([0, 1, 0])
    >>> gradops.gae(rewards, values, values + 2, ends, dim=0, gamma=0.5, lam=1.0)
    (tensor([2.5000, 1.0000, 2.0000]), tensor([2.5000, 1.0000, 2.0000]))
    """
    rewards = as_float("rewards", rewards)
    dim = from_end(dim, rewards)
    rewards, constant_gamma, gammas = number_or_tensor(rewards, "gamma", gamma, dim=dim)
    rewards, constant_lam, lams = number_or_tensor(rewards, "lam", lam, dim=dim)
    tensors = (
        rewards,
        _as_values(rewards, "values", values),
        _as_values(rewards, "next_values", next_values),
        _as_flags(rewards, "terminated", terminated, dim),
        None if truncated is None else _as_flags(rewards, "truncated", truncated, dim),
        gammas,
        lams,
    )
    is_target = not as_flag("differentiable", differentiable)
    detached = [each.detach() if is_target and each is not None else each for each in tensors]
    return operator.gae(*detached, constant_gamma, constant_lam, dim)


def _as_initial(x: Tensor, initial: Any, dim: int) -> Tensor:
    """The state with size 1 along `dim`, unless it is 0-d."""
    initial = as_tensor("initial", initial)
    if initial.ndim == 0:
        return initial
    batch = without_dim(x.shape, dim)
    if not fits(initial.shape, batch):
        raise ValueError(
            f"initial must be 0-d or have x's shape without dim, {batch}, with any size 1; "
            f"got shape {tuple(initial.shape)}"
        )
    return initial.unsqueeze(dim)


def _as_values(rewards: Tensor, name: str, value: Any) -> Tensor:
    values = as_float(name, value)
    if values.shape != rewards.shape:
        raise ValueError(
            f"{name} must have the shape of rewards, {tuple(rewards.shape)}, got {tuple(values.shape)}"
        )
    return on_device_of(rewards, name, values)


def _as_flags(rewards: Tensor, name: str, value: Any, dim: int) -> Tensor:
    """The flags in their own type where the GPU kernel can read and check that, which saves a launch."""
    flags = broadcasting(rewards, name, as_tensor(name, value), dim=dim)
    is_readable = flags.dtype in _FLAG_TYPES and not flags.requires_grad
    return flags if is_readable else flags_as_bool(name, flags, GAE_RATES[name])
