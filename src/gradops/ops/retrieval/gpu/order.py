"""Moves each list's relevant entries to its front, and works out their gains."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from gradops.kit.gpu import Launch, Layout, block_range, layout_of, plan, split_rows, tile_offsets
from gradops.ops.retrieval.gpu.lists import list_launch, own_lists, tile_width

_LN2 = tl.constexpr(math.log(2))


def relevant_first(
    scores: Tensor, relevance: Tensor, mask: Tensor | None, graded: bool, k: int, *outs: Tensor
) -> None:
    _plan(scores.dtype, graded, *map(layout_of, (scores, relevance, mask)))(scores, relevance, mask, *outs)
    if graded:
        gains, length = outs[1], scores.shape[-1]
        row_count = gains.numel() // length
        best = None if length <= tile_width(row_count, length) else gains.sort(descending=True).values
        list_launch(divide_by_ideal, row_count, length, k=min(k, length))(gains, best)


@plan
def _plan(dtype: torch.dtype, graded: bool, *inputs: Layout) -> Launch:
    shape = inputs[0][0]
    sizes, score_strides, relevance_strides, mask_strides = split_rows(shape, -1, *inputs)
    return list_launch(
        reorder,
        math.prod(sizes),
        shape[-1],
        sizes=sizes,
        score_strides=score_strides,
        relevance_strides=relevance_strides,
        mask_strides=mask_strides,
        GRADED=graded,
        LARGEST=torch.finfo(dtype).max,
    )


@triton.jit
def _load(inputs: tl.tuple, rows: tl.tensor, columns: tl.tensor, inside: tl.tensor) -> tl.tuple:
    """The scores, which are -inf where dropped, and the grades, which are 0 there."""
    scores, relevance, mask, sizes, score_strides, relevance_strides, mask_strides = inputs
    score = tl.load(scores + tile_offsets(rows, columns, sizes, score_strides), inside, -math.inf)
    grade = tl.load(relevance + tile_offsets(rows, columns, sizes, relevance_strides), inside, 0)
    if mask is not None:
        keeps = tl.load(mask + tile_offsets(rows, columns, sizes, mask_strides), inside, 0)
        score = tl.where(keeps, score, -math.inf)
    return score, tl.where(score == -math.inf, 0, grade.to(tl.float64))


@triton.jit
def _count(flags: tl.tensor) -> tl.tensor:
    return tl.sum(flags.to(tl.int32), 1, keep_dims=True)


@triton.jit
def reorder(
    scores: tl.tensor,
    relevance: tl.tensor,
    mask: tl.tensor | None,
    ordered: tl.tensor,
    gains: tl.tensor,
    relevant_counts: tl.tensor,
    kept_counts: tl.tensor,
    places: tl.tensor,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    score_strides: tl.tuple,
    relevance_strides: tl.tuple,
    mask_strides: tl.tuple,
    GRADED: tl.constexpr,
    LARGEST: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    inputs = scores, relevance, mask, sizes, score_strides, relevance_strides, mask_strides
    rows = block_range(tl.program_id(0), ROWS)
    exists, starts = (rows < row_count)[:, None], rows[:, None] * length
    relevant_count, kept_count = tl.zeros([ROWS, 1], tl.int32), tl.zeros([ROWS, 1], tl.int32)
    peak = tl.zeros([ROWS, 1], tl.float64)  # infinite if the list is spoiled
    for tile in range(tl.cdiv(length, COLUMNS)):
        columns = block_range(tile, COLUMNS)
        score, grade = _load(inputs, rows, columns, exists & (columns < length)[None, :])
        relevant_count += _count(grade > 0)
        kept_count += _count(score != -math.inf)
        is_valid = (score == score) & (grade >= 0)
        if not GRADED:
            is_valid &= grade == tl.floor(grade)
        peak = tl.maximum(peak, tl.max(tl.where(is_valid, grade, math.inf), 1, keep_dims=True))
    tl.store(relevant_counts + rows[:, None], relevant_count, exists)
    tl.store(kept_counts + rows[:, None], kept_count, exists)

    relevant_before, kept_before = tl.zeros_like(kept_count), tl.zeros_like(kept_count)
    for tile in range(tl.cdiv(length, COLUMNS)):
        columns = block_range(tile, COLUMNS)
        inside = exists & (columns < length)[None, :]
        score, grade = _load(inputs, rows, columns, inside)
        is_relevant, is_kept = grade > 0, score != -math.inf
        both = is_relevant.to(tl.int32) + (is_kept.to(tl.int32) << 16)  # one scan counts both kinds
        in_tile, tile_total = tl.cumsum(both, 1) - both, tl.sum(both, 1, keep_dims=True)
        relevant, kept = relevant_before + (in_tile & 0xFFFF), kept_before + (in_tile >> 16)
        place = tl.where(is_kept, relevant_count + kept - relevant, kept_count + columns.to(tl.int32) - kept)
        place = tl.where(is_relevant, relevant, place)
        relevant_before += tile_total & 0xFFFF
        kept_before += tile_total >> 16

        gain = _over_the_largest(grade, peak, score.dtype) if GRADED else 1 / relevant_count.to(score.dtype)
        gain = tl.where(peak == math.inf, math.nan, tl.where(is_relevant, gain, 0))
        largest = tl.full([], LARGEST, score.dtype)
        tl.store(ordered + starts + place, tl.where(score > largest, largest, score), inside)
        tl.store(gains + starts + place, gain, inside)
        tl.store(places + starts + columns[None, :], place, inside)


@triton.jit
def _over_the_largest(grade: tl.tensor, peak: tl.tensor, TYPE: tl.constexpr) -> tl.tensor:
    """(2^grade - 1) / (2^peak - 1), in a form that neither overflows nor cancels."""
    rate = tl.full([], -_LN2, tl.float64)
    return (tl.exp2(grade - peak) * libdevice.expm1(grade * rate) / libdevice.expm1(peak * rate)).to(TYPE)


@triton.jit
def divide_by_ideal(
    gains: tl.tensor,
    best: tl.tensor | None,
    row_count: tl.int64,
    length: tl.int32,
    k: tl.int32,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """`best` holds the gains in descending order, unless a list fits the tile."""
    _, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    terms = tl.zeros([ROWS, COLUMNS], gains.dtype.element_ty)
    for done in range(0, k, COLUMNS):
        inside = exists & (done + columns < length)
        if best is None:
            gain = tl.sort(tl.load(gains + cells, inside, 0), descending=True)
        else:
            gain = tl.load(best + cells + done, inside, 0)
        terms += tl.where(done + columns < k, gain / tl.log((done + columns + 2).to(gain.dtype)), 0)
    ideal = tl.maximum(tl.sum(terms, 1, keep_dims=True), 1)  # it is less only if nothing is relevant
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        tl.store(gains + cells + done, tl.load(gains + cells + done, inside) / ideal, inside)
