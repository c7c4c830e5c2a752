"""The softmax primitives. The backward pass needs only the output, unless the scale is learned."""

from functools import partial
from typing import Any

from torch import Tensor

from gradops.kit import Saved, at_least_float32, like_first, resized
from gradops.ops.primitive import primitive
from gradops.ops.softmax import reference


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    x = saved.x if "scales" in saved.wanted else None
    by_x, by_scales = softmax_backward(
        grad, saved.out, x, saved.scales, saved.scale, saved.causal, saved.dim, saved.fill
    )
    return {"x": by_x} if x is None else {"x": by_x, "scales": by_scales}


def _scale_gradient(
    grad: Tensor, result: Tensor, x: Tensor | None, scales: Any, scale: Any, causal: Any, dim: int, fill: Any
) -> Tensor:
    return grad.new_empty(resized(grad.shape, dim, int(x is not None)), dtype=at_least_float32(grad.dtype))


softmax = primitive(
    reference.softmax,
    output=like_first,
    derivative=_derivative,
    saves=lambda call: {"x": "scales" in call.wanted, "mask": False, "lengths": False},
    onnx=partial(reference.softmax_by, reference.plainly_filled),
)

softmax_backward = primitive(
    reference.softmax_backward, output={"by_x": like_first, "by_scales": _scale_gradient}
)
