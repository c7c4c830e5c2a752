"""The derivatives of softmax and entmax by their scaled scores, from the result alone, in plain PyTorch.

An entry's *weight* is its probability to the power 2 - alpha. That is `alphas`, or else `alpha`, and is 1 for
a softmax. To *centre* values is to subtract their weighted mean. The Jacobian of the probabilities centres
and then weighs, and is symmetric. That of their logarithms, which have a `fill`, only centres.

Where a probability is 0 its gradient is ignored, since a logarithm downstream makes it infinite. `causal` and
`window` only save reads.
"""

import torch
from torch import Tensor

from gradops.ops.softmax.jacobians.alpha_slope import SERIES, SERIES_BELOW
from gradops.ops.softmax.reference import factor_of, half_gaps, is_fill, kept_scores


class Weighted:
    """The rows of a result. Every tensor that it gives is in at least float32, and 0 for a dropped entry."""

    def __init__(
        self, result: Tensor, alphas: Tensor | None, alpha: float, dim: int, fill: float | None
    ) -> None:
        self.dim, self.is_log, self.alpha = dim, fill is not None, factor_of(result, alphas, alpha)
        self.kept = is_kept(result, fill)
        if self.is_log:
            self.logs = self.only_kept(result)
            self.weights = self.only_kept(self.logs.exp())
        else:
            self.p = torch.where(self.kept, result, 1).to(self.alpha.dtype)
            self.logs, self.weights = self.p.log(), self.only_kept(self.p ** (2 - self.alpha))

    def only_kept(self, values: Tensor) -> Tensor:
        return torch.where(self.kept, values, 0).to(self.alpha.dtype)

    def share(self, terms: Tensor) -> Tensor:
        """Their sum for each unit of weight. Rounded probabilities miss a sum of 1."""
        total = torch.where(self.kept, self.weights.sum(self.dim, keepdim=True), 1)
        return self.only_kept(self.only_kept(terms).sum(self.dim, keepdim=True) / total)

    def centred(self, values: Tensor) -> Tensor:
        return self.only_kept(values) - self.share(self.weights * self.only_kept(values))

    def balanced(self, terms: Tensor) -> Tensor:
        """The transpose of centring."""
        return self.only_kept(terms) - self.weights * self.share(terms)

    def pulled(self, grad: Tensor) -> Tensor:
        return self.balanced(grad) if self.is_log else self.weights * self.centred(grad)

    def alpha_pull(self) -> Tensor:
        """The change of the scores that does what a rise of alpha does."""
        beta = self.alpha - 1
        is_near = self.logs * beta > -SERIES_BELOW
        y, series = torch.where(is_near, self.logs * beta, 0), torch.zeros_like(self.logs)
        for coefficient in reversed(SERIES):
            series = series * y + coefficient
        far = (1 + (self.logs * beta - 1) * (self.logs * beta).exp()) / torch.where(is_near, 1, beta).square()
        return self.only_kept(-torch.where(is_near, self.logs.square() * series, far))


def is_kept(result: Tensor, fill: float | None) -> Tensor:
    return result != 0 if fill is None else ~is_fill(result, fill)


def half_scale_pull(x: Tensor, kept: Tensor, scales: Tensor, dim: int) -> Tensor:
    """Half of the change of the scores that does what a rise of the scale does."""
    return half_gaps(kept_scores(x, kept), kept, scales, dim) if x.shape[dim] else kept_scores(x, kept)


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    window: int | None = None,
    alphas: Tensor | None = None,
    alpha: float = 1.0,
    by_alphas: bool = False,
) -> tuple[Tensor, Tensor]:
    """The gradient of x, and each row's of the scale if x is given, or of alpha if asked, or else nothing."""
    rows, factor = Weighted(result, alphas, alpha, dim, fill), factor_of(grad, scales, scale)
    by_scores = rows.pulled(grad)
    by_x = (by_scores * rows.only_kept(factor)).to(grad.dtype)
    if x is not None:
        return by_x, (by_scores * half_scale_pull(x, rows.kept, factor, dim)).sum(dim, keepdim=True) * 2
    if by_alphas:
        return by_x, (by_scores * rows.alpha_pull()).sum(dim, keepdim=True)
    return by_x, by_scores.narrow(dim, 0, 0).clone()


def softmax_jacobian(
    values: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
) -> Tensor:
    """The scale, times the Jacobian or its transpose, times the values."""
    rows = Weighted(result, alphas, alpha, dim, fill)
    product = rows.centred(values) if rows.is_log and not transposed else rows.pulled(values)
    return (product * scale).to(values.dtype)


def softmax_hessian(
    values: Tensor,
    others: Tensor,
    result: Tensor,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    window: int | None,
    dim: int,
    fill: float | None,
    scale: float,
    transposed: bool,
) -> Tensor:
    """The same for the Jacobian, by the result, of the gradient that `others` give the scores."""
    rows = Weighted(result, alphas, alpha, dim, fill)
    if rows.is_log:
        product = -rows.weights * rows.centred(values) * rows.share(others)
    else:
        slopes = rows.weights / rows.p * (2 - rows.alpha) * rows.centred(others)
        product = (
            slopes * rows.centred(values) if transposed else rows.balanced(slopes * rows.only_kept(values))
        )
    return (rows.only_kept(product) * scale).to(values.dtype)
