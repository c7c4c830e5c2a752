"""From a caller's arguments to the numbers of each row, for whole rows and for shards of them."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops.kit import as_index, as_int, at_least_float32, without_dim
from gradops.ops.softmax.arguments import as_float_along, as_scores
from gradops.ops.softmax.log_prob.operator import log_prob

_INT64 = torch.iinfo(torch.int64)


class Numbers(NamedTuple):
    """As `reference.py` defines them."""

    log_prob: Tensor
    entropy: Tensor
    log_total: Tensor
    summary: Tensor


def numbers_of(
    x: Any, index: Tensor | None, mask: Any, lengths: Any, scale: Any, dim: Any, ignore_index: int
) -> tuple[Numbers, torch.dtype]:
    """And the type in which to return them."""
    promoted, dim = as_float_along(x, dim)
    scores, dtype = as_scores(x, mask, lengths, scale, dim, promoted)
    return Numbers(*log_prob(*scores, index, ignore_index, dim)), at_least_float32(dtype)


def as_choice(x: Any, index: Any, mask: Any, dim: Any, ignore_index: Any) -> tuple[Tensor, int]:
    x, dim = as_float_along(x, dim)
    index, wanted = as_index(x, "index", index), without_dim(x.shape, dim)
    if index.shape != wanted:
        problem = f"index must have x's shape without dim, {wanted}, got {tuple(index.shape)}"
        raise ValueError(problem + _readings(x, index, dim))
    has_shape = isinstance(mask, np.ndarray) or (isinstance(mask, Tensor) and not mask.is_nested)
    if has_shape and mask.shape == wanted and wanted not in ((), (x.shape[dim],)):
        raise ValueError(
            f"mask must have the rank of x's shape {tuple(x.shape)} or be 1-D along dim, got the index's "
            "shape. If it marks the rows that count, as a mask of tokens does, pass "
            "`index.masked_fill(mask == 0, -100)` as the index. If it marks entries, give it a size along dim"
        )
    if not _INT64.min <= (ignore_index := as_int("ignore_index", ignore_index)) <= _INT64.max:
        raise ValueError(f"ignore_index must fit in int64, got {ignore_index}")
    return index, ignore_index


def _readings(x: Tensor, index: Tensor, dim: int) -> str:
    """A sentence for each call that an index of this shape would fit."""
    if index.ndim == x.ndim and index.shape[dim] == 1:
        return f". If it has one index along dim, pass `index.squeeze({dim})`"
    dims = [each for each in range(x.ndim) if index.shape == without_dim(x.shape, each)]
    return "".join(f". If the classes lie along dim {each}, pass `dim={each}`" for each in dims)
