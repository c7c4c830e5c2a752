"""How the loss's gradient moves with the values, from the other kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.operator import in_float32, relative_move, spread
from gradops.ops.histogram.overlap import moves_of_loss_and_slopes
from gradops.ops.histogram.ties import Ties
from gradops.ops.histogram.values import Values


@torch.no_grad()
def fill_curvature(
    fill_gradient: Callable[..., None], positive: Tensor, negative: Tensor, *others: Any
) -> None:
    """A value's gradient is its interval's slope over the range's half width, and both of those move.

    `fill_gradient` is the backend's kernel. Its `squeeze` is one more pull on both ends, towards each other.
    """
    low, high, fit, slopes, grad, *moves, by_positive, by_negative, by_grad = others
    ends, bins, ends_move = fit[..., :2], slopes.shape[-1] + 1, None
    if Range(low, high).is_open:
        ends_move = Ties([positive, negative], None, ends, fit[..., 2:]).move_of_ends(moves)
    half_width = ends.diff()[..., None]
    sides = [in_float32(Values(side, ends=ends)) for side in (positive, negative)]
    moved = [
        spread(side._replace(order=1, weight=relative_move(side, move, ends_move)), [bins])
        for side, move in zip(sides, moves, strict=True)
    ]
    flows = torch.stack(moved, -2).cumsum(-1)[..., :-1] / (half_width * (1 - bins))
    loss_move, slopes_move = moves_of_loss_and_slopes(flows, slopes, positive.shape[-1] * negative.shape[-1])
    if ends_move is not None:
        slopes_move.addcdiv_(slopes * ends_move.diff()[..., None], half_width, value=-1)
    fill_gradient(
        positive, negative, low, high, fit, slopes_move, grad, by_positive, by_negative, squeeze=loss_move / 2
    )
    by_grad.copy_(loss_move)
