"""The scans in plain PyTorch. "Earlier" and "first" follow the order of the scan, not of the indices."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, number_on, widest_float
from gradops._core.late_numbers import Real, filled_with, is_late
from gradops._core.layout import positions_along
from gradops._core.masks import flags_as_bool

# For each of gae's flags, the argument that takes a probability in its place.
GAE_RATES = {"terminated": "gamma", "truncated": "lam"}


def scan(
    x: Tensor,
    gates: Tensor | None,
    dones: Tensor | None,
    initial: Tensor | None,
    discount: float,
    dim: int,
    reverse: bool,
) -> Tensor:
    """h = gate * (h one step earlier) + x, wherever the two steps are linked.

    The gate is `gates`, or else `discount`. `initial` has size 1 along `dim`, and precedes the first step.
    """
    spans, reach = single_steps(x, factor(gates, discount, x), dones, initial, dim, reverse), 1
    while reach < x.shape[dim]:
        spans = doubled(spans, partial(earlier, dim=dim, reverse=reverse, steps=reach))
        reach *= 2
    return spans.state.to(x.dtype, copy=True)


class Spans(NamedTuple):
    """Each step's sum of the latest few steps, the product of their gates, and whether more steps count."""

    state: Tensor
    sign: Tensor
    logarithm: Tensor
    linked: Tensor


def single_steps(
    x: Tensor, gate: Tensor, dones: Tensor | None, initial: Tensor | None, dim: int, reverse: bool
) -> Spans:
    state = x.to(gate.dtype)
    if initial is not None:
        state = state + torch.where(is_first(x, dim, reverse), gate, 0) * _at_first(initial, x, dim, reverse)
    return Spans(state, *_split(gate), links(x, dones, dim, reverse))


def doubled(spans: Spans, preceding: Callable[[Tensor], Tensor]) -> Spans:
    """Each span joined to the one before it, whose entries `preceding` fetches."""
    state, sign, logarithm, linked = spans
    sign = torch.where(linked, sign, 0)
    return Spans(
        state + _times_power_of_two(torch.where(linked, preceding(state), 0), sign, logarithm),
        sign * torch.where(linked, preceding(sign), 0),
        logarithm + preceding(logarithm),
        linked & preceding(linked),
    )


def _split(gate: Tensor) -> tuple[Tensor, Tensor]:
    """The gate as sign * 2**logarithm, in which form products neither overflow nor lose their digits near 1.

    The sign carries the derivatives. It is the gate itself where that is tiny or not finite.
    """
    size = gate.detach().abs()
    tiny = number_on(size.device, torch.finfo(size.dtype).tiny)  # ONNX would round a float to 0
    size = torch.where((size >= tiny) & (size < math.inf), size, 1)
    return gate / size, size.log2()


def _times_power_of_two(values: Tensor, sign: Tensor, logarithm: Tensor) -> Tensor:
    """In three parts, which span the type's range. None is 0 or infinite, so none makes a NaN."""
    most = -math.log2(torch.finfo(values.dtype).tiny)
    first = logarithm.clamp(-most, most)
    half_of_rest = ((logarithm - first) / 2).clamp(-most, most).exp2()
    return values * (sign * first.exp2()) * half_of_rest * half_of_rest


def scan_backward(
    grad: Tensor,
    gates: Tensor,
    dones: Tensor | None,
    initial: Tensor | None,
    states: Tensor | None,
    dim: int,
    reverse: bool,
) -> tuple[Tensor, Tensor]:
    """The gradients of x and, given the `states` that the scan returned, of the gates (else it is empty).

    The latter is summed along `dim` if the gates are constant there.
    """
    wide = grad.to(widest_float(grad.device))
    by_x = scan(wide, earlier(gates, dim, not reverse), dones, None, 1.0, dim, not reverse)
    if states is None:
        return by_x.to(grad.dtype), by_x.narrow(dim, 0, 0).to(at_least_float32(grad.dtype), copy=True)
    by_gates = times_earlier(by_x, states, dones, initial, dim, reverse)
    if gates.shape[dim] == 1:
        by_gates = by_gates.sum(dim, keepdim=True)
    return by_x.to(grad.dtype), by_gates.to(
        grad.dtype if gates.shape == grad.shape else at_least_float32(grad.dtype)
    )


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
) -> tuple[Tensor, Tensor]:
    """Advantages and returns. Each factor is its tensor, or else its number."""
    factors = factor(gammas, gamma, rewards), factor(lams, lam, rewards)
    return gae_by(scan, rewards, values, next_values, terminated, truncated, *factors, dim)


def gae_by(
    scan: Callable[..., Tensor],
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    terminated: Tensor,
    truncated: Tensor | None,
    discount: Tensor,
    decay: Tensor,
    dim: int,
) -> tuple[Tensor, Tensor]:
    dtype = promoted_type(rewards, values, next_values)
    rewards = rewards.to(discount.dtype)
    terminated, truncated = checked_flags(terminated, truncated)
    continues = ~terminated
    errors = rewards + torch.where(continues, discount, 0) * torch.where(continues, next_values, 0) - values
    advantages = scan(errors, discount * decay, episode_ends(terminated, truncated), None, 1.0, dim, True)
    return advantages.to(dtype), (advantages + values).to(dtype)


def checked_flags(terminated: Tensor, truncated: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """As bool."""
    return (
        flags_as_bool("terminated", terminated, GAE_RATES["terminated"]),
        None if truncated is None else flags_as_bool("truncated", truncated, GAE_RATES["truncated"]),
    )


def promoted_type(rewards: Tensor, values: Tensor, next_values: Tensor) -> torch.dtype:
    if rewards.dtype == values.dtype == next_values.dtype:
        return rewards.dtype
    return torch.promote_types(rewards.dtype, torch.promote_types(values.dtype, next_values.dtype))


def factor(tensor: Tensor | None, number: Real, like: Tensor) -> Tensor:
    """The tensor, or else the number, with all the digits that the device has."""
    dtype = widest_float(like.device)
    if tensor is not None:
        return tensor.to(dtype)
    if not is_late(number) and abs(float(number)) > torch.finfo(dtype).max:
        number *= math.inf  # torch would raise, where the kernels overflow
    return filled_with(number, [1] * like.ndim, dtype, like.device)


def episode_ends(terminated: Tensor, truncated: Tensor | None) -> Tensor:
    return terminated.bool() if truncated is None else terminated.bool() | truncated.bool()


def earlier(tensor: Tensor, dim: int, reverse: bool, steps: int = 1) -> Tensor:
    """Each step's predecessor. The first steps, which have none, wrap around."""
    return tensor.roll(-steps if reverse else steps, dim)


def is_first(x: Tensor, dim: int, reverse: bool) -> Tensor:
    return positions_along(x, dim) == (x.shape[dim] - 1 if reverse else 0)


def links(x: Tensor, dones: Tensor | None, dim: int, reverse: bool) -> Tensor:
    """Whether each step continues from its predecessor."""
    linked = ~is_first(x, dim, reverse)
    if dones is None:
        return linked
    return linked & ~(dones if reverse else dones.roll(1, dim))


def times_earlier(
    weights: Tensor, states: Tensor, dones: Tensor | None, initial: Tensor | None, dim: int, reverse: bool
) -> Tensor:
    """Each weight times the state that its step continues from, or 0 if there is none."""
    linked = links(states, dones, dim, reverse)
    before = torch.where(linked, earlier(states, dim, reverse), 0)
    if initial is not None:
        linked = linked | is_first(states, dim, reverse)
        before = before + _at_first(initial, states, dim, reverse)
    # A zero state gives 0 even if its weight has overflowed.
    return torch.where(linked & (weights.isfinite() | (before != 0)), weights, 0) * before


def _at_first(initial: Tensor, x: Tensor, dim: int, reverse: bool) -> Tensor:
    return torch.where(is_first(x, dim, reverse), initial, 0)
