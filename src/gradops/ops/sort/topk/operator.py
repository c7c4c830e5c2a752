"""The top-k primitives. The weights are piecewise linear in x / strength, so one map serves every order."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort.arguments import check_k, check_strengths
from gradops.ops.sort.topk import reference


def _times_jacobian(saved: Saved, values: Tensor) -> Tensor:
    return topk_mask_jacobian(
        values, saved.x, saved.mask, saved.threshold, saved.strengths, saved.strength, saved.largest
    )


def _gaps(saved: Saved) -> Tensor:
    """x less the pivot, which the Jacobian cannot tell from x. Far entries, never active, get 0."""
    gaps = saved.x - saved.threshold.detach()[..., :1]
    return torch.where(gaps.abs() < 2 * saved.strengths.to(gaps.dtype), gaps, 0)


def _by_strengths(saved: Saved, products: Tensor) -> Tensor:
    return -products.sum(-1, keepdim=True) / saved.strengths


def _growth(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    """The tangent of the strength's logarithm."""
    dtype = saved.threshold.dtype
    return tangents["strengths"].to(dtype) / saved.strengths.to(dtype)


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if "strengths" not in saved.wanted:
        return {"x": _times_jacobian(saved, grad)}
    by_x = _times_jacobian(saved, grad.to(saved.threshold.dtype))
    return {"x": by_x, "strengths": _by_strengths(saved, by_x * _gaps(saved))}


def _tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    if "strengths" not in tangents:
        return _times_jacobian(saved, tangents["x"])
    return _times_jacobian(saved, tangents.get("x", 0) - _gaps(saved) * _growth(saved, tangents))


def _jacobian_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = {"values": _times_jacobian(saved, grad)} if "values" in saved.wanted else {}
    if "strengths" in saved.wanted:
        found["strengths"] = _by_strengths(saved, grad.to(saved.threshold.dtype) * saved.out)
    return found


def _jacobian_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor | None]:
    found = _times_jacobian(saved, tangents["values"]) if "values" in tangents else None
    if "strengths" in tangents:
        found = (0 if found is None else found) - saved.out * _growth(saved, tangents)
    return (found,)


def _check(x: Tensor, mask: Any, ks: Tensor | None, k: float, strengths: Tensor | None, *others: Any) -> None:
    check_k(ks)
    check_strengths(strengths)


def _threshold_of(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty((*x.shape[:-1], 2), dtype=at_least_float32(x.dtype))


topk_mask: Operator = primitive(
    reference.topk_mask,
    output=like_first,
    by_products={"threshold": _threshold_of},
    derivative=_derivative,
    saves=lambda call: {"out": False, "ks": False},
    tangent=_tangent,
    check_values=_check,
)

topk_mask_jacobian: Operator = primitive(
    reference.topk_mask_jacobian,
    output=like_first,
    derivative=_jacobian_derivative,
    saves=lambda call: {"values": False, "out": "strengths" in call.wanted},
    tangent=_jacobian_tangent,
)
