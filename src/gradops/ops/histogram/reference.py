"""The soft histogram and its adjoint in plain PyTorch. `Values` describes the arguments."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops.ops.histogram.nodes import LEAST_WIDTH, NUDGE, ROUNDING, TIES, nodes_a_unit, pieces_of
from gradops.ops.histogram.values import NO_RANGE, Values

Terms = list[tuple[Tensor, Tensor]]
"""For each cell that a value reaches: its number, and the value's share in it."""


def histogram(
    x: Tensor,
    weight: Tensor | None,
    bins: int,
    low: float,
    high: float,
    wide: bool,
    y_bins: int = 1,
    mask: Tensor | None = None,
    window: str = "linear",
    ends: Tensor | None = None,
    order: int = 0,
    y: Tensor | None = None,
    y_ends: Tensor | None = None,
    y_order: int = 0,
) -> Tensor:
    """The weighted sum of the shares in each cell. With `wide`, the result has the device's widest type."""
    values = Values(x, low, high, weight, mask, window, ends, order, y, y_ends, y_order)
    terms, mass, _, is_nan = _spread(values, [bins] if y is None else [bins, y_bins])
    counts = mass.new_zeros(*x.shape[:-1], bins * y_bins)
    for cell, share in terms:
        counts = counts.scatter_add(-1, cell, mass * share)
    # On empty input, ONNX Runtime gets `any` wrong, and some versions a negative dimension.
    spoiled = (is_nan | ~mass.isfinite()).sum(x.ndim - 1, keepdim=True) > 0
    counts = torch.where(spoiled, math.nan, counts)
    counts = counts if y is None else counts.unflatten(-1, (bins, y_bins))
    return counts if wide else counts.to(at_least_float32(x.dtype))


def interpolate(
    x: Tensor,
    table: Tensor,
    low: float,
    high: float,
    slope: bool,
    weight: Tensor | None = None,
    mask: Tensor | None = None,
    window: str = "linear",
    ends: Tensor | None = None,
    order: int = 0,
    y: Tensor | None = None,
    y_ends: Tensor | None = None,
    y_order: int = 0,
) -> Tensor:
    """For each value, its weight times the sum of its shares of the table. `slope` adds 1 to the order."""
    values = Values(x, low, high, weight, mask, window, ends, order + slope, y, y_ends, y_order)
    terms, mass, takes_part, is_nan = _spread(values, values.table_shape(table))
    entries = table.flatten(x.ndim - 1).to(mass.dtype)
    result = mass * sum(entries.gather(-1, cell) * share for cell, share in terms)
    return torch.where(is_nan, math.nan, torch.where(takes_part, result, 0)).to(x.dtype)


def _spread(values: Values, bins: Sequence[int]) -> tuple[Terms, Tensor, Tensor, Tensor]:
    """The terms, the weights of the values that take part, which those are, and which kept ones are NaN."""
    terms, takes_part, is_nan = _along_x(values, bins[0])
    if values.y is not None:
        y_terms, y_takes_part, y_is_nan = _along_x(values.swapped(), bins[1])
        terms = [(row * bins[1] + column, share * part) for row, share in terms for column, part in y_terms]
        takes_part, is_nan = takes_part & y_takes_part, is_nan | y_is_nan
    if values.mask is not None:
        takes_part, is_nan = takes_part & values.mask, is_nan & values.mask
    if values.order or values.y_order:
        terms = [(cell, share * values.steepness(bins)) for cell, share in terms]
    mass = takes_part if values.weight is None else torch.where(takes_part, values.weight, 0)
    return terms, mass.to(widest_float(values.x.device)), takes_part, is_nan


def _along_x(values: Values, bins: int) -> tuple[Terms, Tensor, Tensor]:
    """x's own terms, which values have any (a clamped one has no slope), and which are NaN."""
    x = values.x if values.ends is None else rescaled(values.x, values.ends)
    node, fraction, inside = place(x, bins, values.low, values.high)
    pieces, divisor = pieces_of(values.window, values.order)
    reach, terms = len(pieces) // 2, []
    for step, piece in enumerate(pieces, 1 - reach):
        nearness = fraction if step > 0 else 1 - fraction
        share = nearness * piece[0] + piece[1]
        for coefficient in piece[2:]:
            share = share * nearness + coefficient
        terms.append(((node + step).clamp(0, bins - 1), share / divisor))
    if values.ends is not None and values.window == TIES:
        return terms, (values.x.to(x.dtype)[..., None] / 2 == values.ends[..., None, :]).any(-1), x.isnan()
    return terms, inside if values.order else torch.ones_like(inside), x.isnan()


def place(x: Tensor, bins: int, low: float, high: float) -> tuple[Tensor, Tensor, Tensor]:
    """Each value's left node, how far it lies towards the right one, and whether it is in range."""
    x = x.to(widest_float(x.device))
    inside = (x >= low) & (x <= high)
    position = torch.where(inside, (x - low) * nodes_a_unit(bins, low, high), (x > high) * (bins - 1))
    node = (position.detach() * NUDGE).long().clamp(max=bins - 2)
    fraction = position - node
    error = (fraction - fraction.round()).detach()
    is_on_node = (error.abs() < position.detach() * ROUNDING) | (fraction < 0)
    return node, fraction - torch.where(is_on_node, error, 0), inside


def rescaled(x: Tensor, ends: Tensor) -> Tensor:
    """The values, with the range as 0 to 1. Those outside it become -1 or 2, and in an invalid one NaN."""
    half, first, last = x.to(ends.dtype) / 2, ends[..., :1], ends[..., 1:2]
    inside = (half >= first) & (half <= last)
    # An infinity or a NaN that got as far as the division would give the ends a gradient of NaN.
    along = torch.where(inside, half - first, 0) / torch.where(inside, last - first, 1)
    along = torch.where(inside, along, torch.where((half > last) & (first < last), 2, -1))
    return torch.where(x.isnan() | is_invalid(ends)[..., None], math.nan, along)


def is_invalid(ends: Tensor) -> Tensor:
    first, last = ends[..., 0], ends[..., 1]
    is_range = (last - first > LEAST_WIDTH / 2) & (last - first < math.inf)
    return ~(is_range | (first == NO_RANGE[0]) & (last == NO_RANGE[1]))


def finite_extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last dimension, in the widest type. With no finite value they are inf and -inf."""
    if x.shape[-1] == 0:
        x = x.new_full((*x.shape[:-1], 1), math.nan)
    least = x.nan_to_num(math.inf, math.inf, math.inf).amin(-1)
    most = x.nan_to_num(-math.inf, -math.inf, -math.inf).amax(-1)
    return least.to(widest_float(x.device)), most.to(widest_float(x.device))
