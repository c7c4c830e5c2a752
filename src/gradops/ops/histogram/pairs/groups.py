"""Joins the embeddings that the ranks of a process group hold."""

import torch
from torch import Tensor

from gradops._core.arguments import FLOATS, widest_float
from gradops._core.distributed.collectives import Group, numbers_of_ranks, require_same, rows_of_ranks


def batch_of_group(
    x: Tensor, labels: Tensor, bins: int, is_crossed: bool, group: Group
) -> tuple[Tensor, Tensor]:
    """Every rank's embeddings and labels. Learning how many there are waits for the device."""
    # An empty list of labels has no type of its own.
    own = [*x.shape, FLOATS.index(x.dtype), bins, labels.is_floating_point() and len(labels) > 0, is_crossed]
    counts, widths, types, all_bins, are_floats, crossed = (
        numbers_of_ranks(own, x.device, group).T.long().tolist()
    )
    require_same("whether there are references", [*map(bool, crossed)])
    require_same("the width of embeddings", widths)
    require_same("the type of embeddings", [FLOATS[each] for each in types])
    require_same("bins", all_bins)
    labels = labels.to(widest_float(x.device) if any(are_floats) else torch.int64)
    return rows_of_ranks(x, counts, group), rows_of_ranks(labels, counts, group)
