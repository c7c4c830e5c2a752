"""The softmax primitives. The backward pass needs only the output, unless the scale is learned."""

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.autograd import Saved
from gradops.kit.operator import Operator, like_first
from gradops.ops.softmax import reference


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    out, dim = saved.out, saved.dim
    if saved.scales is None:
        return {"x": softmax_backward(grad, out, saved.scale, dim)}
    kept, dtype = out != 0, at_least_float32(grad.dtype)
    by_score = softmax_backward(grad.to(dtype), out.to(dtype), 1.0, dim)
    found = {"x": by_score * torch.where(kept, saved.scales, 0)}
    if "scales" in saved.wanted:
        # A row of by_score sums to 0, so centring x changes nothing but the rounding error.
        x = torch.where(kept, saved.x, 0).to(dtype)
        centre = (x * out).sum(dim, keepdim=True).detach()
        found["scales"] = (by_score * (x - centre)).sum(dim, keepdim=True)
    return found


softmax = Operator(
    reference.softmax,
    output=like_first,
    cpu="gradops.ops.softmax.cpu:softmax",
    gpu="gradops.ops.softmax.gpu:softmax",
    derivative=_derivative,
    saves=lambda call: {"x": "scales" in call.wanted, "mask": False, "lengths": False},
    cases="gradops.ops.softmax.cases",
)

softmax_backward = Operator(
    reference.softmax_backward,
    output=like_first,
    cpu="gradops.ops.softmax.cpu:softmax_backward",
    gpu="gradops.ops.softmax.gpu:softmax_backward",
)
