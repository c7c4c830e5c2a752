"""How the kernels read x. A *score* is x times the scale's sign, or -inf where it is dropped.

With a bias it is the whole biased score, in a unit so large that it cannot overflow. The kernel's `FORM` says
whether the scale is `POSITIVE`, and so needs no care for infinities.
"""

import math
from typing import NamedTuple

import torch
import triton
import triton.language as tl

from gradops.ops.softmax.gpu import tiles

LOG2_E = tl.constexpr(math.log2(math.e))


def is_positive(scales: torch.Tensor | None, scale: float) -> bool:
    return scales is None and 1e-30 < scale < 1e30  # and far from the ends of float32


class Scores(NamedTuple):
    x_ptr: tl.tensor
    mask_ptr: tl.tensor
    bias_ptr: tl.tensor
    strides: tl.tuple
    scale: tl.tensor


@triton.jit
def scored_part(
    lengths_ptr: tl.tensor, extent: tiles.Extent, strides: tl.tuple, TILING: tl.constexpr
) -> tiles.Part:
    part = tiles.own_part(extent, strides, TILING)
    if lengths_ptr is not None:
        part = tiles.shortened(part, tiles.for_rows(lengths_ptr, strides.lengths, 0, part, tl.int64))
    return part


@triton.jit
def load_scores(source: Scores, tile: tiles.Tile, TILING: tl.constexpr) -> tl.tuple:
    strides = source.strides
    x = tiles.load(source.x_ptr, strides.x, tile, -math.inf, TILING).to(TILING.FLOAT)
    if TILING.LIMITED:
        x = tl.where(tile.kept, x, -math.inf)
    if source.mask_ptr is not None:
        x = tl.where(tiles.load(source.mask_ptr, strides.mask, tile, 0, TILING) != 0, x, -math.inf)
    scores = x if TILING.FORM.POSITIVE else tl.where(x == math.inf, math.nan, x)
    if source.bias_ptr is not None:
        bias = tiles.load(source.bias_ptr, strides.bias, tile, 0, TILING).to(TILING.FLOAT)
        scores = scores * (source.scale / _factor(source) * 0.5) + bias * (0.5 / _factor(source))
        scores = tl.where((x == -math.inf) | (bias == -math.inf), -math.inf, scores)
    elif not TILING.FORM.POSITIVE:
        scores = tl.where(x == -math.inf, x, scores * sign_of(source))
    return (scores,)


@triton.jit
def sign_of(source: Scores) -> tl.tensor:
    return tl.where(source.scale < 0, -1, 1).to(source.scale.dtype)


@triton.jit
def _factor(source: Scores) -> tl.tensor:
    return tl.abs(source.scale) if source.bias_ptr is None else tl.maximum(tl.abs(source.scale), 1)


@triton.jit
def exponents(
    source: Scores, scores: tl.tensor, peak: tl.tensor, unit: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    """The scaled distances below the peak, times the unit."""
    return shifted_exponents(source, scores, half_shift(peak), unit, TILING)


@triton.jit
def half_shift(peak: tl.tensor) -> tl.tensor:
    return tl.where(peak == -math.inf, 0, peak * -0.5)


@triton.jit
def shifted_exponents(
    source: Scores, scores: tl.tensor, shift: tl.tensor, unit: tl.tensor, TILING: tl.constexpr
) -> tl.tensor:
    # Shift before scaling, or large scores lose their differences to rounding. Halves cannot overflow.
    half_gaps = scores * 0.5 + shift
    twice = tl.full((), 2 if source.bias_ptr is None else 4, TILING.FLOAT) * unit
    if TILING.FORM.POSITIVE:
        return half_gaps * (_factor(source) * twice)
    else:
        return tl.where(scores == -math.inf, scores, half_gaps * _factor(source) * twice)


@triton.jit
def binary_exponents(source: Scores, scores: tl.tensor, peak: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    return exponents(source, scores, peak, tl.full((), LOG2_E, TILING.FLOAT), TILING)
