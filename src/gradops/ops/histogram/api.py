"""Soft histograms and the histogram loss (Ustinova and Lempitsky, 2016)."""

import math

import torch
from torch import Tensor

from gradops.kit.arguments import as_float, as_int, as_number, float_parameter, from_end, on_device_of
from gradops.ops.histogram.operator import histogram
from gradops.ops.scan.api import discounted_cumsum

MOST_BINS = 65_536


def soft_histogram(
    x: Tensor, bins: int, low: float, high: float, *, weight: Tensor | None = None, dim: int | None = None
) -> Tensor:
    """A differentiable histogram with `bins` nodes at `linspace(low, high, bins)`.

    Each value, clamped to the range, splits its weight linearly between its two neighbouring nodes.
    A value on a node takes the slope to its right (on the last node, to its left), and a clamped value
    has gradient 0. A NaN value, or a weight that is not finite, makes its histogram NaN.
    Half-precision inputs give float32.

    Args:
        x: The values.
        bins: The number of nodes, from 2 to 65,536.
        low, high: The first and the last node.
        weight: 0-d, or of x's rank with sizes equal or 1. It gets a gradient.
        dim: None takes all of x. Otherwise `dim` is removed and the bins come last.

    >>> gradops.soft_histogram(torch.tensor([0.0, 0.25, 7.0]), 3, 0.0, 1.0)
    tensor([1.5000, 0.5000, 1.0000])
    """
    x = as_float("x", x)
    bins, low, high = as_int("bins", bins), as_number("low", low), as_number("high", high)
    if not 2 <= bins <= MOST_BINS:
        raise ValueError(f"bins must be from 2 to {MOST_BINS}, got {bins}")
    if not 1e-300 < high - low < math.inf:
        raise ValueError(f"high must be above low, by a finite amount, got low={low} and high={high}")
    if weight is not None:
        x, weight = float_parameter(x, "weight", weight)
    if dim is None:
        x, weight = x.flatten(), None if weight is None else weight.expand_as(x).flatten()
    elif (dim := from_end(dim, x)) != -1:
        x, weight = x.movedim(dim, -1), None if weight is None else weight.movedim(dim, -1)
    return histogram(x, weight, bins, low, high)


def histogram_loss(
    positive: Tensor, negative: Tensor, *, bins: int = 101, low: float = -1.0, high: float = 1.0
) -> Tensor:
    """The estimated probability that a negative pair is at least as similar as a positive one.

    With p and q the soft histograms of the two sets of similarities, each divided by its count, this is
    sum(q * cumsum(p)). If either set is empty it is 0, with zero gradients. The gradient also vanishes
    when every negative is well above every positive.

    Args:
        positive: Similarities of pairs that belong together, of any shape.
        negative: Similarities of pairs that do not.
        bins, low, high: As in `soft_histogram`.

    >>> gradops.histogram_loss(torch.tensor([0.9, 0.0]), torch.tensor([0.5]))
    tensor(0.5000)
    """
    positive = as_float("positive", positive)
    negative = on_device_of(positive, "negative", as_float("negative", negative))
    dtype = torch.promote_types(positive.dtype, negative.dtype)
    if positive.numel() == 0 or negative.numel() == 0:
        positive, negative = positive.flatten()[:0], negative.flatten()[:0]
    p, q = (soft_histogram(side.to(dtype), bins, low, high) for side in (positive, negative))
    # Unlike torch.cumsum on a GPU, our scan gives the same bits every time.
    return (q * discounted_cumsum(p, 1.0)).sum() / max(positive.numel() * negative.numel(), 1)
