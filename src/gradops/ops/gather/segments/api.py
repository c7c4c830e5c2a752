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
    """out[i] reduces the entries of x along `dim` whose id is i.

    It is deterministic, and its time does not depend on how the ids are spread. An empty segment gives 0,
    or -inf for "logsumexp". Tied extremes share the gradient equally.

    Args:
        x: Real numbers. Integers keep their type in "max" and "min", and sum in int64.
        segments: An id for each entry, in any order, or a `Segments`, which has sorted them already.
            An id out of range raises IndexError on the CPU and a device-side assertion on the GPU.
        reduce: "sum", "mean", "max", "min" or "logsumexp".
        size: How many segments there are. By default the largest id + 1, which waits for a GPU.

    >>> gradops.segment_reduce(torch.tensor([1.0, 2, 4]), [2, 0, 2])
    tensor([2., 0., 5.])
    """
    x, reduce = as_real_tensor("x", x), as_choice("reduce", reduce, _REDUCTIONS)
    grouping, trailing = _along(x, segments, dim, size)
    return reduce_rows(x, grouping, reduce, trailing)


@shardable(x=rows, segments="", out=rows)
def segment_softmax(x: Tensor, segments: Any, *, dim: int = 0, size: int | Tensor | None = None) -> Tensor:
    """The softmax among the entries along `dim` that share an id. The arguments are `segment_reduce`'s.

    A score of -inf drops its entry, which gets 0 and no gradient.

    >>> gradops.segment_softmax(torch.zeros(3), [1, 0, 1])
    tensor([0.5000, 1.0000, 0.5000])
    """
    x = as_real_tensor("x", x)
    return softmax_rows(x, *_along(x, segments, dim, size), is_log=False)


@shardable(x=rows, segments="", out=rows)
def segment_log_softmax(
    x: Tensor, segments: Any, *, dim: int = 0, size: int | Tensor | None = None
) -> Tensor:
    """The logarithm of `segment_softmax`. It is finite for every entry that is not dropped.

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
    """`segment_reduce(gather(x, index) * weight[:, None], segments)`, with no gathered rows in memory.

    This is a graph's message passing, or an embedding bag.

    Args:
        x: A table of shape (rows, ...).
        index: For each entry, its row of x. A `Segments` of them saves the backward pass a sort.
        segments, reduce, size: As for `segment_reduce`.
        weight: Of shape (entries,). For x of shape (rows, heads, width) it may also be (entries, heads).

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
