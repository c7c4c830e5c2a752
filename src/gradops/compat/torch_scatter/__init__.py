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
    """Reduces the entries of src along `dim` that share an index. What `out` holds takes part."""
    reduce = as_choice("reduce", reduce, (*_REDUCTIONS, "mul"))
    return _into(out, pure.scatter(src, index, dim, _held(out), dim_size, reduce))


def scatter_sum(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """`scatter` with `reduce="sum"`."""
    return scatter(src, index, dim, out, dim_size, "sum")


scatter_add = scatter_sum


def scatter_mul(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """An empty segment gives 1. This one runs on torch's `scatter_reduce`, whose bits vary on a GPU."""
    return scatter(src, index, dim, out, dim_size, "mul")


def scatter_mean(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> Tensor:
    """The mean of integers is rounded down."""
    return scatter(src, index, dim, out, dim_size, "mean")


def scatter_min(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """As `scatter_max`."""
    values, positions = pure.scatter_extreme(src, index, dim, _held(out), dim_size, "min")
    return _into(out, values), positions


def scatter_max(
    src: Tensor, index: Tensor, dim: int = -1, out: Tensor | None = None, dim_size: int | Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The values, and the first position of each, which gets its gradient. For none, 0 and src's length."""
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
    """The squared deviations are added to `out`, and the result is another tensor."""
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
    """An empty segment gives 0. `eps` is not needed, since the sum under the logarithm is at least 1."""
    return _into(out, pure.scatter(src, index, dim, _held(out), dim_size, "logsumexp"))


def scatter_softmax(
    src: Tensor, index: Tensor, dim: int = -1, dim_size: int | Tensor | None = None
) -> Tensor:
    """The softmax among the entries that share an index."""
    return pure.scatter_softmax(src, index, dim, dim_size, False)


def scatter_log_softmax(
    src: Tensor, index: Tensor, dim: int = -1, eps: float = 1e-12, dim_size: int | Tensor | None = None
) -> Tensor:
    """Its logarithm. `eps` is not needed, as in `scatter_logsumexp`."""
    return pure.scatter_softmax(src, index, dim, dim_size, True)


def segment_coo(
    src: Tensor,
    index: Tensor,
    out: Tensor | None = None,
    dim_size: int | Tensor | None = None,
    reduce: str = "sum",
) -> Tensor:
    """`scatter` along the last dimension of `index`, but the mean of integers is rounded towards 0."""
    return _into(
        out, pure.segment_coo(src, index, _held(out), dim_size, as_choice("reduce", reduce, _REDUCTIONS))
    )


def segment_csr(src: Tensor, indptr: Tensor, out: Tensor | None = None, reduce: str = "sum") -> Tensor:
    """As `segment_coo`, for the entries from each offset up to the next. It overwrites `out`."""
    return _into(out, pure.segment_csr(src, indptr, _held(out), as_choice("reduce", reduce, _REDUCTIONS)))


def _held(out: Tensor | None) -> Tensor | None:
    """A copy, which a backward pass can keep while `out` changes."""
    return None if out is None else as_real_tensor("out", out).clone()


def _into(out: Tensor | None, result: Tensor) -> Tensor:
    return result if out is None else out.copy_(result)
