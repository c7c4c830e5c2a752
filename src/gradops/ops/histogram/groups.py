"""Joins the batches that the ranks of a process group give to the histogram losses."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.collectives import (
    Group,
    most_of_ranks,
    numbers_of_ranks,
    rows_of_ranks,
    sum_of_ranks,
)
from gradops._core.late_numbers import Real
from gradops.ops.histogram.fit import fit_range, is_open
from gradops.ops.histogram.loss import share_inverted, wide_counts
from gradops.ops.histogram.shards import counts_of, reach_of, tally_of

_TYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def loss_of_group(
    positive: Tensor, negative: Tensor, dtype: torch.dtype, nodes: tuple[int, Real, Real], group: Group
) -> Tensor:
    """Only histograms travel, and the sizes and the range stay on the device."""
    bins, low, high = nodes[0], float(nodes[1]), float(nodes[2])  # the collectives break a graph anyway
    table = numbers_of_ranks([positive.numel(), negative.numel(), bins, low, high], positive.device, group)
    if is_inspectable(table):
        _require_same("bins, low and high", [(int(bins), *ends) for bins, *ends in table[:, 2:].tolist()])
    comparisons = table[:, :2].sum(0).prod()
    if positive.numel() == 0 or negative.numel() == 0:  # then that side may be empty on every rank
        positive, negative = (torch.where(comparisons > 0, side, 0) for side in (positive, negative))
    if is_open(low, high):
        below, above = most_of_ranks(reach_of(positive).maximum(reach_of(negative)), group)
        fit = fit_range(-below, above, low, high)
        tallies = torch.stack([tally_of(side, fit, bins) for side in (positive, negative)])
        p, q = counts_of(sum_of_ranks(tallies, group))
    else:
        p, q = sum_of_ranks(
            torch.stack([wide_counts(side, bins, low, high, True) for side in (positive, negative)]), group
        )
    return share_inverted(p, q, comparisons.clamp(min=1), dtype)


def batch_of_group(x: Tensor, labels: Tensor, bins: int, group: Group) -> tuple[Tensor, Tensor]:
    """Every rank's embeddings and labels. Learning how many there are waits for the device."""
    # An empty list of labels has no type of its own.
    own = [*x.shape, _TYPES.index(x.dtype), bins, labels.is_floating_point() and len(labels) > 0]
    counts, widths, types, all_bins, are_floats = numbers_of_ranks(own, x.device, group).T.long().tolist()
    _require_same("the width of embeddings", widths)
    _require_same("the type of embeddings", [_TYPES[each] for each in types])
    _require_same("bins", all_bins)
    labels = labels.to(widest_float(x.device) if any(are_floats) else torch.int64)
    return rows_of_ranks(x, counts, group), rows_of_ranks(labels, counts, group)


def _require_same(what: str, values: Sequence[Any]) -> None:
    if any(each != values[0] for each in values):
        raise ValueError(f"{what} must be the same on every rank of the group, got {list(values)}")
