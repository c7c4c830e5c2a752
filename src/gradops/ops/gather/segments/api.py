"""Reductions and softmaxes by an index."""

from typing import Any, Literal, get_args

from torch import Tensor

from gradops._core.arguments import as_choice, as_real_tensor, from_end, from_host, on_device_of
from gradops._core.distributed.labels import rows
from gradops._core.distributed.sharding import shardable
from gradops.ops.gather.segments.container import Segments, as_grouping, as_sources, as_vector
from gradops.ops.gather.segments.reductions import reduce_rows, softmax_rows
from gradops.ops.gather.sharding import columns
from gradops.ops.gather.terms import Grouping

Reduce = Literal["sum", "mean", "max", "min", "logsumexp"]
_REDUCTIONS = get_args(Reduce)


@shardable(x=rows, segments="", out=rows)
def segment_reduce(
    x: Tensor, segments: Any, reduce: Reduce = "sum", *, dim: int = 0, size: int | Tensor | None = None
) -> Tensor:
    """Reduces the entries of `x` that share an id, such as the messages that reach one node of a graph.

    It gives the same bits on every run, and one giant segment costs no more than many small ones. Tied
    extremes share the gradient equally. An id outside 0 to `size - 1` raises `IndexError` on the CPU and a
    device-side assertion on the GPU.

    Args:
        x: Real numbers or bools, of any shape. Each slice along `dim` is an entry.
        segments: An id for each entry, in any order, as a 1-D integer tensor, array or list. Or a `Segments`,
            which has sorted them already.
        reduce: One of `"sum"`, `"mean"`, `"max"`, `"min"` and `"logsumexp"`.
        dim: The dimension of the entries.
        size: The number of segments. A `Segments` has its own. For plain ids the default is the largest id +
            1, and finding that waits for the GPU.

    Returns:
        A tensor in the shape of `x`, but with `size` slices along `dim`. An empty segment gives 0, or `-inf`
            for `"logsumexp"`. Floats keep their type. Integers and bools give int64 for a sum, their own type
            for a maximum or minimum, and otherwise the default float type.

    Examples:
        >>> gradops.segment_reduce(torch.tensor([1.0, 2, 4]), [2, 0, 2])
        tensor([2., 0., 5.])
    """
    x, reduce = as_real_tensor("x", x), as_choice("reduce", reduce, _REDUCTIONS)
    grouping, trailing = _along(x, segments, dim, size)
    return reduce_rows(x, grouping, reduce, trailing)


@shardable(x=rows, segments="", out=rows)
def segment_softmax(x: Tensor, segments: Any, *, dim: int = 0, size: int | Tensor | None = None) -> Tensor:
    """The softmax among the entries that share an id, such as the edges that reach one node of a graph.

    Each place in the other dimensions, such as each head, is normalised separately. A score of `-inf` drops
    its entry, which gets 0 and no gradient. `+inf` or NaN makes the kept entries of its segment NaN.

    Args:
        x: The scores, of any shape. Each slice along `dim` is an entry.
        segments: An id for each entry, in any order, as a 1-D integer tensor, array or list. Or a `Segments`,
            which has sorted them already.
        dim: The dimension of the entries.
        size: The number of segments. A `Segments` has its own. For plain ids the default is the largest id +
            1, and finding that waits for the GPU.

    Returns:
        The probabilities, in the shape and float type of `x`.

    Examples:
        >>> gradops.segment_softmax(torch.zeros(3), [1, 0, 1])
        tensor([0.5000, 1.0000, 0.5000])
    """
    x = as_real_tensor("x", x)
    return softmax_rows(x, *_along(x, segments, dim, size), is_log=False)


@shardable(x=rows, segments="", out=rows)
def segment_log_softmax(
    x: Tensor, segments: Any, *, dim: int = 0, size: int | Tensor | None = None
) -> Tensor:
    """The logarithm of `segment_softmax`, which stays finite where a probability would round to 0.

    Args:
        x: The scores, of any shape. Each slice along `dim` is an entry.
        segments: An id for each entry, in any order, as a 1-D integer tensor, array or list. Or a `Segments`,
            which has sorted them already.
        dim: The dimension of the entries.
        size: The number of segments. A `Segments` has its own. For plain ids the default is the largest id +
            1, and finding that waits for the GPU.

    Returns:
        The log-probabilities, in the shape and float type of `x`. Only a dropped entry gets `-inf`.

    Examples:
        >>> gradops.segment_log_softmax(torch.tensor([0.0, 5, -200]), [1, 0, 1])
        tensor([   0.,    0., -200.])
    """
    x = as_real_tensor("x", x)
    return softmax_rows(x, *_along(x, segments, dim, size), is_log=True)


@shardable(x=columns, index="", segments="", weight=columns, out=columns)
def gather_reduce(
    x: Tensor,
    index: Any,
    segments: Any,
    reduce: Reduce = "sum",
    *,
    weight: Tensor | None = None,
    size: int | Tensor | None = None,
) -> Tensor:
    """Looks up rows of a table and reduces them by segment, as message passing and embedding bags do.

    For a matrix `x`, this is `segment_reduce(gather(x, index) * weight[:, None], segments, reduce)`. But
    neither pass stores the gathered rows. An *entry* is one lookup, such as an edge or a word.

    Args:
        x: The table, of shape (rows, ...).
        index: For each entry, its row of `x`, as a 1-D integer tensor, array or list. Or a `Segments` of
            those, which saves the backward pass a sort. Its `size` must not exceed the number of rows.
        segments: An id for each entry, in any order, as a 1-D integer tensor, array or list. Or a `Segments`,
            which has sorted them already.
        reduce: One of `"sum"`, `"mean"`, `"max"`, `"min"` and `"logsumexp"`. A mean divides by the number of
            entries, whatever their weights are.
        weight: What each entry's row is multiplied by. It gets a gradient. Its first dimension is the
            entries, and any others match the next dimensions of `x`. So for `x` of shape (rows, heads,
            width), it may be (entries,) or (entries, heads). Trailing sizes of 1 are ignored.
        size: The number of segments. A `Segments` has its own. For plain ids the default is the largest id +
            1, and finding that waits for the GPU.

    Returns:
        A tensor in the shape of `x`, but with `size` rows. Empty segments and types are as in
            `segment_reduce`, after `x` has been promoted with `weight`.

    Examples:
        >>> gradops.gather_reduce(torch.tensor([[1.0, 2], [3, 4]]), [0, 1, 1], [0, 0, 1])
        tensor([[4., 6.],
                [3., 4.]])
    """
    x, reduce = as_real_tensor("x", x), as_choice("reduce", reduce, _REDUCTIONS)
    if x.ndim == 0:
        raise ValueError("x must have a dimension to index, got a 0-d tensor")
    if isinstance(index, Segments):
        x, sources = as_sources(x, index, 0)
    else:
        sources = Grouping(from_host(x, "index", as_vector("index", index)))
    entries = sources.ids.shape[0]
    grouping = as_grouping(x, segments, size, entries, "entries of index")
    return reduce_rows(x, grouping, reduce, x.ndim - 1, sources, _as_weight(x, weight, entries))


def _along(x: Tensor, segments: Any, dim: int, size: int | Tensor | None) -> tuple[Grouping, int]:
    """The segments, and how many dimensions follow `dim`."""
    axis = from_end(dim, x)
    return as_grouping(x, segments, size, x.shape[axis], "entries of x along dim"), -axis - 1


def _as_weight(x: Tensor, weight: Any, entries: int) -> Tensor | None:
    if weight is None:
        return None
    weight = on_device_of(x, "weight", as_real_tensor("weight", weight))
    shape, full = list(weight.shape), [entries, *x.shape[1:]]
    while len(shape) > 1 and shape[-1] == 1:
        shape.pop()
    if not shape or weight.ndim > x.ndim or shape != full[: len(shape)]:
        allowed = " or ".join(str(tuple(full[:rank])) for rank in range(1, x.ndim + 1))
        raise ValueError(f"weight must have shape {allowed}, got {tuple(weight.shape)}")
    return weight if len(shape) == weight.ndim else weight.reshape(shape)
