"""Soft histograms of one variable and of two."""

from collections.abc import Sequence

import torch
from torch import Tensor

from gradops._core.arguments import as_float, as_tensor, at_least_float32, float_parameter, widest_float
from gradops._core.distributed.sharding import shardable
from gradops.ops.histogram.arguments import Counted, as_bins, as_joint, as_range, as_window
from gradops.ops.histogram.operator import histogram
from gradops.ops.histogram.sharding import every_dim, uncounted_dims, with_pairs_of_ends

Dims = int | Sequence[int] | None
End = float | Tensor


@shardable(x=every_dim, weight=every_dim, mask=every_dim, low="", high="", out=uncounted_dims)
def soft_histogram(
    x: Tensor,
    bins: int,
    low: End,
    high: End,
    *,
    weight: Tensor | None = None,
    dim: Dims = None,
    mask: Tensor | None = None,
    window: str = "linear",
) -> Tensor:
    """A differentiable histogram with `bins` nodes at `linspace(low, high, bins)`.

    Each value is clamped to the range, and shares its weight among the nodes around it. A value on a node
    takes the slope to its right (on the last node, to its left), and a clamped value has gradient 0.
    A NaN value, or a weight that is not finite, makes its histogram NaN. Half-precision inputs give float32.

    Args:
        x: The values, of any shape.
        bins: The number of nodes, from 2 to 65,536.
        low: The first node, which is not a bin's edge. It is a number, or a 0-d tensor that gets a gradient.
        high: The last node, given in the same way.
        weight: Each value's weight, which may be negative and gets a gradient. It is 0-d, or has x's rank
            with sizes equal to x's or 1.
        dim: By default all of x makes one histogram. Otherwise each histogram counts along this dimension,
            or tuple of dimensions.
        mask: True keeps a value. Dropped values and their weights may hold anything. A 1-D mask runs along
            `dim`, if that is one dimension.
        window: `"linear"` shares a value between two nodes. `"cubic"` shares it among four by the cubic
            B-spline, which makes the gradient continuous. Shares past an end go to the end node.

    Returns:
        The counts, which are not normalised. They have x's shape without `dim`, and then `bins`.

    Examples:
        >>> gradops.soft_histogram(torch.tensor([0.0, 0.25, 7.0]), 3, 0.0, 1.0)
        tensor([1.5000, 0.5000, 1.0000])
    """
    given = as_tensor("x", x)
    bins, span, window = as_bins(bins), as_range(x, low, high), as_window(window)
    x, counted = as_float("x", x), Counted(given, dim)
    if weight is not None:
        x, weight = float_parameter(x, "weight", weight)
        weight = counted.rows(weight)
    dtype = at_least_float32(x.dtype)
    x = counted.rows(given.to(widest_float(x.device)) if span.would_round(given) else x)
    ends = None if span.ends is None else span.ends_beside(x)
    counts = histogram(
        x, weight, bins, span.low, span.high, False, 1, counted.mask(mask), window, ends, 0, None, None, 0
    )
    return counts if counts.dtype == dtype else counts.to(dtype)


@shardable(
    with_pairs_of_ends,
    x=every_dim,
    y=every_dim,
    weight=every_dim,
    mask=every_dim,
    low="",
    high="",
    out=uncounted_dims,
)
def soft_joint_histogram(
    x: Tensor,
    y: Tensor,
    bins: int | Sequence[int],
    low: End | Sequence[End],
    high: End | Sequence[End],
    *,
    weight: Tensor | None = None,
    dim: Dims = None,
    mask: Tensor | None = None,
    window: str = "linear",
) -> Tensor:
    """A differentiable histogram of pairs (x, y), with x's nodes down the rows and y's along the columns.

    A pair's share in a cell is the product of the shares that `soft_histogram` gives its two values.

    Args:
        x: The first variable's values.
        y: The second's, of x's rank. A size of 1 in either broadcasts.
        bins: The number of nodes, from 2 to 1,024. A pair gives one number for x and one for y.
        low: The first node, or a pair of them for x and for y. A 0-d tensor gets a gradient.
        high: The last node, given in the same way.
        weight: Each pair's weight, as in `soft_histogram`.
        dim: The dimension or dimensions to count along. By default all the pairs make one histogram.
        mask: True keeps a pair.
        window: `"linear"` or `"cubic"`, as in `soft_histogram`.

    Returns:
        The counts. They have the broadcast shape without `dim`, and then x's bins and y's.

    Examples:
        >>> x, y = torch.tensor([0.0, 1.0]), torch.tensor([0.0, 0.75])
        >>> gradops.soft_joint_histogram(x, y, (2, 3), 0.0, 1.0)
        tensor([[1.0000, 0.0000, 0.0000],
                [0.0000, 0.5000, 0.5000]])
    """
    x, y, (x_bins, y_bins), (x_range, y_range), dtype = as_joint(x, y, bins, low, high)
    window, counted = as_window(window), Counted(x, dim, 2)
    if weight is not None:
        if as_tensor("weight", weight).ndim and weight.is_floating_point():
            dtype = torch.promote_types(dtype, as_float("weight", weight).dtype)
        x, weight = float_parameter(x, "weight", weight)
        weight = counted.rows(weight)
    x, y = counted.rows(x), counted.rows(y.to(x.dtype))
    ends, y_ends = x_range.ends_beside(x), y_range.ends_beside(x)
    counts = histogram(
        x, weight, x_bins, 0.0, 1.0, False, y_bins, counted.mask(mask), window, ends, 0, y, y_ends, 0
    )
    return counts.to(at_least_float32(dtype))
