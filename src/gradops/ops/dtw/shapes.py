"""The shapes of a batch of pairs."""

from torch import Tensor

LONGEST_ON_GPU = 2**29  # so that a row, a band and a column add up within 32 bits


def batch_shape(x: Tensor, y: Tensor | None, extents: Tensor | None) -> list[int]:
    sizes = list(x.shape[:-2])
    for other in y, extents:
        if other is not None:
            sizes = [other.shape[dim] if size == 1 else size for dim, size in enumerate(sizes)]
    return sizes


def matrix_shape(x: Tensor, y: Tensor | None) -> tuple[int, int]:
    return x.shape[-2], x.shape[-1] if y is None else y.shape[-2]
