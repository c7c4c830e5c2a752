"""The primitives of the histogram loss: its value, its gradient and its curvature."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.loss import reference
from gradops.ops.histogram.operator import in_float32, relative_move, spread
from gradops.ops.histogram.overlap import moves_of_loss_and_slopes
from gradops.ops.histogram.scalar import ScalarLoss
from gradops.ops.histogram.ties import Ties
from gradops.ops.histogram.values import Values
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


@torch.no_grad()
def _curvature(
    positive: Tensor,
    negative: Tensor,
    low: float,
    high: float,
    fit: Tensor,
    slopes: Tensor,
    grad: Tensor,
    *others: Any,
) -> None:
    """On every device, from the other primitives' kernels.

    A value's gradient is its interval's slope over the range's half width, and both of those move.
    """
    positive_move, negative_move, by_positive, by_negative, by_grad = others
    ends, bins = fit[..., :2], slopes.shape[-1] + 1
    sides = [in_float32(Values(side, ends=ends)) for side in (positive, negative)]
    ties = Ties([positive, negative], None, ends, fit[..., 2:] != 0) if Range(low, high).is_open else None
    moves: Sequence[Tensor] = positive_move, negative_move
    ends_move, half_width = ties and ties.move_of_ends(moves), ends.diff()[..., None]

    moved = [
        spread(side._replace(order=1, weight=relative_move(side, move, ends_move)), [bins])
        for side, move in zip(sides, moves, strict=True)
    ]
    flows = -torch.stack(moved, -2).cumsum(-1)[..., :-1] / (half_width * (bins - 1))
    loss_move, slopes_move = moves_of_loss_and_slopes(flows, slopes, positive.shape[-1] * negative.shape[-1])
    by_grad.copy_(loss_move)
    if ends_move is not None:
        slopes_move -= slopes * ends_move.diff()[..., None] / half_width

    results = fitted_gradient(*[side.x for side in sides], low, high, fit, slopes_move, grad)
    if ties:
        by_width = (loss_move * grad)[..., None] / ends.diff()
        for result, share in zip(results, ties.shares(torch.cat([by_width, -by_width], -1)), strict=True):
            result += share
    by_positive.copy_(results[0])
    by_negative.copy_(results[1])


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

fitted_gradient = primitive(reference.fitted_gradient, output=_like_both, **_rules.for_gradient())

fitted_curvature = primitive(
    reference.fitted_curvature, output=_curvature_output, cpu=_curvature, gpu=_curvature
)
