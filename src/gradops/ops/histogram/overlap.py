"""From the two histograms of pairs to the loss."""

import torch
from torch import Tensor


def loss_and_slopes(counts: Tensor) -> tuple[Tensor, Tensor]:
    """From (..., 2, bins) counts of positive and negative cosines: the loss, and its slope in each interval.

    A positive pair that moves from node r to r + 1 gets above the negatives at r. A negative one that does
    so catches up with the positives at r + 1.
    """
    p, q = counts.unbind(-2)
    # A histogram's total is its number of pairs, whatever the embeddings.
    comparisons = counts.detach().sum(-1).prod(-1).clamp(min=1)
    loss = (q * p.cumsum(-1)).sum(-1) / comparisons
    scale = (counts.shape[-1] - 1) / 2
    return loss, torch.stack([-q[..., :-1], p[..., 1:]], -2) * (scale / comparisons[..., None, None])
