"""The loss of the similarities that all ranks of a process group hold."""

import torch
from torch import Tensor

from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.collectives import (
    Group,
    most_of_ranks,
    numbers_of_ranks,
    require_same,
    sum_of_ranks,
)
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.loss.shards import Tallies, reach_of


def loss_of_group(
    positive: Tensor, negative: Tensor, dtype: torch.dtype, nodes: tuple[int, Range], group: Group
) -> Tensor:
    """Only histograms travel, and the sizes and the range stay on the device."""
    bins, (low, high, ends) = nodes
    low, high = float(low), float(high)  # the collectives break a graph anyway
    given = (2 * ends).tolist() if ends is not None and is_inspectable(ends) else [low, high]
    span, own = Range(low, high, ends), [positive.numel(), negative.numel(), bins, *given]
    table = numbers_of_ranks(own, positive.device, group)
    if is_inspectable(table):
        require_same("bins, low and high", [(int(bins), *ends) for bins, *ends in table[:, 2:].tolist()])
    comparisons = table[:, :2].sum(0).prod()
    if positive.numel() == 0 or negative.numel() == 0:  # then that side may be empty on every rank
        positive, negative = (torch.where(comparisons > 0, side, 0) for side in (positive, negative))
    tallies = Tallies(
        bins, span, True, lambda: most_of_ranks(reach_of(positive).maximum(reach_of(negative)), group)
    )
    p, q = sum_of_ranks(torch.stack([tallies.of(positive), tallies.of(negative)]), group)
    return tallies.loss(p, q, comparisons.clamp(min=1), dtype)
