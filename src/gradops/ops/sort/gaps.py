"""A row's typical gap, the unit in which `rank_in_gaps` takes its strength.

It is the least-squares slope of the sorted finite values against their places u in (-1/2, 1/2), with weights
max(0, 1 - (u / 0.4)^2). Summed by parts, that is a weighted mean of the gaps between neighbours, which
neither an offset nor the outer tenths can reach. Where it would be 0, and below five values, the slope takes
equal weights.

Padding such as -1e9 can fill more than a tenth. It shows as a cliff: one gap that is nearly all of the row's
range. Then only one side is measured, the fuller of those that vary, as if the other were infinite.

A row of two values may be a constant one with padding, as from a model of zeros. It takes equal weights, at
which its values never pool. If its gap would then exceed a constant row's 1, it takes no weights at all.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.layout import positions_along

# A row's `gaps` are float64: where the measured values start in sorted order, how many they are, how many
# of them at each end have no weight, and the typical gap, which is 0 for a constant row.
FIRST, LENGTH, TRIMMED, GAP = range(4)
FIELDS = 4
# Evenly spaced values lie exactly where they start to pool. This keeps rounding from taking their gradient.
MARGIN = 1 + 2**-44
# The share of the range above which a gap is a cliff.
CLIFF = 127 / 128


class Window(NamedTuple):
    first: Tensor
    length: Tensor
    trimmed: Tensor


def measure(values: Tensor, kept: Tensor) -> Tensor:
    """The `gaps` of rows whose `kept` values come first, descending."""
    is_kept = positions_along(values, -1) < kept
    first = (is_kept & (values == torch.inf)).sum(-1, keepdim=True).to(values.dtype)
    length = (is_kept & values.isfinite()).sum(-1, keepdim=True).to(values.dtype)
    window = _window(values.detach(), first, length)
    return torch.cat([*window, typical_gap(values, window)], -1)


def typical_gap(values: Tensor, window: Window) -> Tensor:
    weight = weights(positions_along(values, -1), window)
    half = (weight * _half_steps(values, weight > 0)).sum(-1, keepdim=True)
    return (2 * half).clamp(max=torch.finfo(values.dtype).max)


def weights(position: Tensor, window: Window) -> Tensor:
    """The weight of the gap above each sorted position. A row's weights sum to 1."""
    first, length, trimmed = window
    above, size = position - first - trimmed, length - 2 * trimmed
    pairs = (above * (size - above)).clamp(min=0)
    taper = (16 * length**2 - 25 * (size**2 - 1) + 50 * pairs) / (16 * length**2 - 15 * size**2 + 35)
    return 6 * pairs * torch.where(trimmed > 0, taper, 1) / (size * (size**2 - 1)).clamp(min=1)


def unit(gap: Tensor, length: Tensor, kl: bool) -> Tensor:
    """What a strength of 1 stands for. In kl, central values pool at 2 / length times the distance."""
    return MARGIN * torch.where(gap > 0, gap, 1) * (length.clamp(min=1) / 2 if kl else 1)


def _window(values: Tensor, first: Tensor, length: Tensor) -> Window:
    """Of the finite values, which `first` and `length` give."""
    place = positions_along(values, -1) - first
    steps = _half_steps(values, (place > 0) & (place < length))
    half_range = steps.sum(-1, keepdim=True)
    upper = torch.where(steps > CLIFF * half_range, place, 0).sum(-1, keepdim=True)
    upper_varies, lower_varies = (
        ((steps > 0) & side).any(-1, keepdim=True) for side in (place < upper, place > upper)
    )
    has_two_values = (upper > 0) & ~upper_varies & ~lower_varies
    is_wide = 12 * upper * (length - upper) * half_range > length * (length**2 - 1)

    keeps_upper = upper_varies & ((2 * upper >= length) | ~lower_varies)
    dropped = torch.where(keeps_upper, length - upper, upper)
    dropped = torch.where(has_two_values | (dropped <= _trimmed(values, first, length)), 0, dropped)
    first, length = first + torch.where(keeps_upper, 0, dropped), length - dropped
    trimmed = torch.where(has_two_values, is_wide * (length / 2).ceil(), _trimmed(values, first, length))
    return Window(first, length, trimmed)


def _trimmed(values: Tensor, first: Tensor, length: Tensor) -> Tensor:
    """A tenth, if the values between the outer tenths vary."""
    tenth = ((length + 5) / 10).floor()
    return torch.where(typical_gap(values, Window(first, length, tenth)) > 0, tenth, 0)


def _half_steps(values: Tensor, wanted: Tensor) -> Tensor:
    """Half the gap above each wanted position, which cannot overflow. The others get 0."""
    return torch.where(wanted, values.roll(1, -1) / 2, 0) - torch.where(wanted, values / 2, 0)
