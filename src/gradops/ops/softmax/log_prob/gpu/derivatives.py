"""The kernels of the derivatives, which work out each probability from x and its row's summary."""

import math
from typing import NamedTuple

import triton
import triton.language as tl
from triton.language.extra import libdevice

from gradops.ops.softmax.gpu import sweeps, tiles
from gradops.ops.softmax.gpu.scores import LOG2_E, Scores, binary_exponents, load_scores, sign_of
from gradops.ops.softmax.log_prob.gpu.forward import (
    ENTROPY,
    LOG_PROB,
    LOG_TOTAL,
    LOWEST_EXPONENT,
    PEAK,
    choice_of,
    summary_pointers,
)


class _Summary(NamedTuple):
    log_prob: tl.tensor
    entropy: tl.tensor
    log_total: tl.tensor
    peak: tl.tensor
    """As a score."""


class _Source(NamedTuple):
    scores: Scores
    direction_ptr: tl.tensor
    summary: _Summary


class _Cells(NamedTuple):
    scores: tl.tensor
    p: tl.tensor
    surprises: tl.tensor
    moves: tl.tensor


class _Row(NamedTuple):
    by_log_prob: tl.tensor
    by_entropy: tl.tensor
    by_log_total: tl.tensor
    moved_entropy: tl.tensor
    moved_log_total: tl.tensor
    scale: tl.tensor
    column: tl.tensor


@triton.jit
def _summary_of(summary_ptr: tl.tensor, scores: Scores, part: tiles.Part) -> _Summary:
    pointers = summary_pointers(summary_ptr, scores.strides, part)
    at = [tl.load(pointers + place, part.real, 0) for place in (LOG_PROB, ENTROPY, LOG_TOTAL, PEAK)]
    return _Summary(at[0], at[1], tl.where(at[2] == -math.inf, 0, at[2]), at[3] * sign_of(scores))


@triton.jit
def _load(source: _Source, tile: tiles.Tile, TILING: tl.constexpr) -> _Cells:
    summary, scores = source.summary, load_scores(source.scores, tile, TILING)[0]
    powers = binary_exponents(source.scores, scores, summary.peak, TILING) - summary.log_total * LOG2_E
    surprises = tl.maximum(powers, LOWEST_EXPONENT) * (-1 / LOG2_E) - summary.entropy
    if source.direction_ptr is None:
        moves = (scores - summary.peak) * sign_of(source.scores)
    else:
        moves = tiles.load(source.direction_ptr, source.scores.strides.direction, tile, 0, TILING)
    return _Cells(scores, tl.exp2(powers), surprises, moves.to(TILING.FLOAT))


@triton.jit
def move_rows(
    log_prob_ptr: tl.tensor,
    entropy_ptr: tl.tensor,
    log_total_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    index_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    direction_ptr: tl.tensor,
    scale: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    ignore_index: tl.int64,
    TILING: tl.constexpr,
) -> None:
    part, _, column = choice_of(lengths_ptr, index_ptr, ignore_index, extent, strides, TILING)
    scores = Scores(
        x_ptr, mask_ptr, None, strides, tiles.for_rows(scales_ptr, strides.scales, scale, part, TILING.FLOAT)
    )
    source = _Source(scores, direction_ptr, _summary_of(summary_ptr, scores, part))
    chosen = _load(source, tiles.cell_tile(part, column, part.real), TILING)
    held = sweeps.held_cells(_load, source, part, TILING)
    sums = sweeps.add_up(_load, _terms, sweeps.unmoved, source, held, summaries_ptr, part, TILING)[1]
    if TILING.IS_LAST:
        gain = tl.full((), scale, TILING.FLOAT)
        moved = tl.where(chosen.scores == -math.inf, 0, (chosen.moves - sums[0]) * gain)
        tiles.store_for_rows(log_prob_ptr, strides.numbers, moved, part)
        tiles.store_for_rows(entropy_ptr, strides.numbers, sums[1] * gain, part)
        tiles.store_for_rows(log_total_ptr, strides.numbers, sums[0] * gain, part)


@triton.jit
def _terms(source: _Source, cells: _Cells, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    terms = tl.where(cells.p == 0, 0, cells.p * cells.moves)
    return terms, terms * cells.surprises


@triton.jit
def spread_rows(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    index_ptr: tl.tensor,
    summary_ptr: tl.tensor,
    direction_ptr: tl.tensor,
    by_log_prob_ptr: tl.tensor,
    by_entropy_ptr: tl.tensor,
    by_log_total_ptr: tl.tensor,
    moved_entropy_ptr: tl.tensor,
    moved_log_total_ptr: tl.tensor,
    scale: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    ignore_index: tl.int64,
    TILING: tl.constexpr,
) -> None:
    """The gradient, or given a direction how it moves."""
    FLOAT: tl.constexpr = TILING.FLOAT
    part, is_counted, column = choice_of(lengths_ptr, index_ptr, ignore_index, extent, strides, TILING)
    scores = Scores(
        x_ptr, mask_ptr, None, strides, tiles.for_rows(scales_ptr, strides.scales, scale, part, FLOAT)
    )
    summary = _summary_of(summary_ptr, scores, part)
    by_log_prob = tiles.for_rows(by_log_prob_ptr, strides.by_log_prob, 0, part, FLOAT)
    row = _Row(
        tl.where(is_counted & (summary.log_prob != -math.inf), by_log_prob, 0),
        tiles.for_rows(by_entropy_ptr, strides.by_entropy, 0, part, FLOAT),
        tiles.for_rows(by_log_total_ptr, strides.by_log_total, 0, part, FLOAT),
        tiles.for_rows(moved_entropy_ptr, strides.moved_entropy, 0, part, FLOAT),
        tiles.for_rows(moved_log_total_ptr, strides.moved_log_total, 0, part, FLOAT),
        tl.full((), scale, FLOAT),
        column,
    )
    source = _Source(scores, direction_ptr, summary)
    held = sweeps.held_cells(_load, source, part, TILING)
    sweeps.write(_load, _values, source, held, row, out_ptr, strides.out, part, TILING)


@triton.jit
def _values(source: _Source, tile: tiles.Tile, cells: _Cells, row: _Row, TILING: tl.constexpr) -> tl.tensor:
    factors = row.by_entropy * cells.surprises + row.by_log_total
    if source.direction_ptr is None:
        miss = -libdevice.expm1(source.summary.log_prob)
        misses = tl.where(tile.columns == row.column - tile.first, miss, -cells.p)
        values = row.by_log_prob * misses + cells.p * factors
    else:
        centred = cells.moves * row.scale - row.moved_log_total
        bends = centred * (factors - (row.by_log_prob + row.by_entropy)) - row.by_entropy * row.moved_entropy
        values = tl.where(cells.p == 0, 0, cells.p * bends)
    return tl.where(cells.scores == -math.inf, 0, values * row.scale)
