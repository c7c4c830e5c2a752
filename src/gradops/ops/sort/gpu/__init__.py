"""Sorting, ranking and the isotonic fit in Triton.

Short rows are sorted and fitted in registers by one kernel (`short`). Longer ones are sorted by torch, and
then fitted by many programs at once (`long`): chunks first (`leaves`), then joins of ever larger halves
(`bridges`). `spread` is the backward pass of both.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from gradops.ops.sort.gpu import long, short
from gradops.ops.sort.gpu.problem import KL_RANK, KL_SORT, RANK, SORT, TOP_K, Mode
from gradops.ops.sort.gpu.spread import spread

__all__ = ["isotonic", "rank", "sort", "spread"]


def rank(
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor,
) -> None:
    mode = TOP_K if k is not None else KL_RANK if kl else RANK
    _method(mode, x)(mode, -1 if descending else 1, x, mask, k, strengths, strength, out, blocks)


def sort(
    x: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor,
) -> None:
    mode = KL_SORT if kl else SORT
    _method(mode, x)(mode, 1 if descending else -1, x, mask, None, strengths, strength, out, blocks)


def isotonic(y: Tensor, weight: Tensor | None, increasing: bool, out: Tensor, blocks: Tensor) -> None:
    long.fit(-1 if increasing else 1, y, weight, out, blocks)


def _method(mode: Mode, x: Tensor) -> Callable[..., None]:
    # The short kernel packs a 32-bit key, and needs exponents of bounded range, which a kl sort lacks.
    is_short = x.shape[-1] <= short.LONGEST and x.dtype != torch.float64 and mode is not KL_SORT
    return short.project if is_short else long.project
