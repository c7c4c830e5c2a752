"""The constants that both kinds of kernel take, and when float32 is not enough for them."""

import torch
from torch import Tensor

# A huge cost on the path can swamp the others, and then a pair's weights are worked out again in float64.
# The signs of one compare the value with costs sampled along the diagonal, taken as at least gamma.
# An outlying frame, whose distances float32 rounds alike: the value for each frame, over the median sample.
OUTLYING = 2.0**6
# Totals with few digits to spare for the ordinary costs: the value over the smallest sample.
SWAMPING = 2.0**34


def negligible(dtype: torch.dtype) -> float:
    """Visits below this may be dropped. The product of two that are kept is still a normal number."""
    return 1e-150 if dtype == torch.float64 else 1e-18


def float32_resolves(gamma: float | Tensor, frames: int) -> float | Tensor:
    """The least divergence that float32 gives to five digits, for two series with this many frames in all.

    Each cell rounds its soft minimum by about 1e-7 gamma, however small the costs are.
    """
    return gamma * (0.1 + 0.002 * frames)


def float64_rounding(gamma: float | Tensor, frames: int) -> float | Tensor:
    """A bound on the error of a divergence near 0, whose terms are then below gamma for each frame."""
    return 1e-15 * gamma * frames
