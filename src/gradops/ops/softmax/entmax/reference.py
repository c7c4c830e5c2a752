"""Alpha-entmax in plain PyTorch.

Let β = alpha - 1, and let a *gap* be how far a scaled score lies below the row's highest. An entry's *weight*
is max(1 - β gap / u, 0) ** (1 / β), and its probability is its share of the total W. The *threshold* u is the
highest probability to the power β, so it solves u W^β = 1. Unlike the usual threshold it keeps its digits for
any β, and at β = 0 the weights are a softmax's.

u W^β is a norm of u - β gap, so it is convex, and Newton's method descends to the root from u = 1. With S
the sum of the weights' *slopes*, which are their powers 1 - β, its step is W / S · (u - W^-β).
"""

import math

import torch
from torch import Tensor

from gradops.kit import number_on, widest_float
from gradops.ops.softmax.reference import exponents_of, kept_entries, kept_scores

# A kernel takes this for a β of 0, by which it could not divide.
LEAST_BETA = 2.0**-60
# A kernel's search ends once u W^β is so many of the type's epsilons from 1.
SOLVED_WITHIN = 8
# An entry within rounding of the support's edge lies outside, as one exactly on it does. Over a whole row,
# that drops at most so many epsilons, and for one entry at most the second number.
SNAPPED_IN_ALL, SNAPPED_EACH = 256, 4

_HALVINGS = 40
_SERIES_BELOW, _SERIES_TERMS = 0.01, 9


def entmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    dim: int,
) -> Tensor:
    if x.shape[dim] == 0:
        return x.clone()
    dtype, kept = widest_float(x.device), kept_entries(x, mask, lengths, dim, causal)
    factor = number_on(x.device, scale) if scales is None else scales.to(dtype)
    beta = (number_on(x.device, alpha) if alphas is None else alphas.to(dtype)) - 1
    gaps = -exponents_of(kept_scores(x, kept).to(dtype), kept, factor, dim)
    is_spoiled = gaps.isnan().any(dim, keepdim=True) | ~((beta >= 0) & (beta <= 1))
    counted = kept & (gaps < 1e30) & ~is_spoiled
    is_nan = kept & is_spoiled  # through a product, so that the gradients are NaN too
    spoilers = torch.where(is_nan, math.nan, 0) * torch.where(is_nan, gaps + beta, 0)
    gaps, beta = torch.where(counted, gaps, 0), torch.where(is_spoiled, 1, beta)

    def weights_at(threshold: Tensor, gaps: Tensor, beta: Tensor) -> tuple[Tensor, ...]:
        """And their total and that of their slopes, which are 1 for a row with none."""
        is_active = counted & (beta * gaps < threshold * (1 - SNAPPED_EACH * torch.finfo(dtype).eps))
        reach = torch.where(is_active, gaps, 0) / threshold
        weights = torch.where(is_active, (-reach * _log_ratio(beta * reach)).exp(), 0)
        totals = [each.sum(dim, keepdim=True) for each in (weights, weights / (1 - beta * reach))]
        return weights, *[torch.where(each > 0, each, 1) for each in totals]

    threshold, step = torch.ones_like(is_spoiled, dtype=dtype), beta.detach() * math.log(2.0**64)
    for _ in range(_HALVINGS):  # of its logarithm, from above
        step = step / 2
        lower = threshold * (-step).exp()
        total = weights_at(lower, gaps.detach(), beta.detach())[1]
        threshold = torch.where(lower * total ** beta.detach() >= 1, lower, threshold)
    for _ in range(3):  # each doubles the digits, and the order of the derivatives that are right
        _, total, slope = weights_at(threshold, gaps, beta)
        threshold = threshold - total / slope * (threshold - total**-beta)
    weights, total, _ = weights_at(threshold, gaps, beta)
    return (weights / total + spoilers).to(x.dtype)


def _log_ratio(y: Tensor) -> Tensor:
    """-log(1 - y) / y, with all its derivatives at 0."""
    is_near = y < _SERIES_BELOW
    near, far, series = torch.where(is_near, y, 0), torch.where(is_near, 0.5, y), torch.zeros_like(y)
    for power in range(_SERIES_TERMS, 0, -1):
        series = series * near + 1 / power
    return torch.where(is_near, series, -(-far).log1p() / far)
