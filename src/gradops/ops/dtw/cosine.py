"""1 - cosine is half the squared distance of unit vectors, which keeps its digits at small angles."""

import torch
from torch import Tensor

from gradops.ops.sphere import directions


def unit_frames(series: Tensor, lengths: int | Tensor) -> Tensor:
    if isinstance(lengths, Tensor):  # NaN in the padding would reach its own gradient through the scaling
        is_frame = torch.arange(series.shape[1], device=series.device) < lengths.unsqueeze(-1)
        series = torch.where(is_frame.unsqueeze(-1), series, 0)
    return directions(series)[0].to(series.dtype)


def apart_if_zero(units: Tensor, first: bool) -> Tensor:
    """Gives each side's zero vectors a direction of their own, at right angles to all else."""
    is_zero = (units == 0).all(-1, keepdim=True).to(units.dtype)
    nothing = torch.zeros_like(is_zero)
    return torch.cat([units, is_zero, nothing] if first else [units, nothing, is_zero], -1)
