"""The histogram primitives. Spreading values over nodes is the adjoint of interpolating between them."""

from typing import Any

from torch import Tensor

from gradops._core.arguments import at_least_float32, number_on, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.histogram import reference
from gradops.ops.primitive import primitive


def _output(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool) -> Tensor:
    dtype = widest_float(x.device) if wide else at_least_float32(x.dtype)
    return x.new_empty(*x.shape[:-1], bins, dtype=dtype)


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if saved.weight is None:
        return {"x": interpolate(saved.x, grad, saved.low, saved.high, True)}
    x, found = saved.x.to(grad.dtype), {}
    if "x" in saved.wanted:
        found["x"] = interpolate(x, grad, saved.low, saved.high, True) * saved.weight
    if "weight" in saved.wanted:
        found["weight"] = interpolate(x, grad, saved.low, saved.high, False)
    return found


def _fitted_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(positive.shape[:-1], dtype=at_least_float32(positive.dtype))


def _fit_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(*positive.shape[:-1], 4, dtype=widest_float(positive.device))


def _fitted_slopes_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(*positive.shape[:-1], 2, bins - 1, dtype=widest_float(positive.device))


def _like_both(positive: Tensor, negative: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return like_first(positive), like_first(negative)


def _fitted_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    by_positive, by_negative = fitted_gradient(
        saved.positive, saved.negative, saved.low, saved.high, saved.fit.detach(), saved.slopes.detach(), grad
    )
    return {"positive": by_positive, "negative": by_negative}


def _loss_output(x: Tensor, labels: Tensor, bins: int) -> Tensor:
    return x.new_empty(x.shape[:-2], dtype=at_least_float32(x.dtype))


def _slopes_output(x: Tensor, labels: Tensor, bins: int) -> Tensor:
    return x.new_empty(*x.shape[:-2], 2, bins - 1, dtype=at_least_float32(x.dtype))


def _loss_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    return {"x": pair_gradient(saved.x, saved.labels, saved.slopes.detach(), grad)}


def _onnx(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool) -> Tensor:
    # Not 0-d, since the exporter drops the subtraction of a scalar that is nearly 0.
    ends: list[Any] = [number_on(x.device, end).expand(1) for end in (low, high)]
    return reference.histogram(x, weight, bins, ends[0], ends[1], wide)


histogram = primitive(
    reference.histogram, output=_output, derivative=_derivative, saves=lambda call: {"out": False}, onnx=_onnx
)

interpolate = primitive(reference.interpolate, output=like_first)

fitted_loss = primitive(
    reference.fitted_loss,
    output=_fitted_output,
    by_products={"fit": _fit_output, "slopes": _fitted_slopes_output},
    derivative=_fitted_derivative,
    saves=lambda call: {"out": False},
)

fitted_gradient = primitive(reference.fitted_gradient, output=_like_both)

pair_loss = primitive(
    reference.pair_loss,
    output=_loss_output,
    by_products={"slopes": _slopes_output},
    derivative=_loss_derivative,
    saves=lambda call: {"out": False},
)

pair_gradient = primitive(reference.pair_gradient, output=like_first)
