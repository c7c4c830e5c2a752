"""A variable's own range, and the entropies of a joint histogram, in plain PyTorch."""

import math

import torch
from torch import Tensor

from gradops.ops.histogram.reference import finite_extremes
from gradops.ops.histogram.values import NO_RANGE

# A count below this is that of an empty cell, whose slope would be infinite.
LEAST_COUNT = 2.0**-100
# For its logarithm it holds this much instead: what the GPU's counters can round away.
EMPTY_COUNT = 2.0**-22


def own_ends(x: Tensor, mask: Tensor | None, given: Tensor | None, moving: int) -> Tensor:
    """The halved ends of each row. Those with a bit in `moving` are its kept extremes, and others `given`."""
    ends = torch.stack(finite_extremes(x if mask is None else torch.where(mask, x, math.nan)), -1) / 2
    if given is not None:
        ends = torch.where(flags_of(moving, x.device), ends, given)
    first, last = ends.unbind(-1)
    return torch.stack(
        [torch.where(first >= last, none, end) for none, end in zip(NO_RANGE, (first, last), strict=True)], -1
    )


def flags_of(moving: int, device: torch.device) -> Tensor:
    """Whether the low end moves, and whether the high one does."""
    return torch.arange(1, 3, device=device) & moving != 0


def information(counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, wide: bool) -> Tensor:
    """Where a variable has no range it is exactly that of independence, and not only up to rounding."""
    _, _, mutual, entropy, _ = _entropies(counts)
    mutual = mutual * both_vary(ends, y_ends)
    mutual = torch.where(mutual <= 0, 0, mutual)  # rounding can take it just below
    result = (1 + mutual / entropy if normalized else mutual)[..., 0, 0]
    return result if wide else result.float()


def information_gradient(
    counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, grad: Tensor
) -> Tensor:
    pointwise, surprise, mutual, entropy, total = _entropies(counts)
    slopes = (pointwise - mutual / entropy * surprise) / entropy if normalized else pointwise - mutual
    return slopes * (grad[..., None, None] * both_vary(ends, y_ends) / total)


def both_vary(ends: Tensor, y_ends: Tensor) -> Tensor:
    return ((ends[..., :1] != NO_RANGE[0]) & (y_ends[..., :1] != NO_RANGE[0]))[..., None]


def _entropies(counts: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """Each cell's mutual information and -log p; their means, with 1 for an entropy of 0; and the total."""
    rows, columns = counts.sum(-1, keepdim=True), counts.sum(-2, keepdim=True)
    cells, rows, columns, total = (
        torch.where(each < LEAST_COUNT, EMPTY_COUNT, each)
        for each in (counts, rows, columns, rows.sum(-2, keepdim=True))
    )
    pointwise, surprise = (cells / rows).log() - (columns / total).log(), (total / cells).log()
    mutual, entropy = ((counts * each).sum((-2, -1), keepdim=True) / total for each in (pointwise, surprise))
    return pointwise, surprise, mutual, torch.where(entropy > 0, entropy, 1), total
