"""The range of the histogram loss, fitted to the values where an end is left open.

A fit is half of each end, whose difference cannot overflow, and then a 1 for each that moves with the values.
"""

import torch
from torch import Tensor

from gradops.ops.histogram.arguments import Range

# Rounding takes cosines a little past 1.
LARGEST_COSINE = 1.01


def fit_range(least: Tensor, most: Tensor, span: Range) -> Tensor:
    """Along a new last dimension."""
    open_low, open_high = span.open_ends
    low, high = (2 * span.ends_beside(least[..., None])).unbind(-1)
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


def on_moving_ends(x: Tensor, fit: Tensor) -> Tensor:
    """(..., 2, n) flags of the values that set the low end and the high one. Equal ones share the job."""
    return (x.to(fit.dtype)[..., None, :] / 2 == fit[..., :2, None]) & (fit[..., 2:, None] != 0)
