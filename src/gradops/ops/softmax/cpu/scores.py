"""How the CPU kernels read x. A *score* is x times the scale's sign, or -inf where it is dropped."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops.kit.cpu import Array, as_rows, for_each_row, inlined, shared_rows
from gradops.ops.softmax.reference import places_of_queries

# So many terms are summed in x's type, and their sums in float64.
RUN = 256


def spans_of(
    x: Tensor, lengths: Tensor | None, dim: int, causal: bool = False, window: int | None = None
) -> tuple[Array, Array]:
    """Where the entries that each row can keep begin and end."""
    length = x.shape[dim]
    ends = for_each_row(length if lengths is None else lengths, x, dim, torch.int64)
    begins = np.zeros_like(ends)
    if causal or window:
        places = np.tile(places_of_queries(x).numpy(), len(ends) // x.shape[-2])
        ends = np.minimum(ends, places + (1 if causal else window))
        begins = places + 1 - window if window else begins
    ends = ends.clip(0, length)
    return begins.clip(0, ends), ends


class Scores(NamedTuple):
    """The arrays with which a kernel's arguments begin."""

    x: Array
    mask: Array | None
    mask_rows: Array
    begins: Array
    ends: Array
    scales: Array


def as_scores(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    dim: int,
    causal: bool = False,
    window: int | None = None,
) -> Scores:
    begins, ends = spans_of(x, lengths, dim, causal, window)
    if mask is not None and mask.shape[dim] and (mask.shape[dim] == 1 or mask.stride(dim) == 0):
        ends, mask = np.where(for_each_row(mask, x, dim, torch.bool), ends, begins), None
    row_scales = for_each_row(scale if scales is None else scales, x, dim)
    return Scores(as_rows(x, dim), *shared_rows(mask, x, dim), begins, ends, row_scales)


@inlined
def sign_and_factor(scale: float, x: Array) -> tuple[Any, Any]:
    """Their product is the scale."""
    # The difference of two scores can overflow, which matters only if the scale would bring it back.
    shrink = 0.5 if abs(scale) < 1 else 1.0
    return x.dtype.type(-shrink if scale < 0 else shrink), x.dtype.type(abs(scale) / shrink)


@inlined
def score_at(x: Array, mask: Array | None, mask_row: int, column: int, sign: Any) -> Any:
    real, place = x.dtype.type, np.uint64(column)  # a signed index would be checked for wrapping around
    score = sign * x[place] if x[place] < math.inf else real(math.nan)
    kept = (x[place] != -math.inf) & (True if mask is None else mask[mask_row, place])
    return score if kept else real(-math.inf)


@inlined
def fill_scores(x: Array, mask: Array | None, mask_row: int, begin: int, sign: Any, scores: Array) -> Any:
    """With those from `begin` on. Returns their peak."""
    highest = ordered(scores.dtype.type(-math.inf))
    for column in range(len(scores)):
        scores[column] = score = score_at(x, mask, mask_row, begin + column, sign)
        highest = max(highest, ordered(score))
    return from_ordered(highest, sign)


@inlined
def exponent_of(score: Any, peak: Any, factor: Any) -> Any:
    return score if score == -math.inf else (score - peak) * factor


@inlined
def ordered(value: Any) -> Any:
    """An integer that sorts as the float does, with NaN highest. A maximum of floats would not vectorise."""
    if isinstance(value, np.float32):
        narrow = np.float32(value).view(np.int32)
        return np.int32(narrow ^ (narrow >> 31 & 0x7FFF_FFFF))
    wide = np.float64(value).view(np.int64)
    return wide ^ (wide >> 63 & 0x7FFF_FFFF_FFFF_FFFF)


@inlined
def from_ordered(key: Any, like: Any) -> Any:
    if isinstance(like, np.float32):
        return np.int32(key ^ (key >> 31 & 0x7FFF_FFFF)).view(np.float32)
    return np.int64(key ^ (key >> 63 & 0x7FFF_FFFF_FFFF_FFFF)).view(np.float64)
