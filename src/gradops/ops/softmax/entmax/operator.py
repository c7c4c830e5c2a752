"""Entmax's primitive. Its derivatives are the softmax's, with other weights."""

from typing import Any

from torch import Tensor

from gradops.kit import Saved, like_first
from gradops.ops.primitive import primitive
from gradops.ops.softmax.entmax import reference
from gradops.ops.softmax.jacobians.chain import derivative, saves, tangent
from gradops.ops.softmax.jacobians.operator import Jacobian


def _jacobian(saved: Saved) -> Jacobian:
    return Jacobian(saved.out, saved.alphas, saved.alpha, saved.causal, None, saved.dim, None)


def _check(
    x: Tensor, mask: Any, lengths: Any, scales: Any, scale: Any, alphas: Tensor | None, *_: Any
) -> None:
    if alphas is not None and len(invalid := alphas.detach()[~((alphas >= 1) & (alphas <= 2))]):
        raise ValueError(
            f"alpha must be from 1 to 2, got {invalid[0].item()}. To learn it, pass `1 + parameter.sigmoid()`"
        )


entmax = primitive(
    reference.entmax,
    output=like_first,
    derivative=lambda saved, grad: derivative(_jacobian(saved), saved, grad),
    saves=saves,
    tangent=lambda saved, tangents: tangent(_jacobian(saved), saved, tangents),
    check_values=_check,
)
