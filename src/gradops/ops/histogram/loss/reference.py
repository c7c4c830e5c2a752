"""The histogram loss of two rows, its gradient and its curvature, in plain PyTorch."""

import math

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.vjp import vjp
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.loss.fit import fit_range, on_moving_ends
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.reference import finite_extremes, histogram, place, rescaled


def fitted_loss(
    positive: Tensor, negative: Tensor, bins: int, low: float, high: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss of two rows, neither empty; their fitted range; and the slopes, with that as -1 to 1."""
    fit = fit_range(*finite_extremes(torch.cat([positive, negative], -1)), Range(low, high))
    counts = [
        histogram(rescaled(side, fit[..., :2]), None, bins, 0.0, 1.0, True) for side in (positive, negative)
    ]
    loss, slopes = loss_and_slopes(torch.stack(counts, -2))
    return loss.to(at_least_float32(positive.dtype)), fit, slopes


def fitted_gradient(
    positive: Tensor, negative: Tensor, low: float, high: float, fit: Tensor, slopes: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The kernels reuse the fit and the slopes. Here they are found anew, so that they have derivatives."""
    bins, lengths = slopes.shape[-1] + 1, [positive.shape[-1], negative.shape[-1]]
    _, fit, slopes = fitted_loss(positive, negative, bins, low, high)
    values = torch.cat([positive, negative], -1)
    x = rescaled(values, fit[..., :2])
    node, _, inside = place(x, bins, 0.0, 1.0)
    is_negative = torch.arange(x.shape[-1], device=x.device) >= lengths[0]
    slope = torch.where(inside, slopes.flatten(-2).gather(-1, node + is_negative * (bins - 1)), 0)
    on_ends = on_moving_ends(values, fit)
    pulls = -(slope[..., None, :] * torch.stack([1 - x, x], -2)).sum(-1, keepdim=True)
    slope = slope + torch.where(on_ends, pulls / on_ends.sum(-1, keepdim=True).clamp(min=1), 0).sum(-2)
    found = torch.where(x.isnan(), math.nan, slope * (grad / (fit[..., 1] - fit[..., 0]))[..., None])
    by_positive, by_negative = found.to(values.dtype).split(lengths, -1)
    return by_positive, by_negative


def fitted_curvature(
    positive: Tensor,
    negative: Tensor,
    low: float,
    high: float,
    fit: Tensor,
    slopes: Tensor,
    grad: Tensor,
    positive_move: Tensor,
    negative_move: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """How the two gradients move with the values, and how the loss does."""
    by_positive, by_negative, by_grad = vjp(
        lambda given: fitted_gradient(given[0], given[1], low, high, fit, slopes, given[2]),
        [positive, negative, grad],
        range(3),
        [positive_move, negative_move],
    )
    return by_positive, by_negative, by_grad
