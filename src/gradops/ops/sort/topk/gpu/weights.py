"""What is particular to top-k: the size of a row's choice, and the weights that must sum to it."""

import math

import triton
import triton.language as tl

from gradops.ops.sort.gpu.problem import are_valid
from gradops.ops.sort.topk.gpu.search import ones_at
from gradops.ops.sort.topk.gpu.tiles import Part, rows_of
from gradops.ops.threshold_gpu import Bracket


@triton.jit
def valid_size(k: tl.tensor, strength: tl.tensor, strengths_ptr: tl.tensor) -> tl.tensor:
    """k, or NaN if a tensor holds an invalid value."""
    return tl.where(are_valid(strength, k, strengths_ptr), k, math.nan)


@triton.jit
def one_or_nan(scores: tl.tensor) -> tl.tensor:
    """For a count that a NaN spoils."""
    return tl.where(scores == scores, 1.0, math.nan)


@triton.jit
def capped(size: tl.tensor, count: tl.tensor) -> tl.tuple:
    """The size, at most the count of kept entries, and the pivot's place. A NaN in either spoils it."""
    size = tl.where((size < count) | (size != size), size, count)
    return size, tl.where(size > 1, tl.ceil(size), 1.0)


@triton.jit
def first_bracket(size: tl.tensor, FLOAT: tl.constexpr) -> Bracket:
    """Starting from 1 finds a hard choice at once, and exactly, so that it gets no gradient."""
    guess = tl.where(size > 0, 1.0, size).to(FLOAT)
    return Bracket(guess, tl.zeros_like(guess), guess, size > 0)


@triton.jit
def terms(distances: tl.tensor, weight: tl.tensor) -> tl.tuple:
    """Just below this weight at the pivot: which entries are full, which active, and the latter's distances.

    Their sums give Newton's step, to (k - full - distances) / active.
    """
    is_full = distances > 1 - weight
    is_active = (distances > -weight) & ~is_full
    return ones_at(is_full), ones_at(is_active), tl.where(is_active, distances, 0.0)


@triton.jit
def sides_of(scores: tl.tensor, pivot: tl.tensor) -> tl.tensor:
    """The distances at strength 0, as far as they matter."""
    return ones_at(scores > pivot) - ones_at(scores < pivot)


@triton.jit
def weights_of(distances: tl.tensor, weight: tl.tensor, kept: tl.tensor) -> tl.tensor:
    levels = distances + weight
    return tl.where(kept, tl.where(levels < 0, 0.0, tl.where(levels > 1, 1.0, levels)), 0.0)


@triton.jit
def store_threshold(
    threshold_ptr: tl.tensor, part: Part, pivot: tl.tensor, weight: tl.tensor, TILING: tl.constexpr
) -> None:
    if threshold_ptr is not None:
        rows, real = rows_of(part, TILING)
        tl.store(threshold_ptr + 2 * rows, pivot, real & (part.segment == 0))
        tl.store(threshold_ptr + 2 * rows + 1, weight, real & (part.segment == 0))
