"""The primitives of the histogram loss: its value, its gradient and its curvature."""

from typing import Any

from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.histogram.loss import reference
from gradops.ops.histogram.scalar import ScalarLoss
from gradops.ops.primitive import primitive


def _loss_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(positive.shape[:-1], dtype=at_least_float32(positive.dtype))


def _fit_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(*positive.shape[:-1], 4, dtype=widest_float(positive.device))


def _slopes_output(positive: Tensor, negative: Tensor, bins: int, low: float, high: float) -> Tensor:
    return positive.new_empty(*positive.shape[:-1], 2, bins - 1, dtype=widest_float(positive.device))


def _like_both(positive: Tensor, negative: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    return like_first(positive), like_first(negative)


def _curvature_output(positive: Tensor, negative: Tensor, *others: Any) -> tuple[Tensor, Tensor, Tensor]:
    *_, grad, _, _ = others
    return like_first(positive), like_first(negative), like_first(grad)


def _arguments(saved: Saved) -> tuple[Any, ...]:
    return saved.positive, saved.negative, saved.low, saved.high, saved.fit.detach(), saved.slopes.detach()


_rules = ScalarLoss(
    ["positive", "negative"],
    gradient=lambda saved, grad: fitted_gradient(*_arguments(saved), grad),
    curvature=lambda saved, moves: fitted_curvature(*_arguments(saved), saved.grad, *moves),
)

fitted_loss = primitive(
    reference.fitted_loss,
    output=_loss_output,
    by_products={"fit": _fit_output, "slopes": _slopes_output},
    **_rules.for_loss(),
)

fitted_gradient: Operator = primitive(reference.fitted_gradient, output=_like_both, **_rules.for_gradient())

fitted_curvature: Operator = primitive(reference.fitted_curvature, output=_curvature_output)
