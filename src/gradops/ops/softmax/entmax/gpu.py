"""Entmax in Triton, by the search that `reference.py` describes.

A row that fits one tile is searched in registers. A longer one is read again for each round, by one program.
"""

import dataclasses
import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra import libdevice

from gradops.kit import at_least_float32
from gradops.kit.gpu import Layout, contiguous, layout_of, plan
from gradops.ops.softmax.entmax import reference
from gradops.ops.softmax.gpu import sweeps, tiles
from gradops.ops.softmax.gpu.launch import Run, row_launch
from gradops.ops.softmax.gpu.rows import rows_of
from gradops.ops.softmax.gpu.scores import Scores, exponents, is_positive, load_scores, scored_part
from gradops.ops.softmax.gpu.tile_sizes import Work
from gradops.ops.threshold_gpu import Bracket, narrowed

_LEAST_BETA, _SOLVED_WITHIN = tl.constexpr(reference.LEAST_BETA), tl.constexpr(reference.SOLVED_WITHIN)
_SNAPPED_IN_ALL, _SNAPPED_EACH = tl.constexpr(reference.SNAPPED_IN_ALL), tl.constexpr(reference.SNAPPED_EACH)


@dataclasses.dataclass(frozen=True)
class _Form:
    POSITIVE: bool
    ALPHA: float | None
    """If it is one of those that need no power."""
    EPSILON: float


def entmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    alphas: Tensor | None,
    alpha: float,
    causal: bool,
    dim: int,
    out: Tensor,
) -> None:
    inputs = x, mask, lengths, scales, alphas
    form = is_positive(scales, scale), alpha if alphas is None and alpha in (1.5, 2) else None
    _plan(x.dtype, dim, causal, *form, *map(layout_of, inputs))(out, *inputs, scale, alpha)


@plan
def _plan(
    dtype: torch.dtype, dim: int, causal: bool, positive: bool, alpha: float | None, *inputs: Layout
) -> Run:
    layouts = dict(zip(("x", "mask", "lengths", "scales", "alphas"), inputs, strict=True))
    rows = rows_of({"out": contiguous(inputs[0][0])} | layouts, dim, causal)
    form = _Form(positive, alpha, torch.finfo(at_least_float32(dtype)).eps)
    return row_launch(Work(find_thresholds, form, sums=2, can_split=False), rows, dtype)


class _Source(NamedTuple):
    scores: Scores
    peak: tl.tensor
    beta: tl.tensor
    threshold: tl.tensor


@triton.jit
def find_thresholds(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    alphas_ptr: tl.tensor,
    scale: tl.float64,
    alpha: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    part = scored_part(lengths_ptr, extent, strides, TILING)
    scales = tiles.for_rows(scales_ptr, strides.scales, scale, part, TILING.FLOAT)
    beta = tiles.for_rows(alphas_ptr, strides.alphas, alpha, part, TILING.FLOAT) - 1
    beta = tl.where((beta >= 0) & (beta <= 1), tl.maximum(beta, _LEAST_BETA), math.nan)
    scores = Scores(x_ptr, mask_ptr, None, strides, scales)
    held = sweeps.held_cells(load_scores, scores, part, TILING)
    peak = sweeps.add_up(load_scores, _as_they_are, sweeps.unmoved, scores, held, None, part, TILING)[0]
    peak = tl.where(peak == math.inf, math.nan, peak)
    held = [_to_exponents(scores, each, peak, TILING) for each in held]

    total, slope, excess = tl.zeros_like(peak), tl.zeros_like(peak), tl.zeros_like(peak)
    bracket, attempt, goes_on = Bracket(total + 1, total, total + 1, total == 0), 0, True
    while goes_on:
        guessed = _Source(scores, peak, beta, bracket.guess)
        sums = sweeps.add_up(_load, _terms, sweeps.unmoved, guessed, held, None, part, TILING)[1]
        total, slope = sums[0], sums[1]
        excess = 1 - _threshold_for(total, beta, TILING) / bracket.guess
        bracket = narrowed(bracket, _solution(bracket.guess, total / slope, excess, TILING), attempt)
        attempt, goes_on = attempt + 1, tl.max(tl.max(bracket.is_open.to(tl.int32), 2), 0).reshape(()) > 0

    # The last step is too small for the threshold's type, so each weight takes it along its own slope.
    step = total / slope * excess / beta
    edge = tl.minimum(1 / slope * _SNAPPED_IN_ALL, _SNAPPED_EACH) * TILING.FORM.EPSILON
    source = _Source(scores, peak, beta, bracket.guess)
    row = step, edge, 1 / (total + step * (total - slope))
    sweeps.write(_load, _values, source, held, row, out_ptr, strides.out, part, TILING)


@triton.jit
def _as_they_are(source: Scores, cells: tl.tuple, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    return cells


@triton.jit
def _to_exponents(scores: Scores, cells: tl.tuple, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    return (tl.where(cells[0] == -math.inf, cells[0], exponents(scores, cells[0], peak, 1, TILING)),)


@triton.jit
def _load(source: _Source, tile: tiles.Tile, TILING: tl.constexpr) -> tl.tuple:
    return _to_exponents(source.scores, load_scores(source.scores, tile, TILING), source.peak, TILING)


@triton.jit
def _terms(source: _Source, cells: tl.tuple, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    """The weights and their slopes."""
    rate = source.beta / source.threshold
    base = tl.maximum(tl.fma(cells[0], rate, tl.full((), 1, rate.dtype)), 0, tl.PropagateNan.ALL)
    if TILING.FORM.ALPHA == 2:
        return base, tl.where(base > 0, 1, 0).to(base.dtype)
    elif TILING.FORM.ALPHA == 1.5:
        return base * base, base
    else:
        logs = libdevice.log1p(tl.maximum(cells[0] * rate, tl.full((), TILING.FORM.EPSILON - 1, rate.dtype)))
        slopes = tl.where(base > 0, tl.exp(logs * (1 / source.beta - 1)), 0)
        return slopes * base, slopes


@triton.jit
def _threshold_for(total: tl.tensor, beta: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    if TILING.FORM.ALPHA == 2:
        return 1 / total
    elif TILING.FORM.ALPHA == 1.5:
        return 1 / tl.sqrt(total)
    else:
        return tl.exp(-beta * tl.log(total))


@triton.jit
def _solution(guess: tl.tensor, ratio: tl.tensor, excess: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """A step moves by at least one unit of rounding, or it could stall at many ties on the support's edge."""
    step = tl.maximum(tl.abs(ratio * excess), TILING.FORM.EPSILON)
    is_far = tl.abs(excess) > _SOLVED_WITHIN * TILING.FORM.EPSILON
    return tl.where(is_far, guess - guess * tl.where(excess < 0, -step, step), guess)


@triton.jit
def _values(
    source: _Source, tile: tiles.Tile, cells: tl.tuple, row: tl.tuple, TILING: tl.constexpr
) -> tl.tensor:
    step, edge, inverse = row
    weights, slopes = _terms(source, cells, source.peak, TILING)
    moved = weights + step * (weights - slopes)
    return tl.where((cells[0] == -math.inf) | (moved <= edge * slopes), 0, moved * inverse)
