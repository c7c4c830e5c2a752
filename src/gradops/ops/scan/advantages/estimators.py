"""The estimators as elementwise PyTorch in the widest float, around a scan that the caller supplies.

That is the reference's scan, the one for ONNX, or the differentiable primitive.
"""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from gradops._core.late_numbers import Real
from gradops._core.masks import flags_as_bool, mask_as_bool
from gradops.ops.scan.links import Links
from gradops.ops.scan.reference import factor

Scan = Callable[..., Tensor]

# For each of the flags, the argument that takes a probability in its place.
RATES = {"terminated": "gamma", "truncated": "lam"}


def gae_by(
    scan: Scan,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor | None,
    terminated: Tensor | None,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    mask: Tensor | None,
    last_values: Tensor | None,
    gamma: Real,
    lam: Real,
    last_value: Real,
    dim: int,
) -> tuple[Tensor, Tensor]:
    dtype = promoted_type(rewards, values, next_values)
    keep = None if mask is None else mask_as_bool("mask", mask)
    terminated, truncated = checked_flags(terminated, truncated, keep)
    # A dropped step has no error, and a gate of 1 that hands the next advantage on.
    discount, decay = (_kept(factor(*each, rewards), keep, 1) for each in ((gammas, gamma), (lams, lam)))
    values = _kept(values.to(discount.dtype), keep)
    if next_values is None:
        next_values = _next_kept(scan, values, keep, factor(last_values, last_value, rewards), dim)
    errors = _errors(_kept(rewards, keep), values, _kept(next_values, keep), discount, terminated)
    advantages = scan(errors, discount * decay, episode_ends(terminated, truncated), None, 1.0, dim, True)
    advantages = _kept(advantages, keep)
    return advantages.to(dtype), (advantages + values).to(dtype)


def vtrace_by(
    scan: Scan,
    rewards: Tensor,
    values: Tensor,
    next_values: Tensor,
    log_ratios: Tensor,
    terminated: Tensor | None,
    truncated: Tensor | None,
    gammas: Tensor | None,
    lams: Tensor | None,
    gamma: Real,
    lam: Real,
    rho_max: Real,
    c_max: Real,
    dim: int,
) -> tuple[Tensor, Tensor]:
    dtype = promoted_type(rewards, values, next_values, log_ratios)
    terminated, truncated = checked_flags(terminated, truncated)
    links = Links(episode_ends(terminated, truncated), dim, reverse=True)
    discount = factor(gammas, gamma, rewards)
    decay, ratios = discount * factor(lams, lam, rewards), log_ratios.to(discount.dtype).exp()
    rho, c = (torch.minimum(ratios, factor(None, most, rewards)) for most in (rho_max, c_max))
    errors = _errors(rewards, values.to(discount.dtype), next_values, discount, terminated)
    corrections = scan(rho * errors, decay * c, links.dones, None, 1.0, dim, True)
    advantages = rho * (errors + torch.where(links.continues(errors), decay * links.shifted(corrections), 0))
    return advantages.to(dtype), (corrections + values).to(dtype)


def _kept(tensor: Tensor, keep: Tensor | None, otherwise: int = 0) -> Tensor:
    return tensor if keep is None else torch.where(keep, tensor, otherwise)


def _next_kept(scan: Scan, values: Tensor, keep: Tensor | None, last: Tensor, dim: int) -> Tensor:
    """The values are 0 at dropped steps, so a sum that each kept step restarts fills those in."""
    filled = values if keep is None else scan(values, None, keep, last, 1.0, dim, True)
    return Links(None, dim, reverse=True).shifted(filled, last)


def _errors(
    rewards: Tensor, values: Tensor, next_values: Tensor, discount: Tensor, terminated: Tensor | None
) -> Tensor:
    continues = None if terminated is None else ~terminated
    return rewards - values + _kept(discount, continues) * _kept(next_values.to(values.dtype), continues)


def checked_flags(
    terminated: Tensor | None, truncated: Tensor | None, keep: Tensor | None = None
) -> tuple[Tensor | None, Tensor | None]:
    return as_bool("terminated", terminated, keep), as_bool("truncated", truncated, keep)


def as_bool(name: str, flags: Tensor | None, keep: Tensor | None) -> Tensor | None:
    """False at the dropped steps, whatever they hold."""
    if flags is None:
        return None
    if keep is not None:
        flags = torch.where(keep, flags.detach(), 0) if flags.dtype.is_signed else keep & flags.bool()
    return flags_as_bool(name, flags, RATES[name])


def episode_ends(terminated: Tensor | None, truncated: Tensor | None) -> Tensor | None:
    ends = [each.bool() for each in (terminated, truncated) if each is not None]
    return functools.reduce(torch.logical_or, ends) if ends else None


def promoted_type(rewards: Tensor, *others: Tensor | None) -> torch.dtype:
    dtype = rewards.dtype
    for each in others:
        if each is not None and each.dtype != dtype:
            dtype = torch.promote_types(dtype, each.dtype)
    return dtype
