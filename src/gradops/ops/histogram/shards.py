"""The loss on a fitted range, for values that are spread over ranks.

Moving an end of the range moves the counts of every rank. So that the backward pass need send nothing, each
rank adds up how its counts would move, and that travels with them.
"""

import torch
from torch import Tensor
from torch.nn.functional import pad

from gradops.ops.histogram.fit import finite_extremes, on_moving_ends, rescaled
from gradops.ops.histogram.operator import histogram
from gradops.ops.histogram.reference import place


def reach_of(values: Tensor) -> Tensor:
    """How far the finite values go below 0 and above it. The reach of several shards is their maximum."""
    least, most = finite_extremes(values.detach().flatten())
    return torch.stack([-least, most])


def tally_of(values: Tensor, fit: Tensor, bins: int) -> Tensor:
    """A (5, bins) table. The tally of several shards is their sum.

    Its rows are the counts; the number of values in each interval; the sum of those values; the number of
    values on each moving end; and zeros, with the gradient of the sum of those.
    """
    x = rescaled(values.flatten(), fit)
    node, _, inside = place(x.detach(), bins, 0.0, 1.0)
    weights = torch.stack([inside.to(x.dtype), torch.where(inside, x, 0)])
    on_ends = on_moving_ends(values.detach().flatten(), fit)
    ends = torch.stack([on_ends.sum(-1, dtype=x.dtype), torch.where(on_ends, x - x.detach(), 0).sum(-1)])
    counts = histogram(x[None], None, bins, 0.0, 1.0, True)
    intervals = histogram(node.to(x.dtype).expand(2, -1), weights, bins, 0.0, bins - 1.0, True)
    return torch.cat([counts, intervals, pad(ends, (0, bins - 2))])


def counts_of(tallies: Tensor) -> Tensor:
    """From the whole tallies of the two sides: their counts, with the gradient through the range too."""
    counts, numbers, sums, on_ends, end_moves = tallies.unbind(-2)
    low_move, high_move = (end_moves.sum(0) / on_ends.sum(0).clamp(min=1))[:2]
    stretch = high_move - low_move
    # A value x becomes (x - low_move) / (1 + stretch), and hands that change from its left node to its right.
    handed_on = -(low_move * numbers + stretch * sums)[:, :-1] * ((counts.shape[-1] - 1) / (1 + stretch))
    return counts + pad(handed_on, (1, 0)) - pad(handed_on, (0, 1))
