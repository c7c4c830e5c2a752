"""The soft-DTW primitives.

A pair's value is one number, so its gradients are worked out with it, while its matrix is at hand, and the
backward pass only scales them. For series, nothing of size N x M is then kept between the passes.
"""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.backends import backend
from gradops._core.definition import ShapeRule, like_first
from gradops._core.saved import Saved
from gradops.ops.dtw import reference
from gradops.ops.dtw.shapes import batch_shape, matrix_shape
from gradops.ops.primitive import primitive


def _for_each_pair(x: Tensor, y: Tensor | None, extents: Tensor | None, *shape: int) -> Tensor:
    return x.new_empty(*batch_shape(x, y, extents), *shape, dtype=at_least_float32(x.dtype))


def _value(x: Tensor, y: Tensor | None, extents: Tensor | None, *options: Any) -> Tensor:
    *_, wide, _prepare = options
    return x.new_empty(*batch_shape(x, y, extents), dtype=reference.value_type(x, wide))


def _prepared_x(x: Tensor, y: Tensor | None, extents: Tensor | None, *options: Any) -> Tensor:
    *_, prepare = options
    return _for_each_pair(x, y, extents, *x.shape[-2:] if prepare else (0, 0))


def _prepared_y(x: Tensor, y: Tensor | None, extents: Tensor | None, *options: Any) -> Tensor:
    *_, prepare = options
    return _for_each_pair(x, y, extents, *y.shape[-2:] if prepare and y is not None else (0, 0))


def _by_y(grad: Tensor, x: Tensor, y: Tensor | None, *others: Any) -> Tensor:
    return grad.new_empty(*grad.shape, 0, 0) if y is None else like_first(y)


_GRADIENTS: dict[str, ShapeRule] = {"by_x": lambda grad, x, *others: like_first(x), "by_y": _by_y}


def _can_scale(saved: Saved) -> bool:
    """What was prepared cannot be differentiated again."""
    return saved.prepare and not torch.is_grad_enabled()


def _scaled(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    scale = grad.view(*grad.shape, 1, 1)
    return {name: scale * getattr(saved, f"by_{name}") for name in saved.wanted}


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if saved.wide:
        grad = grad.to(at_least_float32(saved.x.dtype))
    if _can_scale(saved):
        return _scaled(saved, grad)
    by_x, by_y = dtw_gradient(
        grad, saved.x, saved.y, saved.extents, saved.below, saved.above, saved.gamma, saved.manhattan
    )
    return {"x": by_x} if saved.y is None else {"x": by_x, "y": by_y}


def _divergence_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if _can_scale(saved):
        return _scaled(saved, grad)
    operands = saved.x, saved.y, saved.extents, saved.x_extents, saved.y_extents
    by_x, by_y = dtw_divergence_gradient(
        grad, *operands, saved.below, saved.above, saved.gamma, saved.manhattan, saved.cosine
    )
    return {"x": by_x, "y": by_y}


def _alignment_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    with backend("reference"):
        by_x, by_y = dtw_alignment_gradient(
            grad, saved.x, saved.y, saved.extents, saved.below, saved.above, saved.gamma, saved.manhattan
        )
    return {"x": by_x, "y": by_y}


def check_lengths(name: str, lengths: Tensor, padded: int) -> None:
    if not (valid := (lengths >= 1) & (lengths <= padded)).all():
        raise ValueError(
            f"{name} must be from 1 to the padded size {padded}, got {lengths[~valid][0].item()}"
        )


def _check_extents(x: Tensor, y: Tensor | None, extents: Tensor | None, *options: Any) -> None:
    if extents is not None:
        rows, columns = matrix_shape(x, y)
        check_lengths("x_lengths", extents[..., 0], rows)
        check_lengths("y_lengths", extents[..., 1], columns)


dtw = primitive(
    reference.dtw,
    output=_value,
    by_products={"by_x": _prepared_x, "by_y": _prepared_y},
    derivative=_derivative,
    saves=lambda call: {"out": False},
    check_values=_check_extents,
)

dtw_gradient = primitive(reference.dtw_gradient, output=_GRADIENTS)

dtw_divergence = primitive(
    reference.dtw_divergence,
    output=lambda x, y, extents, *options: x.new_empty(batch_shape(x, y, extents)),
    by_products={"by_x": _prepared_x, "by_y": _prepared_y},
    derivative=_divergence_derivative,
    saves=lambda call: {"out": False},
    check_values=_check_extents,
)

dtw_divergence_gradient = primitive(reference.dtw_divergence_gradient, output=_GRADIENTS)

dtw_alignment = primitive(
    reference.dtw_alignment,
    output=lambda x, y, extents, *options: _for_each_pair(x, y, extents, *matrix_shape(x, y)),
    derivative=_alignment_derivative,
    saves=lambda call: {"out": False},
    check_values=_check_extents,
)

# A second derivative, so it has no kernels. As an operator it keeps torch.compile from unrolling its loops.
dtw_alignment_gradient = primitive(reference.dtw_alignment_gradient, output=_GRADIENTS, cpu=None, gpu=None)
