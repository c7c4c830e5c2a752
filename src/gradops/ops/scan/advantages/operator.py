"""The estimators' primitives. Only `gae` has derivatives, which are scans."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.scan import onnx
from gradops.ops.scan.advantages import reference
from gradops.ops.scan.advantages.estimators import episode_ends, gae_by, promoted_type, vtrace_by
from gradops.ops.scan.links import Links
from gradops.ops.scan.operator import scan, scan_backward
from gradops.ops.scan.reference import factor


def _gae_derivative(
    saved: Saved, of_advantages: Tensor | None, of_returns: Tensor | None
) -> dict[str, Tensor]:
    grad, *other = [
        each.to(at_least_float32(each.dtype)) for each in (of_advantages, of_returns) if each is not None
    ]
    grad = sum(other, grad)
    ends = episode_ends(saved.terminated, saved.truncated)
    if saved.gammas is None and saved.lams is None:
        by_errors = scan(grad, None, ends, None, saved.gamma * saved.lam, saved.dim, False)
        found = {"next_values": torch.where(saved.terminated.bool(), 0, by_errors * saved.gamma)}
    else:
        by_errors, found = _through_factors(saved, grad, ends)
    by_values = -by_errors if of_returns is None else of_returns - by_errors
    return {"rewards": by_errors, "values": by_values, **found}


def _through_factors(saved: Saved, grad: Tensor, ends: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
    """Where gamma or lam is a tensor: the gradient of the errors, then those that depend on the factors."""
    gamma, lam = factor(saved.gammas, saved.gamma, grad), factor(saved.lams, saved.lam, grad)
    states, continues = saved.advantages if _learns_a_factor(saved) else None, saved.terminated == 0
    by_errors, by_gates = scan_backward(grad, gamma * lam, ends, None, states, saved.dim, True)
    gamma, lam = gamma.to(grad.dtype), lam.to(grad.dtype)  # only their product's rounding would build up
    by_future = torch.where(continues, by_errors, 0)
    found = {"next_values": by_future * torch.where(continues, gamma, 0)}
    if "gammas" in saved.wanted:
        directly = by_future * torch.where(continues, saved.next_values, 0)
        found["gammas"] = directly.sum_to_size(gamma.shape) + (by_gates * lam).sum_to_size(gamma.shape)
    if "lams" in saved.wanted:
        found["lams"] = by_gates * gamma
    return by_errors, found


def _gae_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The estimate of the tangents, where a change of gamma or lam acts as one more reward."""
    dtype = at_least_float32(saved.advantages.dtype)
    moved = {name: each.to(dtype) for name, each in tangents.items()}
    zeros = torch.zeros((), dtype=dtype, device=saved.rewards.device).expand(saved.rewards.shape)
    rewards, values, next_values = (moved.get(name, zeros) for name in ("rewards", "values", "next_values"))
    if "gammas" in moved:
        rewards = rewards + torch.where(saved.terminated.bool(), 0, moved["gammas"] * saved.next_values)
    if "gammas" in moved or "lams" in moved:
        gamma, lam = factor(saved.gammas, saved.gamma, zeros), factor(saved.lams, saved.lam, zeros)
        of_gates = moved.get("gammas", 0) * lam.to(dtype) + moved.get("lams", 0) * gamma.to(dtype)
        links = Links(episode_ends(saved.terminated, saved.truncated), saved.dim, reverse=True)
        rewards = rewards + links.times_earlier(of_gates, saved.advantages)
    others = saved.terminated, saved.truncated, saved.gammas, saved.lams, saved.gamma, saved.lam, saved.dim
    return gae(rewards, values, next_values, *others)


def _learns_a_factor(call: Saved) -> bool:
    return "gammas" in call.wanted or "lams" in call.wanted


def _gae_for_onnx(*arguments: Any) -> tuple[Tensor, Tensor]:
    *steps, gamma, lam, dim = arguments
    return gae_by(onnx.scan, *steps, None, None, gamma, lam, 0.0, dim)  # type: ignore[call-arg]


def _estimator(definition: Callable[..., Any], floats: int, **parts: Any) -> Operator:
    """Its results have the type to which its first few arguments promote."""

    def estimate(*arguments: Any) -> Tensor:
        rewards, dtype = arguments[0], promoted_type(*arguments[:floats])
        return (
            like_first(rewards) if dtype == rewards.dtype else rewards.new_empty(rewards.shape, dtype=dtype)
        )

    kernel = f"gradops.ops.scan.gpu:{definition.__name__}"
    return primitive(definition, output={"advantages": estimate, "returns": estimate}, gpu=kernel, **parts)


gae: Operator = _estimator(
    reference.gae,
    floats=3,
    derivative=_gae_derivative,
    tangent=_gae_tangent,
    onnx=_gae_for_onnx,
    saves=lambda call: {
        "rewards": False,
        "values": False,
        "returns": False,
        "next_values": "gammas" in call.wanted,
        "advantages": _learns_a_factor(call),
    },
)

masked_gae = _estimator(reference.masked_gae, floats=3, onnx=partial(gae_by, onnx.scan))

vtrace = _estimator(reference.vtrace, floats=4, onnx=partial(vtrace_by, onnx.scan))
