"""The soft histograms in Triton, with no float atomics, so that the bits never vary."""

import torch
from torch import Tensor

from gradops.ops.histogram.gpu import counters, registers, values, weights
from gradops.ops.histogram.gpu.fitted import fitted_gradient, fitted_loss
from gradops.ops.histogram.gpu.pairs import pair_gradient, pair_loss
from gradops.ops.histogram.gpu.values import interpolate
from gradops.ops.histogram.spacing import nodes_a_unit

__all__ = ["fitted_gradient", "fitted_loss", "histogram", "interpolate", "pair_gradient", "pair_loss"]

# Up to this many values times bins, visiting every bin is cheaper than the counters' extra launches.
DENSE_WORK = 1 << 24


def histogram(
    x: Tensor, weight: Tensor | None, bins: int, low: float, high: float, wide: bool, out: Tensor
) -> None:
    precise = weight is not None or x.dtype == torch.float64
    counting_is_cheap = not precise and bins < counters.SHARED_WORDS
    scale = nodes_a_unit(bins, low, high)
    if not counting_is_cheap and (bins <= registers.GROUP or x.numel() * bins <= DENSE_WORK):
        registers.histogram(x, weight, bins, low, scale, out)
    elif weight is None:
        values.count(x, bins, low, scale, out)
    else:
        weights.count(x, weight, bins, low, scale, out)
