"""The scan primitive. Its adjoint is the same scan, run the other way."""

import torch
from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.autograd import Saved
from gradops.kit.operator import Operator, like_first
from gradops.ops.scan import reference
from gradops.ops.scan.reference import earlier, links


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    dim, reverse = saved.dim, saved.reverse
    if "gates" in saved.wanted:
        grad = grad.to(at_least_float32(grad.dtype))
    adjoint = scan(grad, saved.gates, saved.dones, saved.discount, dim, not reverse, not saved.lagged)
    if "gates" not in saved.wanted:
        return {"x": adjoint}
    linked = links(grad, saved.dones, dim, reverse)
    per_step = torch.where(linked, adjoint * earlier(saved.out, dim, reverse), 0)
    return {"x": adjoint, "gates": earlier(per_step, dim, not reverse) if saved.lagged else per_step}


scan = Operator(
    reference.scan,
    output=like_first,
    cpu="gradops.ops.scan.cpu:scan",
    gpu="gradops.ops.scan.gpu:scan",
    derivative=_derivative,
    saves=lambda call: {"x": False, "out": "gates" in call.wanted},
    cases="gradops.ops.scan.cases",
)
