"""The scan primitives. A scan's adjoint is a scan the other way, so every order runs on the kernels."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import like_first
from gradops._core.layout import resized
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.scan import onnx, reference
from gradops.ops.scan.reference import earlier, episode_ends, factor, links, promoted_type, times_earlier


def _scan_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    gates, dim, reverse = saved.gates, saved.dim, saved.reverse
    if gates is None:
        found = {"x": scan(grad, None, saved.dones, None, saved.discount, dim, not reverse)}
    elif "gates" in saved.wanted:
        by_x, by_gates = scan_backward(grad, gates, saved.dones, saved.initial, saved.out, dim, reverse)
        found = {"x": by_x, "gates": by_gates}
    else:
        found = {"x": scan_backward(grad, gates, saved.dones, None, None, dim, reverse)[0]}
    if "initial" in saved.wanted:
        first_gate = saved.discount if gates is None else _first_step(gates, dim, reverse)
        found["initial"] = first_gate * _first_step(found["x"], dim, reverse)
    return found


def _first_step(tensor: Tensor, dim: int, reverse: bool) -> Tensor:
    """In at least float32, with size 1 along `dim` even if there are no steps."""
    step = tensor.narrow(dim, -1 if reverse else 0, 1) if tensor.shape[dim] else tensor.sum(dim, keepdim=True)
    return step.to(at_least_float32(tensor.dtype))


def _gate_gradient(
    grad: Tensor, gates: Tensor, dones: Any, initial: Any, states: Tensor | None, dim: int, reverse: bool
) -> Tensor:
    steps = 0 if states is None else gates.shape[dim]
    is_final = states is not None and gates.shape == grad.shape  # else autograd has yet to sum it
    dtype = grad.dtype if is_final else at_least_float32(grad.dtype)
    return grad.new_empty(resized(grad.shape, dim, steps), dtype=dtype)


def _scan_backward_derivative(
    saved: Saved, of_x: Tensor | None, of_gates: Tensor | None
) -> dict[str, Tensor]:
    """by_x solves a triangular system in the gates, and by_gates is by_x times the earlier states."""
    by_x, dones, dim, reverse = saved.by_x, saved.dones, saved.dim, saved.reverse
    total = torch.zeros_like(by_x) if of_x is None else of_x
    found = {}
    if of_gates is not None and saved.states is not None:
        total = total + times_earlier(of_gates, saved.states, dones, saved.initial, dim, reverse)
        weighted = of_gates * by_x
        found["states"] = earlier(
            torch.where(links(by_x, dones, dim, reverse), weighted, 0), dim, not reverse
        )
        if saved.initial is not None:
            found["initial"] = _first_step(weighted, dim, reverse)
    found["grad"] = scan(total, saved.gates, dones, None, 1.0, dim, reverse)
    if "gates" in saved.wanted:
        found["gates"] = times_earlier(by_x, found["grad"], dones, None, dim, reverse)
    return found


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


def _through_factors(saved: Saved, grad: Tensor, ends: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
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


def _estimate(rewards: Tensor, values: Tensor, next_values: Tensor, *others: Any) -> Tensor:
    dtype = promoted_type(rewards, values, next_values)
    return like_first(rewards) if dtype == rewards.dtype else rewards.new_empty(rewards.shape, dtype=dtype)


def _learns_a_factor(call: Saved) -> bool:
    return "gammas" in call.wanted or "lams" in call.wanted


scan: Operator = primitive(
    reference.scan,
    output=like_first,
    derivative=_scan_derivative,
    onnx=onnx.scan,
    saves=lambda call: {"x": False, "initial": "gates" in call.wanted, "out": "gates" in call.wanted},
)

scan_backward: Operator = primitive(
    reference.scan_backward,
    output={"by_x": like_first, "by_gates": _gate_gradient},
    derivative=_scan_backward_derivative,
    saves=lambda call: {"grad": False, "by_gates": False},
)

gae = primitive(
    reference.gae,
    output={"advantages": _estimate, "returns": _estimate},
    derivative=_gae_derivative,
    onnx=onnx.gae,
    saves=lambda call: {
        "rewards": False,
        "values": False,
        "returns": False,
        "next_values": "gammas" in call.wanted,
        "advantages": _learns_a_factor(call),
    },
)
