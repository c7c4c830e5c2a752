"""The scan in plain PyTorch."""

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
    lagged: bool,
) -> Tensor:
    """h = gate * (h one step earlier in scan order) + x, wherever the two steps are linked.

    The gate is `gates`, or else `discount`. With `lagged` it is read at the earlier step, for the adjoint.
    """
    state = x.to(at_least_float32(x.dtype))
    gate = torch.full_like(state, discount) if gates is None else gates.to(state.dtype).expand_as(x)
    if lagged:
        gate = earlier(gate, dim, reverse)
    linked = links(x, dones, dim, reverse)
    # After each round a step holds the sum of twice as many steps, and the product of their gates.
    reach = 1
    while reach < x.shape[dim]:
        gate = torch.where(linked, gate, 0)
        state = state + gate * torch.where(linked, earlier(state, dim, reverse, reach), 0)
        gate = gate * torch.where(linked, earlier(gate, dim, reverse, reach), 0)
        linked = linked & earlier(linked, dim, reverse, reach)
        reach *= 2
    return state.to(x.dtype, copy=True)


def earlier(tensor: Tensor, dim: int, reverse: bool, steps: int = 1) -> Tensor:
    """Each step's predecessor in scan order. The first steps, which have none, wrap around."""
    return tensor.roll(-steps if reverse else steps, dim)


def links(x: Tensor, dones: Tensor | None, dim: int, reverse: bool) -> Tensor:
    """Whether each step continues from its predecessor in scan order."""
    length = x.shape[dim]
    step = torch.arange(length, device=x.device).reshape([length] + [1] * (-dim - 1))
    linked = step != (length - 1 if reverse else 0)
    if dones is None:
        return linked
    return linked & ~(dones if reverse else dones.roll(1, dim))
