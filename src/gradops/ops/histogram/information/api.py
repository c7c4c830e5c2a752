"""Mutual information, as registration uses it (Viola and Wells, 1997; Maes et al., 1997)."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradops._core.arguments import as_flag, at_least_float32
from gradops._core.distributed.sharding import shardable
from gradops.ops.histogram.api import Dims, End
from gradops.ops.histogram.arguments import Counted, Range, as_joint, as_window
from gradops.ops.histogram.information.fitted import count_fitted
from gradops.ops.histogram.information.operator import information, own_ends
from gradops.ops.histogram.sharding import uncounted_dims, whole_histograms, with_pairs_of_ends


@shardable(
    with_pairs_of_ends,
    x=whole_histograms,
    y=whole_histograms,
    mask=whole_histograms,
    low="",
    high="",
    out=uncounted_dims,
)
def mutual_information(
    x: Tensor,
    y: Tensor,
    *,
    bins: int | Sequence[int] = 32,
    low: End | Sequence[End | None] | None = None,
    high: End | Sequence[End | None] | None = None,
    dim: Dims = None,
    mask: Tensor | None = None,
    window: str = "cubic",
    normalized: bool = False,
) -> Tensor:
    """The mutual information of x and y, in nats. Higher is better, so negate it for a loss.

    It is H(x) + H(y) - H(x, y) of the normalised `soft_joint_histogram`. A constant variable or an empty mask
    gives 0. Beyond the gradients, it needs only the histograms' memory.

    Args:
        x: The first variable's values, such as an image.
        y: The second's, of x's rank. A size of 1 in either broadcasts, so a batch can meet one fixed image.
        bins: The number of nodes, from 2 to 1,024. A pair gives one number for x and one for y.
        low: The first node, or a pair of them for x and for y. A 0-d tensor gets a gradient. `None` takes the
            variable's least finite kept value in each histogram, and the gradient passes through that.
        high: The last node, given in the same way. `None` takes the greatest such value.
        dim: By default all the values make one result, even in a batch. Otherwise each result takes this
            dimension, or tuple of dimensions.
        mask: True keeps a pair of values.
        window: `"cubic"` has a continuous gradient. `"linear"` is faster and blurs less, but its gradient
            jumps at every node.
        normalized: Gives (H(x) + H(y)) / H(x, y) instead, which is from 1 to 2 (Studholme et al., 1999).

    Returns:
        A tensor of the broadcast shape without `dim`.

    Examples:
        >>> x = torch.tensor([0.0, 0.0, 1.0, 1.0])
        >>> gradops.mutual_information(x, 5 - 3 * x)
        tensor(0.6931)
    """
    x, y, (x_bins, y_bins), (x_range, y_range), dtype = as_joint(x, y, bins, low, high, may_be_open=True)
    window, normalized, counted = as_window(window), as_flag("normalized", normalized), Counted(x, dim, 2)
    x, y, mask = counted.rows(x), counted.rows(y), counted.mask(mask)
    (ends, moving), (y_ends, y_moving) = _fitted(x, mask, x_range), _fitted(y, mask, y_range)
    counts = count_fitted(x, y, mask, ends, y_ends, moving, y_moving, x_bins, y_bins, window)
    result = information(counts, ends.detach(), y_ends.detach(), normalized, x.dtype == torch.float64)
    return result if result.dtype == at_least_float32(dtype) else result.to(at_least_float32(dtype))


def _fitted(x: Tensor, mask: Tensor | None, span: Range) -> tuple[Tensor, int]:
    """The halved ends, and a bit for each that follows x. The histogram takes care of that gradient."""
    open_low, open_high = span.open_ends
    moving = open_low + 2 * open_high
    if not moving:
        return span.ends_beside(x), moving
    return own_ends(x.detach(), mask, None if open_low and open_high else span.ends_beside(x), moving), moving
