"""Monotonic alignment search (Kim and others 2020), as speech synthesis calls it. `compat` exports it."""

import torch
from torch import Tensor

from gradops._core.arguments import as_marks, as_real_tensor, broadcasting, widest_float
from gradops._core.dispatch import holds_values
from gradops._core.distributed.sharding import shardable
from gradops._core.masks import to_bool
from gradops._core.private.torch import assert_on_device
from gradops.ops.dtw.pairs import Paths, pairs_of_costs


@shardable(neg_cent="b", mask="b", out="b")
def maximum_path(neg_cent: Tensor, mask: Tensor) -> Tensor:
    """The 0/1 matrix that gives each frame one token, in order and skipping none, with the largest sum.

    An item with no tokens, or with fewer frames than tokens, has no such path, and gets zeros.

    Args:
        neg_cent: The score of each frame with each token, of shape (B, frames, tokens).
        mask: 1 at the cells to keep and 0 at the padding, of the same shape. The padding must be at the end
            of both the frames and the tokens.

    Returns:
        The path, with the shape and type of `neg_cent`.
    """
    scores = as_real_tensor("neg_cent", neg_cent).detach()
    _check_shape(tuple(scores.shape))
    mask = broadcasting(scores, "mask", as_real_tensor("mask", as_marks(scores, "mask", mask)))
    kept = mask if mask.dtype == torch.bool else to_bool(mask.detach(), "mask", None)
    frames, tokens = (_length(kept.any(other), scores.shape[3 - other]) for other in (2, 1))
    costs = -scores if scores.is_floating_point() else -scores.to(widest_float(scores.device))
    pairs = pairs_of_costs(costs, frames.clamp(min=1), tokens.clamp(min=1), Paths(0.0, steps="monotonic"))
    taken = pairs.path(stays=True)[:, : scores.shape[1], 1:]  # its cell i is in row i
    taken = torch.where((frames * tokens).view(-1, 1, 1) > 0, taken, -1).int()
    return (taken == torch.arange(scores.shape[2], dtype=torch.int32, device=scores.device)).to(scores.dtype)


def _check_shape(shape: tuple[int, ...]) -> None:
    wanted = "neg_cent must have shape (B, frames, tokens)"
    if len(shape) != 3 or shape[2] == 0:
        raise ValueError(f"{wanted}, with at least one token, got {shape}")
    if shape[1] < shape[2]:
        raise ValueError(
            f"{wanted}, with at least as many frames as tokens, got {shape}; "
            "for (B, tokens, frames), call maximum_path(value.mT, mask.mT).mT"
        )


def _length(kept: Tensor, size: int) -> Tensor:
    """Where a trace hides the values, padding that is not at the end gives 0."""
    rule = "mask must have its padding at the end of the frames and of the tokens"
    kept = kept.expand(-1, size)
    has_gaps = (kept[:, 1:] & ~kept[:, :-1]).any(-1)
    if holds_values(kept) and kept.is_cuda:
        assert_on_device(~has_gaps.any(), rule)
    elif holds_values(kept) and kept.is_cpu and has_gaps.any():
        raise ValueError(f"{rule}, but keeps one after padding")
    return torch.where(has_gaps, 0, kept.sum(-1))
