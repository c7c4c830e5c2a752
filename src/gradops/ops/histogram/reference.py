"""The soft histograms and their adjoints in plain PyTorch."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops.ops.histogram.fit import finite_extremes, fit_range, on_moving_ends, rescaled
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.spacing import NUDGE, ROUNDING, nodes_a_unit
from gradops.ops.sphere import directions, gradient_through_directions

# About how many similarities are held at once.
PAIRS_AT_ONCE = 1 << 22


def histogram(x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool) -> Tensor:
    """Along the last dimension. With `wide`, the result has the device's widest type."""
    node, fraction, _ = place(x, bins, low, high)
    mass = torch.ones_like(fraction) if weight is None else weight.to(fraction.dtype)
    counts = fraction.new_zeros(*x.shape[:-1], bins)
    counts = counts.scatter_add(-1, node, mass * (1 - fraction)).scatter_add(-1, node + 1, mass * fraction)
    spoiled = (x.isnan() | ~mass.isfinite()).sum(-1, keepdim=True) > 0  # in ONNX, `any` of nothing is true
    counts = torch.where(spoiled, math.nan, counts)
    return counts if wide else counts.to(at_least_float32(x.dtype))


def interpolate(x: Tensor, table: Tensor, low: float, high: float, slope: bool) -> Tensor:
    """The piecewise linear function with `table` at the nodes, or its slope, at each x."""
    bins = table.shape[-1]
    node, fraction, inside = place(x, bins, low, high)
    left, right = (table.to(fraction.dtype).gather(-1, each) for each in (node, node + 1))
    if slope:
        result = torch.where(inside, (right - left) * nodes_a_unit(bins, low, high), 0)
    else:
        result = left + fraction * (right - left)
    return torch.where(x.isnan(), math.nan, result).to(x.dtype)


def fitted_loss(
    positive: Tensor, negative: Tensor, bins: int, low: float, high: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The loss of two rows, neither empty; their fitted range; and the slopes, with that as -1 to 1."""
    fit = fit_range(*finite_extremes(torch.cat([positive, negative], -1)), low, high)
    counts = [histogram(rescaled(side, fit), None, bins, 0.0, 1.0, True) for side in (positive, negative)]
    loss, slopes = loss_and_slopes(torch.stack(counts, -2))
    return loss.to(at_least_float32(positive.dtype)), fit, slopes


def fitted_gradient(
    positive: Tensor, negative: Tensor, low: float, high: float, fit: Tensor, slopes: Tensor, grad: Tensor
) -> tuple[Tensor, Tensor]:
    """The kernels reuse the fit and the slopes. As in `pair_gradient`, here they are found anew."""
    bins, lengths = slopes.shape[-1] + 1, [positive.shape[-1], negative.shape[-1]]
    _, fit, slopes = fitted_loss(positive, negative, bins, low, high)
    values = torch.cat([positive, negative], -1)
    x = rescaled(values, fit)
    node, _, inside = place(x, bins, 0.0, 1.0)
    is_negative = torch.arange(x.shape[-1], device=x.device) >= lengths[0]
    slope = torch.where(inside, slopes.flatten(-2).gather(-1, node + is_negative * (bins - 1)), 0)
    on_ends = on_moving_ends(values, fit)
    pulls = -(slope[..., None, :] * torch.stack([1 - x, x], -2)).sum(-1, keepdim=True)
    slope = slope + torch.where(on_ends, pulls / on_ends.sum(-1, keepdim=True).clamp(min=1), 0).sum(-2)
    found = torch.where(x.isnan(), math.nan, slope * (grad / (fit[..., 1] - fit[..., 0]))[..., None])
    by_positive, by_negative = found.to(values.dtype).split(lengths, -1)
    return by_positive, by_negative


def pair_loss(x: Tensor, labels: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The histogram loss of (..., B, d) vectors, and its slopes in a positive and in a negative cosine."""
    loss, slopes = loss_and_slopes(_pair_counts(directions(x)[0], labels, bins))
    return loss.to(at_least_float32(x.dtype)), slopes.to(at_least_float32(x.dtype))


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> Tensor:
    """The kernels reuse the slopes. Here they are found anew, for second derivatives to see them change."""
    unit, inverse_length = directions(x)
    intervals, pulls = slopes.shape[-1], [unit[..., :0, :]]
    _, slopes = loss_and_slopes(_pair_counts(unit, labels, intervals + 1))
    for cosines, same, distance in _rows_of_pairs(unit, labels, intervals):
        node, _, _ = place(cosines, intervals + 1, -1.0, 1.0)
        slope = slopes.flatten(-2).gather(-1, (node + ~same * intervals).flatten(-2)).view_as(node)
        pulls.append(torch.where(distance != 0, slope, 0) @ unit)
    by_unit = torch.cat(pulls, -2) * grad[..., None, None]
    return gradient_through_directions(by_unit, unit, inverse_length).to(x.dtype)


def _pair_counts(unit: Tensor, labels: Tensor, bins: int) -> Tensor:
    counts = unit.new_zeros(*unit.shape[:-2], 2, bins)
    for cosines, same, distance in _rows_of_pairs(unit, labels, bins):
        kept = torch.stack([same, ~same], -2) & (distance > 0).unsqueeze(-2)
        values = torch.where(kept, cosines.unsqueeze(-2), 0)
        counts = counts + histogram(values, kept, bins, -1.0, 1.0, True).sum(-3)
    return counts


def _rows_of_pairs(unit: Tensor, labels: Tensor, bins: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For a few i at a time and every j: the cosine, whether the labels are equal, and j - i."""
    count = unit.shape[-2]
    number, step = torch.arange(count, device=unit.device), max(PAIRS_AT_ONCE // max(count, bins), 1)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        yield (
            unit[..., rows, :] @ unit.mT,
            labels[..., rows, None] == labels[..., None, :],
            number - number[rows, None],
        )


def place(x: Tensor, bins: int, low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each value's left node, how far it lies towards the right one, and whether it is in range."""
    x = x.to(widest_float(x.device))
    inside = (x >= low) & (x <= high)
    position = torch.where(inside, (x - low) * nodes_a_unit(bins, low, high), (x > high) * (bins - 1))
    node = (position.detach() * NUDGE).long().clamp(max=bins - 2)
    fraction = position - node
    error = (fraction - fraction.round()).detach()
    is_on_node = (error.abs() < position.detach() * ROUNDING) | (fraction < 0)
    return node, fraction - torch.where(is_on_node, error, 0), inside
