"""Monotonic alignment search (Kim and others 2020), as speech synthesis calls it. `compat` exports it."""

import torch
from torch import Tensor

from gradops._core.arguments import as_marks, as_real_tensor, broadcasting, widest_float
from gradops._core.distributed.sharding import shardable
from gradops._core.masks import to_bool
from gradops.ops.dtw.pairs import Paths, pairs_of_costs


@shardable(neg_cent="b", mask="b", out="b")
def maximum_path(neg_cent: Tensor, mask: Tensor) -> Tensor:
    """The 0/1 matrix that gives each frame one token, in order and skipping none, with the largest sum.

    Both arguments are (B, frames, tokens). The mask's first column and first row give each item's lengths.
    An item with no tokens, or with fewer frames than tokens, has no such path, and gets zeros.
    """
    scores = as_real_tensor("neg_cent", neg_cent).detach()
    if scores.ndim != 3 or not 0 < scores.shape[2] <= scores.shape[1]:
        raise ValueError(
            "neg_cent must have shape (B, frames, tokens), with at least one token and as many frames, got "
            f"{tuple(scores.shape)}; for (B, tokens, frames), call maximum_path(value.mT, mask.mT).mT"
        )
    mask = broadcasting(scores, "mask", as_real_tensor("mask", as_marks(scores, "mask", mask)))
    mask = mask.expand_as(scores)
    frames, tokens = _length(mask[:, :, 0]), _length(mask[:, 0])
    costs = -scores if scores.is_floating_point() else -scores.to(widest_float(scores.device))
    pairs = pairs_of_costs(costs, frames.clamp(min=1), tokens.clamp(min=1), Paths(0.0, steps="monotonic"))
    taken = pairs.path(stays=True)[:, : scores.shape[1], 1:]  # its cell i is in row i
    taken = torch.where(frames.view(-1, 1, 1) > 0, taken, -1).int()
    return (taken == torch.arange(scores.shape[2], dtype=torch.int32, device=scores.device)).to(scores.dtype)


def _length(marks: Tensor) -> Tensor:
    kept = marks if marks.dtype == torch.bool else to_bool(marks.detach(), "mask", None)
    return torch.count_nonzero(kept, -1)
