"""pytorch-softdtw-cuda's module: `from gradops.compat.soft_dtw_cuda import SoftDTW`."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from gradops._core.arguments import as_float, as_real, as_tensor, widest_float
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real
from gradops.ops.dtw.divergence import difference
from gradops.ops.dtw.pairs import Pairs, Paths, pairs_of_costs, pairs_of_series
from gradops.ops.dtw.problem import matrix_shape

__all__ = ["SoftDTW"]


class SoftDTW(torch.nn.Module):
    """Soft-DTW between the series of two batches.

    Args:
        use_cuda: Has no effect. The module runs on the device of its inputs.
        gamma: The temperature of the soft minimum.
        normalize: Whether to return the soft-DTW divergence, which is 0 for equal series.
        bandwidth: Frames i and j may be matched only if `abs(i - j) <= bandwidth`. None or 0 means no limit.
            A band that leaves no path is refused.
        dist_func: A function of `X` and `Y` that returns the costs, of shape (B, N, M). By default they are
            the squared distances.
    """

    def __init__(
        self,
        use_cuda: bool,
        gamma: float | Tensor = 1.0,
        normalize: bool = False,
        bandwidth: float | Tensor | None = None,
        dist_func: Callable[[Tensor, Tensor], Tensor] | None = None,
    ) -> None:
        super().__init__()
        if dist_func is not None and not callable(dist_func):
            raise TypeError(f"dist_func must be a function or None, got {type(dist_func).__name__}")
        self.use_cuda, self.gamma, self.normalize, self.dist_func = use_cuda, gamma, normalize, dist_func
        self.bandwidth = 0.0 if bandwidth is None else float(as_real("bandwidth", bandwidth))

    def forward(self, X: Tensor, Y: Tensor) -> Tensor:
        """Returns the value for each pair of series, in the shape (B,).

        Args:
            X: Series of N frames with d features, of shape (B, N, d).
            Y: Series of M frames, of shape (B, M, d).
        """
        x, y = as_float("X", X), as_float("Y", Y)
        if self.dist_func is None:
            result = _banded_series(X, Y, self.gamma, self.bandwidth, self.normalize)
        elif self.normalize:  # the terms may nearly cancel, so they need all the digits
            costs = (as_tensor("cost", self.dist_func(*pair)) for pair in ((x, y), (x, x), (y, y)))
            result = difference(*[self._of_costs(cost.to(widest_float(x.device))) for cost in costs])
        else:
            result = self._of_costs(self.dist_func(x, y))
        return result.to(torch.promote_types(x.dtype, y.dtype))

    def _of_costs(self, cost: Tensor) -> Tensor:
        return _banded_costs(cost, self.gamma, self.bandwidth)


@shardable(x="b", y="b", gamma="", out="b")
def _banded_series(x: Tensor, y: Tensor, gamma: Real, bandwidth: float, normalize: bool) -> Tensor:
    pairs = _banded(pairs_of_series(x, y, "sqeuclidean", None, None, Paths(gamma)), bandwidth)
    return pairs.divergence() if normalize else pairs.value()


@shardable(cost="b", gamma="", out="b")
def _banded_costs(cost: Tensor, gamma: Real, bandwidth: float) -> Tensor:
    return _banded(pairs_of_costs(cost, None, None, Paths(gamma)), bandwidth).value()


def _banded(pairs: Pairs, bandwidth: float) -> Pairs:
    if not 0 < bandwidth < math.inf:
        return pairs
    rows, columns = matrix_shape(pairs.x, pairs.y)
    if abs(rows - columns) > bandwidth:
        raise ValueError(
            f"bandwidth must be at least the difference of the lengths {rows} and {columns}, "
            f"or no path is left, got {bandwidth:g}"
        )
    return pairs._replace(below=int(bandwidth), above=int(bandwidth))
