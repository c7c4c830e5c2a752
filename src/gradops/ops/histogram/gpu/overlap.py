"""From the two histograms of pairs to the loss and its slopes, in one launch rather than a dozen."""

import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch
from gradops._core.layout import plan
from gradops._core.variants import unhinted

TILE = 512


def loss_and_slopes(counts: Tensor, loss: Tensor, slopes: Tensor, *, sides_first: bool) -> None:
    """The counts are (2, ..., bins) or (..., 2, bins).

    It always works out the slopes, since a kernel without them could sum the loss in another order.
    """
    _plan(loss.numel(), counts.shape[-1], sides_first)(counts, loss, slopes)


@plan
def _plan(batches: int, bins: int, sides_first: bool) -> Launch:
    strides = (bins, batches * bins) if sides_first else (2 * bins, bins)
    return Launch(_compare, batches, bins=bins, strides=unhinted(strides), TILE=TILE)


@triton.jit
def _compare(
    counts_ptr: tl.tensor,
    loss_ptr: tl.tensor,
    slopes_ptr: tl.tensor,
    bins: tl.int32,
    strides: tl.tuple,
    TILE: tl.constexpr,
) -> None:
    batch = tl.program_id(0).to(tl.int64)
    p_ptr = counts_ptr + batch * strides[0]
    q_ptr = p_ptr + strides[1]
    positives = tl.full((), 0, tl.float64)
    negatives, inversions = positives, positives
    for start in range(0, bins, TILE):
        node = start + tl.arange(0, TILE)
        p, q = tl.load(p_ptr + node, node < bins, 0), tl.load(q_ptr + node, node < bins, 0)
        inversions += tl.sum(q * (positives + tl.cumsum(p, 0)))
        positives, negatives = positives + tl.sum(p), negatives + tl.sum(q)
    comparisons = tl.where(positives * negatives < 1, 1, positives * negatives)
    tl.store(loss_ptr + batch, inversions / comparisons)

    slopes_ptr += batch * 2 * (bins - 1)
    factor = (bins - 1) / comparisons / 2
    for start in range(0, bins - 1, TILE):
        node = start + tl.arange(0, TILE)
        inside = node < bins - 1
        tl.store(slopes_ptr + node, -factor * tl.load(q_ptr + node, inside), inside)
        tl.store(slopes_ptr + bins - 1 + node, factor * tl.load(p_ptr + node + 1, inside), inside)
