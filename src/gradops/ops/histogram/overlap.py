"""From the two histograms of pairs to the loss."""

import torch
from torch import Tensor


def loss_and_slopes(counts: Tensor) -> tuple[Tensor, Tensor]:
    """From (..., 2, bins) counts of positive and negative cosines: the loss, and each interval's slope."""
    p, q = counts.unbind(-2)
    # A histogram's total is its number of pairs, whatever the embeddings.
    comparisons = counts.detach().sum(-1).prod(-1).clamp(min=1)
    return (q * p.cumsum(-1)).sum(-1) / comparisons, slopes_of(counts) / comparisons[..., None, None]


def slopes_of(counts: Tensor) -> Tensor:
    """Of the number of inversions, which are linear in the counts.

    A positive pair that moves from node r to r + 1 gets above the negatives at r. A negative one that does
    so catches up with the positives at r + 1.
    """
    p, q = counts.unbind(-2)
    return torch.stack([-q[..., :-1], p[..., 1:]], -2) * ((counts.shape[-1] - 1) / 2)


def moves_of_loss_and_slopes(
    flows: Tensor, slopes: Tensor, comparisons: Tensor | int
) -> tuple[Tensor, Tensor]:
    """From the (..., 2, bins - 1) sums of how far the cosines in each interval move."""
    handed_on = torch.nn.functional.pad(flows, (1, 1)).diff()
    return (slopes * flows).sum((-2, -1)), slopes_of(handed_on) * (-flows.shape[-1] / 2 / comparisons)
