"""Rows that fit one tile are read once, and searched in registers."""

import triton
import triton.language as tl

from gradops.ops.sort.topk.gpu import search, tiles, weights
from gradops.ops.sort.topk.gpu.search import ones_at, quotient, row_sums
from gradops.ops.threshold_gpu import narrowed


@triton.jit
def weigh_rows(
    out_ptr: tl.tensor,
    threshold_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ks_ptr: tl.tensor,
    k: tl.float64,
    strengths_ptr: tl.tensor,
    strength: tl.float64,
    sign: tl.float32,
    extent: tiles.Extent,
    out_strides: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    ks_strides: tl.tuple,
    strengths_strides: tl.tuple,
    TILING: tl.constexpr,
    LAST_BIT: tl.constexpr,
    HARD: tl.constexpr,
) -> None:
    part = tiles.whole_rows(extent, TILING)
    source = tiles.Source(x_ptr, x_strides, mask_ptr, mask_strides, sign)
    scores, kept = tiles.load_scores(source, part, 0, TILING)
    count = row_sums(tl.where(kept, weights.one_or_nan(scores), 0.0))
    scores = tl.where(kept & (scores != scores), 0.0, scores)  # from here on, only the dropped are NaN

    strengths = tiles.for_rows(strengths_ptr, strength, strengths_strides, part, TILING)
    size = weights.valid_size(tiles.for_rows(ks_ptr, k, ks_strides, part, TILING), strengths, strengths_ptr)
    size, place = weights.capped(size, count.to(tl.float64))
    # As two parts, k loses no digit to float32 when the full entries are taken from it.
    whole, fraction = (place - 1).to(TILING.FLOAT), (size - (place - 1)).to(TILING.FLOAT)
    pivot = search.kth_largest(scores, tl.where(count > 0, place.to(tl.float32), 0.0), LAST_BIT)

    if HARD:
        above, ties = row_sums(ones_at(scores > pivot)), row_sums(ones_at(scores == pivot))
        share = quotient(whole - above + fraction, ties.to(TILING.FLOAT))
        hard = weights.weights_of(weights.sides_of(scores, pivot), share, scores == scores)
        tiles.store(out_ptr, out_strides, hard, part, 0, TILING)

    distances = search.distances_of(scores, pivot, search.unit_of(strengths, TILING.FLOAT))
    bracket, attempt, goes_on = weights.first_bracket(size, TILING.FLOAT), 0, True
    while goes_on:
        full, active, offsets = weights.terms(distances, bracket.guess)
        left = whole - row_sums(full) + fraction - row_sums(offsets)
        bracket = narrowed(bracket, quotient(left, row_sums(active).to(TILING.FLOAT)), attempt)
        attempt, goes_on = attempt + 1, search.any_row(bracket.is_open)

    if not HARD:
        soft = weights.weights_of(distances, bracket.guess, distances == distances)
        tiles.store(out_ptr, out_strides, soft, part, 0, TILING)
    weights.store_threshold(threshold_ptr, part, pivot * sign, bracket.guess, TILING)
