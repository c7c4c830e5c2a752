"""Soft dynamic time warping (Cuturi, Blondel 2017) and its divergence (Blondel, Mensch, Vert 2021)."""

from torch import Tensor

from gradops._core.arguments import as_flag
from gradops._core.distributed.sharding import shardable
from gradops.ops.dtw.pairs import Lengths, Metric, pairs_of_costs, pairs_of_series


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", out="b")
def soft_dtw(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Tensor:
    """The soft minimum, over all ways to align two series, of the summed costs of the aligned frames.

    It is R at the last cell, where R[i, j] = cost[i, j] + softmin(R[i-1, j], R[i, j-1], R[i-1, j-1]) and
    softmin(a) = -gamma * log(sum(exp(-a / gamma))). It can be negative, and is not least at y = x: as a loss,
    prefer `soft_dtw_divergence`.

    Args:
        x, y: Of shapes (B, N, d) and (B, M, d). A batch of 1 broadcasts. The result has shape (B,).
        gamma: At least 0, which gives hard DTW, where tied predecessors share the gradient equally.
        metric: The cost of two frames. "cosine" is 1 - their cosine, which is 0 for a zero vector.
        band: Keeps the cells with -band - max(0, N - M) <= j - i <= band + max(0, M - N), by each pair's own
            lengths, so that a path always exists.
        x_lengths, y_lengths: For each item, from 1 to the padded size. Later frames may hold anything.

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.soft_dtw(x, y), gradops.soft_dtw(x, y, gamma=0)
    (tensor([0.2366]), tensor([2.]))
    """
    return pairs_of_series(x, y, gamma, metric, band, x_lengths, y_lengths).value()


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", out="b")
def soft_dtw_divergence(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Tensor:
    """s(x, y) - s(x, x) / 2 - s(y, y) / 2, where s is `soft_dtw`, whose arguments it takes. It is 0 at y = x.

    The two self terms use the band `band + |N - M|`. With `band` alone the result would go negative.

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.soft_dtw_divergence(x, y), gradops.soft_dtw_divergence(x, x)
    (tensor([1.5171]), tensor([0.]))
    """
    return pairs_of_series(x, y, gamma, metric, band, x_lengths, y_lengths).divergence()


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", out="b")
def soft_dtw_alignment(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Tensor:
    """The probability that frame i of x is aligned with frame j of y, of shape (B, N, M).

    It is the gradient of `soft_dtw`, whose arguments it takes, with respect to the costs.

    >>> x, y = torch.tensor([0.0, 0, 5]).view(1, 3, 1), torch.tensor([0.0, 5]).view(1, 2, 1)
    >>> gradops.soft_dtw_alignment(x, y, gamma=0)
    tensor([[[1., 0.],
             [1., 0.],
             [0., 1.]]])
    """
    return pairs_of_series(x, y, gamma, metric, band, x_lengths, y_lengths).alignment()


@shardable(x="i", y="j", x_lengths="i", y_lengths="j", out="ij")
def soft_dtw_pairwise(
    x: Tensor,
    y: Tensor,
    *,
    divergence: bool = False,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Tensor:
    """`soft_dtw`, or its divergence, of every series of x with every series of y, in bounded memory.

    x is (A, N, d), y is (B, M, d), the lengths are (A,) and (B,), and the result is (A, B).

    >>> x = torch.tensor([[0.0, 1, 2], [2.0, 2, 2]]).unsqueeze(-1)
    >>> gradops.soft_dtw_pairwise(x, x, gamma=0)
    tensor([[0., 5.],
            [5., 0.]])
    """
    pairs = pairs_of_series(x, y, gamma, metric, band, x_lengths, y_lengths, crossed=True)
    return pairs.divergence() if as_flag("divergence", divergence) else pairs.value()


@shardable(cost="b", x_lengths="b", y_lengths="b", out="b")
def soft_dtw_from_cost(
    cost: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
) -> Tensor:
    """`soft_dtw` of ready costs, of shape (B, N, M). Its gradient is the alignment.

    A cost of +inf forbids a cell. With no path left the value is +inf, and the gradient 0.

    >>> gradops.soft_dtw_from_cost(torch.tensor([[[1.0, 9.0], [2.0, 3.0]]]), gamma=0)
    tensor([4.])
    """
    return pairs_of_costs(cost, gamma, band, x_lengths, y_lengths).value()
