"""The range of the histogram loss, fitted to the values where an end is left open.

An open `low` is -inf, and an open `high` is inf. A fitted range is held as half of each end, whose difference
cannot overflow.
"""

import math

import torch
from torch import Tensor

from gradops._core.arguments import number_on, widest_float
from gradops._core.late_numbers import Real

# Rounding takes cosines a little past 1.
LARGEST_COSINE = 1.01


def is_open(low: Real, high: Real) -> bool:
    return True in _open_ends(low, high)


def _open_ends(low: Real, high: Real) -> tuple[bool, bool]:
    """A late end is finite."""
    return type(low) is float and low == -math.inf, type(high) is float and high == math.inf


def finite_extremes(x: Tensor) -> tuple[Tensor, Tensor]:
    """Along the last dimension, in the widest type. With no finite value they are inf and -inf."""
    if x.shape[-1] == 0:
        x = x.new_full((*x.shape[:-1], 1), math.nan)
    least = x.nan_to_num(math.inf, math.inf, math.inf).amin(-1)
    most = x.nan_to_num(-math.inf, -math.inf, -math.inf).amax(-1)
    return least.to(widest_float(x.device)), most.to(widest_float(x.device))


def fit_range(least: Tensor, most: Tensor, low: Real, high: Real) -> Tensor:
    """Along a new last dimension: half of each end, then for each a 1 if it moves with the extreme value."""
    open_low, open_high = _open_ends(low, high)
    low, high = (number_on(least.device, each) for each in (low, high))
    is_own = (least < -LARGEST_COSINE) & open_low | (most > LARGEST_COSINE) & open_high
    is_own = is_own | (low >= 1) | (high <= -1)
    first = (torch.where(is_own, least, -1) if open_low else low) / 2
    last = (torch.where(is_own, most, 1) if open_high else high) / 2
    # A range with no width opens around its one value, which is at least 1 in size.
    is_flat, value = first >= last, (last if open_low else first).detach()
    first = torch.where(is_flat, value - open_low * value.abs(), first)
    last = torch.where(is_flat, value + open_high * value.abs(), last)
    moves = is_own & ~is_flat
    return torch.stack([first, last, *[(moves & each).to(first.dtype) for each in (open_low, open_high)]], -1)


def rescaled(x: Tensor, fit: Tensor) -> Tensor:
    """The values, with the range as 0 to 1. Those outside it become -1 or 2."""
    half, first, last = x.to(fit.dtype) / 2, fit[..., :1], fit[..., 1:2]
    below, above = half < first, half > last
    # An infinity that got as far as the division would give the ends a gradient of NaN.
    inside = (torch.where(below | above, first, half) - first) / (last - first)
    return torch.where(below, -1, torch.where(above, 2, inside))


def on_moving_ends(x: Tensor, fit: Tensor) -> Tensor:
    """(..., 2, n) flags of the values that set the low end and the high one. Equal ones share the job."""
    return (x.to(fit.dtype)[..., None, :] / 2 == fit[..., :2, None]) & (fit[..., 2:, None] != 0)
