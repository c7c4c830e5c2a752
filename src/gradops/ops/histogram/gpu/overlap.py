"""From the two histograms of pairs to the loss and its slopes, in one launch rather than a dozen."""

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch
from gradops._core.layout import plan

TILE = 512


def loss_and_slopes(p: Tensor, q: Tensor | None, loss: Tensor, slopes: Tensor | None) -> None:
    """With no q, p is (..., 2, bins) and holds both."""
    _plan(loss.numel(), p.shape[-1])(p, q, loss, slopes)


@plan
def _plan(batches: int, bins: int) -> Launch:
    return Launch(_compare, batches, bins=bins, TILE=TILE)


@triton.jit
def _compare(
    p_ptr: tl.tensor,
    q_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    bins: tl.int32,
    TILE: tl.constexpr,
) -> None:
    batch = tl.program_id(0).to(tl.int64)
    if q_ptr is None:
        p_ptr += batch * 2 * bins
        q_ptr = p_ptr + bins
    else:
        p_ptr, q_ptr = p_ptr + batch * bins, q_ptr + batch * bins
    positives = tl.full((), 0, tl.float64)
    negatives, inversions = positives, positives
    for start in range(0, bins, TILE):
        node = start + tl.arange(0, TILE)
        p, q = tl.load(p_ptr + node, node < bins, 0), tl.load(q_ptr + node, node < bins, 0)
        inversions += tl.sum(q * (positives + tl.cumsum(p, 0)))
        positives, negatives = positives + tl.sum(p), negatives + tl.sum(q)
    comparisons = tl.where(positives * negatives < 1, 1, positives * negatives)
    tl.store(loss_ptr + batch, inversions / comparisons)

    if slopes_ptr is not None:
        slopes_ptr += batch * 2 * (bins - 1)
        factor = (bins - 1) / comparisons / 2
        for start in range(0, bins - 1, TILE):
            node = start + tl.arange(0, TILE)
            inside = node < bins - 1
            tl.store(slopes_ptr + node, -factor * tl.load(q_ptr + node, inside), inside)
            tl.store(slopes_ptr + bins - 1 + node, factor * tl.load(p_ptr + node + 1, inside), inside)
