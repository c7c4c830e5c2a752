"""The constants that both kinds of kernel take, for a type."""

import math
import sys

import torch

_LARGEST_FLOAT32 = torch.finfo(torch.float32).max


def temperature(gamma: float, dtype: torch.dtype) -> tuple[float, float]:
    """gamma for base 2, and its inverse. That stays finite, so hard DTW needs no code of its own."""
    softness, largest = (
        gamma * math.log(2),
        sys.float_info.max if dtype == torch.float64 else _LARGEST_FLOAT32,
    )
    return softness, min(1 / softness, largest) if softness else largest


def negligible(dtype: torch.dtype) -> float:
    """Visits below this may be dropped. The product of two that are kept is still a normal number."""
    return 1e-150 if dtype == torch.float64 else 1e-18
