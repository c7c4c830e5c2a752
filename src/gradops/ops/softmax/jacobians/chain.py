"""From the Jacobian to the derivatives by x, the bias, the scale and alpha, for softmax and entmax alike."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

from gradops.kit import Saved, at_least_float32
from gradops.ops.softmax.jacobians.operator import Jacobian, softmax_backward
from gradops.ops.softmax.jacobians.reference import half_scale_pull, is_kept

# Down to this scale, x's gradient keeps enough digits in float16 to give the bias's.
_LEAST_UNDONE_SCALE = 1 / 64


def saves(call: Saved) -> dict[str, bool]:
    return {"x": "scales" in call.wanted, "mask": False, "lengths": False, "bias": False}


def derivative(jacobian: Jacobian, saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = _gradients(jacobian, saved, grad)
    if "bias" in found and saved.shapes["bias"][saved.dim] == 1:  # the sum would leave only its rounding
        found["bias"] = grad.new_zeros(saved.shapes["bias"])
    return found


def _gradients(jacobian: Jacobian, saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    learned = [name for name in ("scales", "alphas") if name in saved.wanted]
    can_undo_scale = saved.scales is None and _LEAST_UNDONE_SCALE <= abs(saved.scale) <= 1
    if len(learned) > 1 or ("bias" in saved.wanted and not can_undo_scale) or _is_watched(grad, saved.out):
        return _in_steps(jacobian, saved, grad, learned)
    result, alphas, alpha, causal, window, dim, fill = jacobian
    x, by_alphas = saved.x if "scales" in learned else None, "alphas" in learned
    by_x, by_rows = softmax_backward(
        grad, result, x, saved.scales, saved.scale, causal, dim, fill, window, alphas, alpha, by_alphas
    )
    found = {"x": by_x} | dict.fromkeys(learned, by_rows)
    if "bias" in saved.wanted:
        by_bias = by_x.sum_to_size(saved.shapes["bias"])
        found["bias"] = by_bias if saved.scale == 1 else by_bias / saved.scale
    return found


def _is_watched(*tensors: Tensor) -> bool:
    """Whether what is made of them may be differentiated in turn."""
    return torch.is_grad_enabled() or any(unpack_dual(each).tangent is not None for each in tensors)


def _in_steps(jacobian: Jacobian, saved: Saved, grad: Tensor, learned: list[str]) -> dict[str, Tensor]:
    """What `softmax_backward` does in one pass, from parts that have derivatives on kernels."""
    if saved.scales is None and saved.wanted == ["x"]:
        return {"x": jacobian.pull(grad, saved.scale)}
    by_scores = jacobian.pull(grad.to(at_least_float32(grad.dtype)) if learned else grad)
    found = {"bias": by_scores} if "bias" in saved.wanted else {}
    if "x" in saved.wanted:
        found["x"] = by_scores * (saved.scale if saved.scales is None else saved.scales)
    for name in learned:
        pull, factor = _pull_of(name, jacobian, saved)
        found[name] = (by_scores * pull).sum(saved.dim, keepdim=True) * factor
    return found


def tangent(jacobian: Jacobian, saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    def part(name: str, given: Tensor) -> Tensor:
        if name == "bias":
            return jacobian.push(given.to(saved.out.dtype).expand_as(saved.out))
        if name == "x":
            pushed = jacobian.push(given, saved.scale)
            return pushed if saved.scales is None else pushed * saved.scales
        pull, factor = _pull_of(name, jacobian, saved)
        return jacobian.push(pull) * (factor * given)

    first, *others = [part(*each) for each in tangents.items()]
    return sum(others, first)


def _pull_of(name: str, jacobian: Jacobian, saved: Saved) -> tuple[Tensor, int]:
    """The change of the scores that stands for a rise of this parameter, as a product."""
    if name == "alphas":
        return jacobian.weighted().alpha_pull(), 1
    return half_scale_pull(saved.x, is_kept(saved.out, jacobian.fill), saved.scales, saved.dim), 2
