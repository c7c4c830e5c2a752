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

    The value can be negative, and is not least when the series are equal. As a loss, prefer
    `soft_dtw_divergence`. The value is R at the last cell, where:

    ```text
    R[i, j] = cost[i, j] + softmin(R[i-1, j], R[i, j-1], R[i-1, j-1])
    softmin(a) = -gamma * log(sum(exp(-a / gamma)))
    ```

    Args:
        x: The first series of each pair, of shape (B, N, d).
        y: The second series, of shape (B, M, d). If either batch has size 1, it broadcasts.
        gamma: How soft the minimum is, in the units of the costs. It is at least 0. At 0 this is hard DTW,
            and tied steps share the gradient equally. A 0-d tensor gets a gradient.
        metric: The cost of two frames. It is `"sqeuclidean"`, `"manhattan"`, or `"cosine"` for 1 minus their
            cosine. A zero vector has a cosine of 0 with everything.
        band: How far a path may stray from the diagonal, or None for no limit. It keeps the cells with
            `-band - max(0, N - M) <= j - i <= band + max(0, M - N)`. N and M are each pair's own lengths
            here, so a path always exists.
        x_lengths: The number of frames in each item of x, from 1 to N, or one number for all. The frames
            after that may hold anything, and get a gradient of 0.
        y_lengths: The same for y, from 1 to M.
        steps: `"dtw"` allows all three steps. `"monotonic"` forbids the one from (i, j - 1), so every frame
            of x takes exactly one of y, and none of y is skipped. If x is shorter than y, there is then no
            path, and the value is +inf.
        warp_penalty: The cost of each step that is not diagonal. It may be any finite number. A 0-d tensor
            gets a gradient.
        subsequence: Whether a path may start and end at any frame of y, to find x within y. It cannot be
            combined with `band`.

    Returns:
        The value of each pair, of shape (B,).

    Examples:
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
    """Soft-DTW without its bias, which is 0 when the two series are equal.

    With s for `soft_dtw`, it is `s(x, y) - s(x, x) / 2 - s(y, y) / 2`.

    Args:
        x: The first series of each pair, of shape (B, N, d).
        y: The second series, of shape (B, M, d). If either batch has size 1, it broadcasts.
        gamma: How soft the minimum is, from 0 for hard DTW. It is a number or a 0-d tensor.
        metric: The cost of two frames, as in `soft_dtw`.
        band: How far a path may stray from the diagonal, as in `soft_dtw`. The terms `s(x, x)` and `s(y, y)`
            use `band + |N - M|`, since with `band` alone the result could be negative.
        x_lengths: The number of frames in each item of x, from 1 to N.
        y_lengths: The number of frames in each item of y, from 1 to M.
        steps: Must be `"dtw"`, since monotonic steps treat x and y differently.
        warp_penalty: The cost of each step that is not diagonal, in all three terms. It is a number or a 0-d
            tensor. A negative one can make the result negative.
        subsequence: Must be False, since a subsequence treats x and y differently.

    Returns:
        The divergence of each pair, of shape (B,).

    Examples:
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
    """The probability that frame i of x is aligned with frame j of y.

    It is the gradient of `soft_dtw` with respect to the costs, and is itself differentiable.

    Args:
        x: The first series of each pair, of shape (B, N, d).
        y: The second series, of shape (B, M, d). If either batch has size 1, it broadcasts.
        gamma: How soft the minimum is, from 0 for hard DTW. It is a number or a 0-d tensor.
        metric: The cost of two frames, as in `soft_dtw`.
        band: How far a path may stray from the diagonal, as in `soft_dtw`.
        x_lengths: The number of frames in each item of x, from 1 to N.
        y_lengths: The number of frames in each item of y, from 1 to M.
        steps: `"dtw"`, or `"monotonic"` to give each frame of x exactly one of y, as in `soft_dtw`.
        warp_penalty: The cost of each step that is not diagonal. It is a number or a 0-d tensor.
        subsequence: Whether a path may start and end at any frame of y. It cannot be combined with `band`.

    Returns:
        The probabilities, of shape (B, N, M). They are 0 outside the band and the lengths.

    Examples:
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

    Args:
        x: A batch of series, of shape (A, N, d).
        y: Another batch, of shape (B, M, d).
        divergence: Whether to give `soft_dtw_divergence`, which refuses monotonic steps and subsequences.
        gamma: How soft the minimum is, from 0 for hard DTW. It is a number or a 0-d tensor.
        metric: The cost of two frames, as in `soft_dtw`.
        band: How far a path may stray from the diagonal, as in `soft_dtw`.
        x_lengths: The number of frames in each series of x, from 1 to N, of shape (A,).
        y_lengths: The number of frames in each series of y, from 1 to M, of shape (B,).
        steps: `"dtw"`, or `"monotonic"` to give each frame of x exactly one of y, as in `soft_dtw`.
        warp_penalty: The cost of each step that is not diagonal. It is a number or a 0-d tensor.
        subsequence: Whether a path may start and end at any frame of y. It cannot be combined with `band`.

    Returns:
        The value of each pair, of shape (A, B).

    Examples:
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
    """`soft_dtw` for costs that you have computed yourself. Its gradient is the soft alignment.

    Args:
        cost: The cost of aligning each frame of one series with each of another, of shape (B, N, M). Costs
            may be negative. A cost of +inf forbids its cell, and -inf is treated as NaN.
        gamma: How soft the minimum is, from 0 for hard DTW. It is a number or a 0-d tensor.
        band: How far a path may stray from the diagonal, as in `soft_dtw`.
        x_lengths: The number of rows that each item uses, from 1 to N.
        y_lengths: The number of columns that each item uses, from 1 to M.
        steps: `"dtw"`, or `"monotonic"` to give each row exactly one column, as in `soft_dtw`.
        warp_penalty: The cost of each step that is not diagonal. It is a number or a 0-d tensor.
        subsequence: Whether a path may start and end at any column. It cannot be combined with `band`.

    Returns:
        The value of each item, of shape (B,). With no path left it is +inf, and its gradient is 0.

    Examples:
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
    """One cheapest path through each matrix of costs, under the rules of `soft_dtw_from_cost`.

    When steps into a cell tie, the path takes the diagonal one first, and then the one from (i - 1, j). When
    the ends of a subsequence tie, it takes the first. An item's whole result is -1 if it has no path, or has
    a NaN or -inf inside its band and lengths.

    Args:
        cost: The cost of aligning each frame of one series with each of another, of shape (B, N, M). A cost
            of +inf forbids its cell.
        band: How far a path may stray from the diagonal, as in `soft_dtw`.
        x_lengths: The number of rows that each item uses, from 1 to N.
        y_lengths: The number of columns that each item uses, from 1 to M.
        steps: `"dtw"`, or `"monotonic"` to give each row exactly one column, as in `soft_dtw`.
        warp_penalty: The cost of each step that is not diagonal. It is a number or a 0-d tensor.
        subsequence: Whether a path may start and end at any column. It cannot be combined with `band`.

    Returns:
        The cells (i, j) of each path from its start and then rows of -1, as int64 of shape (B, N + M - 1, 2).

    Examples:
        >>> gradops.dtw_path(torch.tensor([[[0.0, 5.0], [0.0, 5.0], [5.0, 0.0]]])).tolist()
        [[[0, 0], [1, 0], [2, 1], [-1, -1]]]
    """
    paths = Paths(0.0, band, steps, warp_penalty, subsequence)
    return pairs_of_costs(cost, x_lengths, y_lengths, paths).path()
