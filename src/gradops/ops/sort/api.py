"""Differentiable sorting and ranking (Blondel, Teboul, Berthet and Djolonga, 2020).

Each function is a projection that comes down to one sort and one isotonic fit.
A NaN makes its row NaN. Infinities stay at the ends and pool with nothing.
"""

import torch
from torch import Tensor

from gradops._core.arguments import (
    as_flag,
    as_real,
    at_least_float32,
    float_parameter,
    number_on,
)
from gradops._core.clamping import clamped
from gradops._core.distributed.labels import rows
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real, is_late
from gradops._core.layout import positions_along
from gradops._core.masks import as_mask
from gradops.ops.sort.arguments import (
    Regularization,
    as_rows,
    as_rows_along,
    from_last,
    is_kl,
    to_last,
    unrounded,
)
from gradops.ops.sort.operator import isotonic, rank, rank_in_gaps, sort
from gradops.ops.sort.ranges import power_of_two_into
from gradops.ops.sort.reference import kept_count
from gradops.ops.sort.spreading import masked


@shardable(x=rows, strength=rows, mask=rows, out=rows)
def soft_rank(
    x: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor | None = None,
    regularization: Regularization = "l2",
    descending: bool = False,
    mask: Tensor | None = None,
    fill_value: float | Tensor = 0.0,
) -> Tensor:
    """Differentiable ranks along `dim`, from 1 for the smallest value to n for the largest.

    Values that lie less than about `strength` apart are pooled. Only pooled values have soft ranks and a
    gradient. The result is the projection of `x / strength` on the permutahedron (Blondel, Teboul, Berthet
    and Djolonga, 2020).

    Args:
        x: The values, of any shape.
        dim: The dimension to rank along.
        strength: How soft the ranks are. By default it is the typical gap between each row's central values,
            so that units, offset, length and a few outliers do not matter. A number is a distance in the
            units of `x`. 0 gives the exact ranks, in which ties share their mean rank. A tensor must be
            positive, and gets a gradient. It is 0-d, or has the shape of `x` with size 1 along `dim`.
        regularization: `"l2"` for the Euclidean projection, or `"kl"` for that in Kullback-Leibler
            divergence.
        descending: Whether the largest value has rank 1. This gives `soft_rank(-x)`.
        mask: True or 1 keeps an entry. Each row is ranked as if it held only its kept entries. The mask has
            as many dimensions as `x`, each of the same size or 1, or is 1-D along `dim`.
        fill_value: The rank of the dropped entries.

    Returns:
        The ranks, in the shape of `x`. Half-precision input gives float32.

    Examples:
        >>> gradops.soft_rank(torch.tensor([5.0, 1.0, 1.5]))
        tensor([3.0000, 1.3750, 1.6250])
    """
    x, mask, strengths, constant, dim, dtype = as_rows(
        "x", x, dim, 1.0 if strength is None else strength, mask
    )
    options = strengths, constant, is_kl(regularization, constant), as_flag("descending", descending)
    fill = as_real("fill_value", fill_value)
    ranks = (rank_in_gaps(x, mask, *options) if strength is None else rank(x, mask, None, *options))[0]
    if mask is not None and (is_late(fill) or fill != 0):
        ranks = _filled(ranks, mask, fill)
    return from_last(ranks, dim, at_least_float32(dtype))


@shardable(x=rows, strength=rows, mask=rows, out=rows)
def soft_sort(
    x: Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor | None = None,
    regularization: Regularization = "l2",
    descending: bool = False,
    mask: Tensor | None = None,
    fill_value: float | Tensor = 0.0,
) -> Tensor:
    """Differentiable sorted values along `dim`.

    By default they are exact, with the gradient of `torch.sort`. A positive strength gives the soft sort of
    Blondel, Teboul, Berthet and Djolonga (2020).

    Args:
        x: The values, of any shape.
        dim: The dimension to sort along.
        strength: How soft the result is. Gaps wider than about `1 / strength` are squeezed to that size, so
            an outlier draws the other values towards it. `None` and 0 give the exact sort. A tensor must be
            positive, and gets a gradient. It is 0-d, or has the shape of `x` with size 1 along `dim`.
        regularization: `"l2"` for the Euclidean projection, or `"kl"` for that in Kullback-Leibler
            divergence. It matters only at a positive strength.
        descending: Whether the largest value comes first. This gives `-soft_sort(-x)`, which with `"kl"` is
            not the ascending result flipped.
        mask: True or 1 keeps an entry. The kept values come first in the result. The mask has as many
            dimensions as `x`, each of the same size or 1, or is 1-D along `dim`.
        fill_value: What follows the kept values, once for each dropped entry.

    Returns:
        The sorted values, in the shape of `x`. Unlike `torch.sort`, it returns no indices.

    Examples:
        >>> x = torch.tensor([200.0, 0.0, 100.0])
        >>> gradops.soft_sort(x), gradops.soft_sort(x, strength=1.0)
        (tensor([  0., 100., 200.]), tensor([ 99., 100., 101.]))
    """
    x, mask, strengths, constant, dim, dtype = as_rows(
        "x", x, dim, 0.0 if strength is None else strength, mask
    )
    kl, fill = is_kl(regularization, constant), as_real("fill_value", fill_value)
    values = sort(x, mask, strengths, constant, kl, as_flag("descending", descending))[0]
    if mask is not None and (is_late(fill) or fill != 0):
        values = _filled(values, positions_along(x, -1) < kept_count(x, mask), fill)
    return from_last(values, dim, dtype)


@shardable(y=rows, weight=rows, mask=rows, out=rows)
def isotonic_regression(
    y: Tensor,
    dim: int = -1,
    *,
    weight: Tensor | None = None,
    increasing: bool = True,
    mask: Tensor | None = None,
) -> Tensor:
    """The monotone sequence that is closest to `y` in weighted least squares.

    It matches `scipy.optimize.isotonic_regression`. An entry that is dropped, or has weight 0, takes no part
    in the fit. It gets the value of the nearest fitted entry before it, or else after it, and a row with no
    fitted entry is 0. A value that takes part and is not finite makes its row NaN.

    Args:
        y: The values, of any shape.
        dim: The dimension along which the result is monotone.
        weight: The weight of each squared error, which is at least 0 and gets a gradient. It is 0-d, or has
            as many dimensions as `y`, each of the same size or 1. By default the weights are equal.
        increasing: True for a result that never falls, or False for one that never rises.
        mask: True or 1 keeps an entry. A dropped entry counts as one of weight 0. The mask has as many
            dimensions as `y`, each of the same size or 1, or is 1-D along `dim`.

    Returns:
        The fitted values, in the shape of `y`.

    Examples:
        >>> gradops.isotonic_regression(torch.tensor([1.0, 3.0, 2.0, 4.0]))
        tensor([1.0000, 2.5000, 2.5000, 4.0000])
    """
    values, dim = as_rows_along("y", y, dim)
    if weight is not None:
        values, weight = float_parameter(values, "weight", weight, dim=dim)
    if (mask := as_mask(values, mask, dim)) is not None:
        weight = mask.to(values.dtype) if weight is None else masked(weight, mask)
    rows, increasing = to_last(unrounded(y, values), dim), as_flag("increasing", increasing)
    return from_last(_fit_in_range(rows, to_last(weight, dim), increasing), dim, values.dtype)


def _fit_in_range(y: Tensor, weight: Tensor | None, increasing: bool) -> Tensor:
    """Only float64 has numbers whose sums and products could leave the range that the fit works in."""
    if weight is not None and weight.dtype == torch.float64 and y.shape[-1]:
        weight = weight * power_of_two_into(weight, -64, 64)
    if y.dtype != torch.float64 or not y.shape[-1]:
        return isotonic(y, weight, increasing)[0]
    y = y if weight is None else masked(y, weight != 0)
    scale, largest = power_of_two_into(y, -1074, 768), torch.finfo(y.dtype).max
    return clamped(isotonic(y * scale, weight, increasing)[0] / scale, -largest, largest)


def _filled(values: Tensor, kept: Tensor, fill: Real) -> Tensor:
    # Through the widest type, so that a fill out of range becomes infinite, as a result would.
    return torch.where(kept, values, number_on(values.device, fill).to(values.dtype))
