"""Sorting, ranking and the isotonic fit in Triton.

Short rows are sorted and fitted in registers by one kernel (`short`, `merge`). Longer ones are sorted by
torch, and then fitted by many programs at once (`long`): tiles first (`leaves`), then ever larger halves
(`joins`). `spread` is the backward pass of both, and `spread_gaps` that of ranks in typical `gaps`.
"""

import torch
from torch import Tensor

from gradops.ops.sort.gpu import absent, long, short
from gradops.ops.sort.gpu.problem import HARD_SORT, KL_RANK, KL_SORT, RANK, SORT, TOP_K
from gradops.ops.sort.gpu.spread import spread
from gradops.ops.sort.gpu.spread_gaps import block_offsets, gap_slopes, spread_in_gaps

__all__ = [
    "block_offsets",
    "gap_slopes",
    "isotonic",
    "rank",
    "rank_in_gaps",
    "sort",
    "spread",
    "spread_in_gaps",
]


def rank(
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    mode = TOP_K if k is not None else KL_RANK if kl else RANK
    method = short if _is_short(x) else long
    method.project(mode, -1 if descending else 1, x, mask, k, strengths, strength, out, blocks)


def rank_in_gaps(
    x: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
    gaps: Tensor | None,
) -> None:
    method, mode, sign = short if _is_short(x) else long, KL_RANK if kl else RANK, -1 if descending else 1
    method.project(mode, sign, x, mask, None, strengths, strength, out, blocks, in_gaps=True, gaps=gaps)


def sort(
    x: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    mode = HARD_SORT if strength == 0 else KL_SORT if kl else SORT
    method = short if _is_short(x) else long
    method.project(mode, 1 if descending else -1, x, mask, None, strengths, strength, out, blocks)


def isotonic(y: Tensor, weight: Tensor | None, increasing: bool, out: Tensor, blocks: Tensor | None) -> None:
    sign = -1 if increasing else 1
    if weight is not None:
        absent.fit(sign, y, weight, out, blocks)
    elif _is_short(y):
        short.fit(sign, y, out, blocks)
    else:
        long.fit(sign, y.contiguous(), None, None, out, blocks)


def _is_short(x: Tensor) -> bool:
    """The short kernels compare 32-bit keys."""
    return x.shape[-1] <= short.LONGEST and x.dtype != torch.float64
