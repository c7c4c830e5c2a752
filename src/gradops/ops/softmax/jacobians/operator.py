"""The primitives behind the derivatives of softmax and entmax. Third derivatives take the references."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit import Operator, Saved, at_least_float32, like_first, resized
from gradops.ops.primitive import primitive
from gradops.ops.softmax.jacobians import reference


class Jacobian(NamedTuple):
    """Of a result, by its scaled scores."""

    result: Tensor
    alphas: Tensor | None
    alpha: float
    causal: bool
    window: int | None
    dim: int
    fill: float | None

    def push(self, tangent: Tensor, scale: float = 1.0) -> Tensor:
        return softmax_jacobian(tangent, *self, scale, False)

    def pull(self, grad: Tensor, scale: float = 1.0) -> Tensor:
        return softmax_jacobian(grad, *self, scale, True)

    def weighted(self) -> reference.Weighted:
        return reference.Weighted(self.result, self.alphas, self.alpha, self.dim, self.fill)


def _jacobian(saved: Saved) -> Jacobian:
    return Jacobian(*[getattr(saved, name) for name in Jacobian._fields])


def _moved_by_alpha(jacobian: Jacobian, saved: Saved) -> Tensor:
    """A rise of alpha lowers the logarithm of each weight by that of its probability."""
    rows = jacobian.weighted()
    return jacobian.push(-rows.logs * rows.centred(saved.values), saved.scale)


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    jacobian, found = _jacobian(saved), {}
    if "values" in saved.wanted:
        found["values"] = softmax_jacobian(grad, *jacobian, saved.scale, not saved.transposed)
    if "result" in saved.wanted:
        sides = (grad, saved.values) if saved.transposed else (saved.values, grad)
        found["result"] = softmax_hessian(*sides, *jacobian, saved.scale, True)
    if "alphas" in saved.wanted:
        terms = jacobian.weighted().only_kept(grad) * _moved_by_alpha(jacobian, saved)
        found["alphas"] = terms.sum(saved.dim, keepdim=True)
    return found


def _tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    jacobian, parts = _jacobian(saved), []
    if "values" in tangents:
        parts.append(softmax_jacobian(tangents["values"], *jacobian, saved.scale, saved.transposed))
    if "result" in tangents and (saved.transposed or saved.fill is None):
        parts.append(softmax_hessian(tangents["result"], saved.values, *jacobian, saved.scale, False))
    elif "result" in tangents:  # only the mean that was subtracted moves
        terms = tangents["result"].to(at_least_float32(saved.out.dtype)) * saved.out
        parts.append(jacobian.push(terms) - terms)
    if "alphas" in tangents:
        parts.append(_moved_by_alpha(jacobian, saved) * tangents["alphas"])
    return sum(parts[1:], parts[0])


def _for_each_row(grad: Tensor, result: Tensor, x: Tensor | None, *others: Any) -> Tensor:
    _scales, _scale, _causal, dim, *_, by_alphas = others
    shape = resized(grad.shape, dim, int(x is not None or by_alphas))
    return torch.empty(shape, dtype=at_least_float32(grad.dtype), device=grad.device)


softmax_backward = primitive(
    reference.softmax_backward, output={"by_x": like_first, "by_rows": _for_each_row}
)

softmax_jacobian: Operator = primitive(
    reference.softmax_jacobian,
    output=like_first,
    derivative=_derivative,
    saves=lambda call: {"out": False},
    tangent=_tangent,
)

softmax_hessian = primitive(reference.softmax_hessian, output=like_first)
