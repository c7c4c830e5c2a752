"""Soft dynamic time warping (Cuturi, Blondel 2017) and its divergence (Blondel, Mensch, Vert 2021)."""

from torch import Tensor

from gradops._core.arguments import as_flag
from gradops._core.distributed.sharding import shardable
from gradops.ops.dtw.pairs import Lengths, Metric, Paths, Steps, pairs_of_costs, pairs_of_series


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", gamma="", warp_penalty="", out="b")
def soft_dtw(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """The soft minimum, over all ways to align two series, of the summed costs of the aligned frames.

    It is R at the last cell, where R[i, j] = cost[i, j] + softmin(R[i-1, j], R[i, j-1], R[i-1, j-1]) and
    softmin(a) = -gamma * log(sum(exp(-a / gamma))). It can be negative, and is not least at y = x: as a loss,
    prefer `soft_dtw_divergence`.

    Args:
        x, y: Of shapes (B, N, d) and (B, M, d). A batch of 1 broadcasts. The result has shape (B,).
        gamma: At least 0, which gives hard DTW, where tied predecessors share the gradient equally.
            As a 0-d tensor it gets a gradient, and so does `warp_penalty`.
        metric: The cost of two frames. "cosine" is 1 - their cosine, which is 0 for a zero vector.
        band: Keeps the cells with -band - max(0, N - M) <= j - i <= band + max(0, M - N), by each pair's own
            lengths, so that a path always exists.
        x_lengths, y_lengths: For each item, from 1 to the padded size. Later frames may hold anything.
        steps: "monotonic" has no step from (i, j-1): every frame of x takes one of y, and none of y is
            skipped. With N < M there is then no path, and the value is +inf.
        warp_penalty: Is added for each step that is not diagonal.
        subsequence: Lets a path start at any frame of y and end at any, to find x within y. It takes no band.

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.soft_dtw(x, y), gradops.soft_dtw(x, y, gamma=0)
    (tensor([0.2366]), tensor([2.]))
    """
    paths = Paths(gamma, band, steps, warp_penalty, subsequence)
    return pairs_of_series(x, y, metric, x_lengths, y_lengths, paths).value()


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", gamma="", warp_penalty="", out="b")
def soft_dtw_divergence(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """s(x, y) - s(x, x) / 2 - s(y, y) / 2, where s is `soft_dtw`, whose arguments it takes. It is 0 at y = x.

    The two self terms use the band `band + |N - M|`. With `band` alone the result would go negative.
    It refuses monotonic steps and subsequences, which treat x and y differently.

    >>> x, y = torch.tensor([0.0, 1, 2, 3, 4]).view(1, 5, 1), torch.tensor([0.0, 2, 4]).view(1, 3, 1)
    >>> gradops.soft_dtw_divergence(x, y), gradops.soft_dtw_divergence(x, x)
    (tensor([1.5171]), tensor([0.]))
    """
    paths = Paths(gamma, band, steps, warp_penalty, subsequence)
    return pairs_of_series(x, y, metric, x_lengths, y_lengths, paths).divergence()


@shardable(x="b", y="b", x_lengths="b", y_lengths="b", gamma="", warp_penalty="", out="b")
def soft_dtw_alignment(
    x: Tensor,
    y: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    metric: Metric = "sqeuclidean",
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """The probability that frame i of x is aligned with frame j of y, of shape (B, N, M).

    It is the gradient of `soft_dtw`, whose arguments it takes, with respect to the costs.

    >>> x, y = torch.tensor([0.0, 0, 5]).view(1, 3, 1), torch.tensor([0.0, 5]).view(1, 2, 1)
    >>> gradops.soft_dtw_alignment(x, y, gamma=0)
    tensor([[[1., 0.],
             [1., 0.],
             [0., 1.]]])
    """
    paths = Paths(gamma, band, steps, warp_penalty, subsequence)
    return pairs_of_series(x, y, metric, x_lengths, y_lengths, paths).alignment()


@shardable(x="i", y="j", x_lengths="i", y_lengths="j", gamma="", warp_penalty="", out="ij")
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
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """`soft_dtw`, or its divergence, of every series of x with every series of y, in bounded memory.

    x is (A, N, d), y is (B, M, d), the lengths are (A,) and (B,), and the result is (A, B).

    >>> x = torch.tensor([[0.0, 1, 2], [2.0, 2, 2]]).unsqueeze(-1)
    >>> gradops.soft_dtw_pairwise(x, x, gamma=0)
    tensor([[0., 5.],
            [5., 0.]])
    """
    paths = Paths(gamma, band, steps, warp_penalty, subsequence)
    pairs = pairs_of_series(x, y, metric, x_lengths, y_lengths, paths, crossed=True)
    return pairs.divergence() if as_flag("divergence", divergence) else pairs.value()


@shardable(cost="b", x_lengths="b", y_lengths="b", gamma="", warp_penalty="", out="b")
def soft_dtw_from_cost(
    cost: Tensor,
    *,
    gamma: float | Tensor = 1.0,
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """`soft_dtw` of ready costs, of shape (B, N, M). Its gradient is the alignment.

    A cost of +inf forbids a cell. With no path left the value is +inf, and the gradient 0.

    >>> gradops.soft_dtw_from_cost(torch.tensor([[[1.0, 9.0], [2.0, 3.0]]]), gamma=0)
    tensor([4.])
    """
    paths = Paths(gamma, band, steps, warp_penalty, subsequence)
    return pairs_of_costs(cost, x_lengths, y_lengths, paths).value()


@shardable(cost="b", x_lengths="b", y_lengths="b", warp_penalty="", out="b")
def dtw_path(
    cost: Tensor,
    *,
    band: int | None = None,
    x_lengths: Lengths = None,
    y_lengths: Lengths = None,
    steps: Steps = "dtw",
    warp_penalty: float | Tensor = 0.0,
    subsequence: bool = False,
) -> Tensor:
    """One cheapest path through costs of shape (B, N, M), under the rules of `soft_dtw_from_cost`.

    The result is int64, of shape (B, N + M - 1, 2): the cells (i, j) from the path's start, and then -1. With
    no path, or a NaN among the costs that count, it is all -1. Among tied predecessors the path takes the
    diagonal one and then (i-1, j), and among a subsequence's tied ends the first.

    >>> gradops.dtw_path(torch.tensor([[[0.0, 5.0], [0.0, 5.0], [5.0, 0.0]]])).tolist()
    [[[0, 0], [1, 0], [2, 1], [-1, -1]]]
    """
    paths = Paths(0.0, band, steps, warp_penalty, subsequence)
    return pairs_of_costs(cost, x_lengths, y_lengths, paths).path()
