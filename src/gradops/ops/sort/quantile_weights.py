"""The weights of the trimmed Harrell-Davis estimator (Akinshin, 2022), in plain PyTorch.

Sorted value i of n owns the cell from i to i + 1. Its weight is the mass in that cell of Beta(a, b), with
a = (n + 1) q and b = (n + 1) (1 - q), stretched over [0, n] and cut to its densest interval of width sqrt(n).

Levels above 1/2 are mirrored, so the density can be singular only at 0. So the first cell takes a power
series, and the others Gauss-Legendre quadrature. Masses are multiplied by a, which keeps them finite at 0.
"""

import numpy as np
import torch
from torch import Tensor

HALVINGS = 60
SERIES_TERMS = 60
_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(10)
NODES, NODE_WEIGHTS = tuple(((_NODES + 1) / 2).tolist()), tuple((_NODE_WEIGHTS / 2).tolist())
# An overlap below this times n is rounding. Its cell must get no weight at all, since it may hold an outlier.
SLIVER = 2.0**-44


def quantile_window(levels: Tensor, counts: Tensor, width: int) -> tuple[Tensor, Tensor]:
    """For `width` cells from each interval's start: their weights, not yet normalised, and their places.

    `levels` and `counts` have one shape. A cell with no weight has the place -1. A level outside [0, 1] or a
    count of 0 gives NaN weights.
    """
    q, n = levels.unsqueeze(-1), counts.unsqueeze(-1).to(levels.dtype)
    level = torch.minimum(q, 1 - q)
    a, b, span, middle = (n + 1) * level, (n + 1) * (1 - level), n.sqrt(), (n * level).clamp(min=0.5)

    def density(t: Tensor) -> Tensor:
        return ((a - 1) * (t / middle).log() + (b - 1) * ((n - t) / (n - middle)).log()).exp()

    def mass_below(t: Tensor) -> Tensor:
        series = torch.ones_like(t)
        for term in reversed(range(SERIES_TERMS)):
            series = 1 + series * (n + 1 + term) / (a + 1 + term) * (t / n)
        return torch.where(t > 0, t * (1 - t / n) * density(t) * series, 0)

    start, step = torch.zeros_like(n), n - span
    for _ in range(HALVINGS):
        step = step / 2
        t = start + step
        rises = (a - 1) * ((t + span) / t).log() > (b - 1) * ((n - t) / (n - t - span)).log()
        start = torch.where(rises, t, start)

    cell = start.floor() + torch.arange(width, device=levels.device)
    low, high = torch.maximum(cell, start), torch.minimum(cell + 1, start + span)
    samples = (
        weight * density(low + node * (high - low)) for node, weight in zip(NODES, NODE_WEIGHTS, strict=True)
    )
    first = mass_below(torch.minimum(high, n / 2)) - mass_below(low)  # n / 2 only matters to a row of one
    weights = torch.where(
        high - low > SLIVER * n, torch.where(cell > 0, a * (high - low) * sum(samples), first), 0
    )
    weights = torch.where((level >= 0) & (n > 0), weights, torch.nan)
    return weights, torch.where(weights > 0, torch.where(q > 0.5, n - 1 - cell, cell), -1).long()
