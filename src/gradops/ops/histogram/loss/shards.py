"""The loss in two steps, between which the tallies of several ranks can be added.

Moving an end of a fitted range moves the counts of every rank. So that the backward pass need send nothing,
each rank adds up how its counts would move, and that travels with them.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import pad

from gradops._core.arguments import at_least_float32
from gradops.ops.histogram.arguments import Range
from gradops.ops.histogram.loss.fit import fit_range, on_moving_ends
from gradops.ops.histogram.operator import histogram
from gradops.ops.histogram.reference import finite_extremes, place, rescaled
from gradops.ops.scan.api import discounted_cumsum


class Tallies:
    """`whole_reach` gives `reach_of` all the values. Unless any are `compared`, none is counted."""

    def __init__(self, bins: int, span: Range, compared: bool, whole_reach: Callable[[], Tensor]) -> None:
        self._bins, self._span, self._compared, self._fit = bins, span, compared, None
        if span.is_open and compared:
            below, above = whole_reach()
            self._fit = fit_range(-below, above, span)

    @property
    def ends(self) -> Tensor | None:
        """What the tallies depend on beside the values, if it can have a gradient."""
        return self._span.ends if self._fit is None else self._fit

    def of(self, values: Tensor, ends: Tensor | None = None) -> Tensor:
        """The tally of several shards is their sum. A shard may bring its own copy of `ends`."""
        values, ends, (low, high, _) = values.flatten(), self.ends if ends is None else ends, self._span
        if self._fit is not None:
            assert ends is not None
            return _tally_of(values, ends, self._bins)
        if not self._compared:  # the loss is 0, with zero gradients, whatever the values and the range
            nothing = values[:0] if ends is None else values[:0] + ends[:0]
            return histogram(nothing, None, self._bins, 0.0, 1.0, True)
        # Wide, since with many bins the gradient is a small difference of long sums.
        return histogram(values, None, self._bins, low, high, True, 1, None, "linear", ends, 0, None, None, 0)

    def loss(self, p: Tensor, q: Tensor, comparisons: int | Tensor, dtype: torch.dtype) -> Tensor:
        if self._fit is not None:
            p, q = _counts_of(torch.stack([p, q]))
        return (inversions(p, q) / comparisons).to(at_least_float32(dtype))


def inversions(p: Tensor, q: Tensor) -> Tensor:
    """sum(q * cumsum(p)). Unlike torch.cumsum on a GPU, our scan gives the same bits every time."""
    return (q * discounted_cumsum(p, 1.0)).sum()


def reach_of(values: Tensor) -> Tensor:
    """How far the finite values go below 0 and above it. The reach of several shards is their maximum."""
    least, most = finite_extremes(values.detach().flatten())
    return torch.stack([-least, most])


def _tally_of(values: Tensor, fit: Tensor, bins: int) -> Tensor:
    """A (5, bins) table.

    Its rows are the counts; the number of values in each interval; the sum of those values; the number of
    values on each moving end; and zeros, with the gradient of the sum of those.
    """
    x = rescaled(values, fit[:2])
    node, _, inside = place(x.detach(), bins, 0.0, 1.0)
    weights = torch.stack([inside.to(x.dtype), torch.where(inside, x, 0)])
    on_ends = on_moving_ends(values.detach(), fit)
    ends = torch.stack([on_ends.sum(-1, dtype=x.dtype), torch.where(on_ends, x - x.detach(), 0).sum(-1)])
    counts = histogram(x[None], None, bins, 0.0, 1.0, True)
    intervals = histogram(node.to(x.dtype).expand(2, -1), weights, bins, 0.0, bins - 1.0, True)
    return torch.cat([counts, intervals, pad(ends, (0, bins - 2))])


def _counts_of(tallies: Tensor) -> Tensor:
    """From the whole tallies of the two sides: their counts, with the gradient through the range too."""
    counts, numbers, sums, on_ends, end_moves = tallies.unbind(-2)
    low_move, high_move = (end_moves.sum(0) / on_ends.sum(0).clamp(min=1))[:2]
    stretch = high_move - low_move
    # A value x becomes (x - low_move) / (1 + stretch), and hands that change from its left node to its right.
    handed_on = -(low_move * numbers + stretch * sums)[:, :-1] * ((counts.shape[-1] - 1) / (1 + stretch))
    return counts + pad(handed_on, (1, 0)) - pad(handed_on, (0, 1))
