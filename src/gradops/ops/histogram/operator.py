"""The histogram primitives. Spreading values over nodes is the adjoint of interpolating between them."""

from typing import Any

from torch import Tensor

from gradops.kit.arguments import at_least_float32
from gradops.kit.autograd import Saved
from gradops.kit.operator import Operator, like_first
from gradops.ops.histogram import reference


def _output(x: Tensor, weight: Tensor | None, bins: int, *limits: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], bins), dtype=at_least_float32(x.dtype))


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if saved.weight is None:
        return {"x": interpolate(saved.x, grad, saved.low, saved.high, True)}
    x, found = saved.x.to(grad.dtype), {}
    if "x" in saved.wanted:
        found["x"] = interpolate(x, grad, saved.low, saved.high, True) * saved.weight
    if "weight" in saved.wanted:
        found["weight"] = interpolate(x, grad, saved.low, saved.high, False)
    return found


histogram = Operator(
    reference.histogram,
    output=_output,
    cpu="gradops.ops.histogram.cpu:histogram",
    gpu="gradops.ops.histogram.gpu:histogram",
    derivative=_derivative,
    saves=lambda call: {"out": False},
    cases="gradops.ops.histogram.cases",
)

interpolate = Operator(
    reference.interpolate,
    output=like_first,
    cpu="gradops.ops.histogram.cpu:interpolate",
    gpu="gradops.ops.histogram.gpu:interpolate",
)
