"""torch_scatter's functions, with its conventions: `from gradops.compat import torch_scatter`."""

from torch import Tensor

from gradops._core.arguments import as_choice, as_real_tensor
from gradops.compat.torch_scatter import pure

__all__ = [
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_coo",
    "segment_csr",
]

_REDUCTIONS = ("sum", "add", "mean", "min", "max")


def scatter(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the entries of `src` along `dim` that share an index.

    Args:
        src: Real numbers, of any shape.
        index: For each entry, its place in the result. It is 1-D along `dim`, or it broadcasts to the first
            dimensions of `src`.
        dim: The dimension to reduce along.
        out: A tensor to write the result into. The values that it holds take part in the reduction.
        dim_size: The size of the result along `dim`. By default it is that of `out`, or else the largest
            index + 1.
        reduce: One of `"sum"`, `"add"`, `"mul"`, `"mean"`, `"min"` and `"max"`.

    Returns:
        A tensor in the shape and type of `src`, but with `dim_size` slices along `dim`. Without `out`, a
            place that gets no entry holds 0, or 1 for a product.
    """
    reduce = as_choice("reduce", reduce, (*_REDUCTIONS, "mul"))
    return _into(out, pure.scatter(src, index, dim, _held(out), dim_size, reduce))


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """Sums the entries that share an index. The arguments are those of `scatter`."""
    return scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum
"""Another name for `scatter_sum`."""


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """Multiplies the entries that share an index. The arguments are those of `scatter`.

    An empty product is 1. This function runs on PyTorch's `scatter_reduce`, whose bits vary on a GPU.
    """
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """Averages the entries that share an index. The arguments are those of `scatter`.

    The mean of integers is rounded down.
    """
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the least of the entries that share an index. The arguments are those of `scatter`.

    Returns:
        The minima and their positions along `dim`, as `scatter_max` returns the maxima.
    """
    values, positions = pure.scatter_extreme(src, index, dim, _held(out), dim_size, "min")
    return _into(out, values), positions


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Finds the greatest of the entries that share an index. The arguments are those of `scatter`.

    A NaN is passed over. In a tie the first entry wins, and gets all the gradient.

    Returns:
        The maxima and their positions along `dim`. Where no entry wins, the position is the size of `src`
            along `dim`, and the value is 0 or what `out` held.
    """
    values, positions = pure.scatter_extreme(src, index, dim, _held(out), dim_size, "max")
    return _into(out, values), positions


def scatter_std(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | Tensor | None = None,
    unbiased: bool = True,
) -> Tensor:
    """The standard deviation of the entries that share an index.

    Args:
        src: Real numbers, of any shape.
        index: For each entry, its place in the result, as in `scatter`.
        dim: The dimension to reduce along.
        out: A tensor to which the sums of squared deviations are added. The result is another tensor.
        dim_size: The size of the result along `dim`, as in `scatter`.
        unbiased: Whether to divide by one less than the number of entries.
    """
    deviation, squares = pure.scatter_std(src, index, dim, _held(out), dim_size, unbiased)
    _into(out, squares)
    return deviation


def scatter_logsumexp(
    src: Tensor,
    index: Tensor,
    dim: int = -1,
    out: Tensor | None = None,
    dim_size: int | Tensor | None = None,
    eps: float = 1e-12,
) -> Tensor:
    """The log-sum-exp of the entries that share an index, or 0 where there are none.

    `eps` has no effect, since the sum under the logarithm is at least 1. The other arguments are those of
    `scatter`.
    """
    return _into(out, pure.scatter(src, index, dim, _held(out), dim_size, "logsumexp"))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | Tensor | None = None
) -> Tensor:
    """The softmax among the entries that share an index, in the shape of `src`.

    The arguments are those of `scatter`.
    """
    return pure.scatter_softmax(src, index, dim, dim_size, False)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | Tensor | None = None
) -> Tensor:
    """The logarithm of `scatter_softmax`.

    `eps` has no effect, since the sum under the logarithm is at least 1. The other arguments are those of
    `scatter`.
    """
    return pure.scatter_softmax(src, index, dim, dim_size, True)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """Reduces the entries of `src` that share an index, along the last dimension of `index`.

    Args:
        src: Real numbers, of any shape.
        index: For each entry, its place in the result. It broadcasts to the first dimensions of `src`.
        out: A tensor to write the result into. The values that it holds take part in the reduction.
        dim_size: The number of segments, as in `scatter`.
        reduce: One of `"sum"`, `"add"`, `"mean"`, `"min"` and `"max"`. The mean of integers is rounded
            towards 0.
    """
    return _into(
        out, pure.segment_coo(src, index, _held(out), dim_size, as_choice("reduce", reduce, _REDUCTIONS))
    )


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """Reduces the entries of `src` from each offset up to the next, along the last dimension of `indptr`.

    Args:
        src: Real numbers, of any shape.
        indptr: The offsets, which never fall. Its last dimension has one more than there are segments. The
            others broadcast to the first dimensions of `src`.
        out: A tensor to overwrite with the result.
        reduce: One of `"sum"`, `"add"`, `"mean"`, `"min"` and `"max"`. The mean of integers is rounded
            towards 0.
    """
    return _into(out, pure.segment_csr(src, indptr, _held(out), as_choice("reduce", reduce, _REDUCTIONS)))


def _held(out: Tensor | None) -> Tensor | None:
    """A copy, which a backward pass can keep while `out` changes."""
    return None if out is None else as_real_tensor("out", out).clone()


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)
