"""The kernel of the Jacobian's products, which `reference.py` defines.

Each is made from three tiles: the weights w, the terms t and a feature f. The sums of w, t, w·f and t·f give
the terms' share of each weight, the feature's mean, and the covariance of the two.
"""

import dataclasses
import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.softmax.gpu import sweeps, tiles
from gradops.ops.softmax.jacobians.alpha_slope import SERIES, SERIES_BELOW

_SERIES, _SERIES_TERMS, _SERIES_BELOW = map(tl.constexpr, (SERIES, len(SERIES), SERIES_BELOW))


@dataclasses.dataclass(frozen=True)
class Form:
    PRODUCT: str
    """"pull" and "push" are the Jacobian's. "curve" and "bend" are those of its derivative."""
    FEATURE: str | None
    """"values", "others", or for the gradient of each row's parameter, "x" or "alpha"."""
    LOG: bool
    ALPHA: float | None
    """If it is one of those that need no power."""


class _Source(NamedTuple):
    values_ptr: tl.tensor
    others_ptr: tl.tensor
    result_ptr: tl.tensor
    strides: tl.tuple
    scale: tl.tensor
    alpha: tl.tensor
    fill: tl.tensor


class _Cells(NamedTuple):
    feature: tl.tensor
    weights: tl.tensor
    terms: tl.tensor
    result: tl.tensor
    kept: tl.tensor


class _Row(NamedTuple):
    share: tl.tensor
    mean: tl.tensor
    covariance: tl.tensor
    """For each unit of weight."""


@triton.jit
def product(
    out_ptr: tl.tensor,
    by_rows_ptr: tl.tensor,
    values_ptr: tl.tensor,
    others_ptr: tl.tensor,
    result_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    alphas_ptr: tl.tensor,
    scale: tl.float64,
    alpha: tl.float64,
    fill: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    """For the feature "x", the others are x."""
    part = tiles.own_part(extent, strides, TILING)
    scales = tiles.for_rows(scales_ptr, strides.scales, scale, part, TILING.FLOAT)
    alphas = tiles.for_rows(alphas_ptr, strides.alphas, alpha, part, TILING.FLOAT)
    source = _Source(values_ptr, others_ptr, result_ptr, strides, scales, alphas, fill)
    held = sweeps.held_cells(_load, source, part, TILING)
    sums = sweeps.add_up(_load, _terms, _moved, source, held, summaries_ptr, part, TILING)[1]
    if TILING.IS_LAST:
        total, row = sums[0], _Row(sums[1], sums[1], sums[1])
        if TILING.SUMS > 2:
            mean = sums[2] / total
            covariance = tl.where(total == 0, 0, sums[3] - sums[1] * mean)
            row = _Row(sums[1] / total, mean, covariance / total)
            if by_rows_ptr is not None:
                unit = 1 / _half(source) if TILING.FORM.FEATURE == "x" else -1.0
                tiles.store_for_rows(by_rows_ptr, strides.by_rows, covariance * unit, part)
        elif TILING.FORM.ALPHA != 1:  # a softmax's weights sum to 1 already
            row = _Row(sums[1] / total, total, total)
        sweeps.write(_load, _values, source, held, row, out_ptr, strides.out, part, TILING)


@triton.jit
def _half(source: _Source) -> tl.tensor:
    """With the scale's sign. The difference of two halves cannot overflow."""
    return tl.where(source.scale < 0, -0.5, 0.5).to(source.scale.dtype)


@triton.jit
def _load(source: _Source, tile: tiles.Tile, TILING: tl.constexpr) -> _Cells:
    """Dropped cells have no weight, term or feature. If the feature is x, it is -inf there."""
    FORM: tl.constexpr = TILING.FORM
    strides = source.strides
    values = tiles.load(source.values_ptr, strides.vector, tile, 0, TILING).to(TILING.FLOAT)
    result = tiles.load(source.result_ptr, strides.result, tile, 0, TILING).to(TILING.FLOAT)
    others = values
    if source.others_ptr is not None:
        others = tiles.load(source.others_ptr, strides.others, tile, 0, TILING).to(TILING.FLOAT)
    if FORM.LOG:
        kept = tile.wanted & (_bits(result) != _bits(tl.full((), source.fill, TILING.FLOAT)))
        weights = tl.where(kept, tl.exp(result), 0)
        terms = others if FORM.PRODUCT == "curve" else values
    else:
        kept, weights = result != 0, _weights(source, result, TILING)
        terms = values * (_slopes(source, result, weights, TILING) if FORM.PRODUCT == "bend" else weights)
    if FORM.FEATURE == "x":
        feature = tl.where(kept, others * _half(source), -math.inf)
    elif FORM.FEATURE == "alpha":
        feature = tl.where(kept, _alpha_slope(tl.log(result), source.alpha - 1), 0)
    else:
        feature = tl.where(kept, others if FORM.FEATURE == "others" else values, 0)
    return _Cells(feature, weights, tl.where(kept, terms, 0), result, kept)


@triton.jit
def _bits(values: tl.tensor) -> tl.tensor:
    return values.to(tl.int64 if values.dtype == tl.float64 else tl.int32, bitcast=True)


@triton.jit
def _weights(source: _Source, p: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    if TILING.FORM.ALPHA == 1:
        return p
    elif TILING.FORM.ALPHA == 1.5:
        return tl.sqrt(p)
    elif TILING.FORM.ALPHA == 2:
        return tl.where(p > 0, 1, p)
    else:
        return tl.where(p == 0, 0, tl.exp2(tl.log2(p) * (2 - source.alpha)))


@triton.jit
def _slopes(source: _Source, p: tl.tensor, weights: tl.tensor, TILING: tl.constexpr) -> tl.tensor:
    """Of the weights, by the probabilities."""
    return tl.full(p.shape, 1, p.dtype) if TILING.FORM.ALPHA == 1 else weights / p * (2 - source.alpha)


@triton.jit
def _alpha_slope(logs: tl.tensor, beta: tl.tensor) -> tl.tensor:
    y, series = logs * beta, tl.zeros_like(logs)
    for power in tl.static_range(_SERIES_TERMS - 1, -1, -1):
        series = series * y + tl.full((), _SERIES[power], y.dtype)
    return tl.where(y > -_SERIES_BELOW, logs * logs * series, (1 + (y - 1) * tl.exp(y)) / (beta * beta))


@triton.jit
def _terms(source: _Source, cells: _Cells, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    if TILING.SUMS == 2:
        return cells.weights, cells.terms
    else:
        feature = cells.feature
        if TILING.FORM.FEATURE == "x":
            feature = tl.where(cells.kept, feature - peak, 0)
        return cells.weights, cells.terms, cells.weights * feature, cells.terms * feature


@triton.jit
def _moved(source: _Source, sums: tl.tuple, old: tl.tensor, new: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    if TILING.FORM.FEATURE == "x":
        step = tl.where(old == -math.inf, 0, old - new)
        return sums[0], sums[1], sums[2] + sums[0] * step, sums[3] + sums[1] * step
    else:
        return sums


@triton.jit
def _values(source: _Source, tile: tiles.Tile, cells: _Cells, row: _Row, TILING: tl.constexpr) -> tl.tensor:
    FORM: tl.constexpr = TILING.FORM
    pulled, centred = cells.terms - cells.weights * row.share, cells.feature - row.mean
    if FORM.PRODUCT == "pull":
        values = pulled
    elif FORM.PRODUCT == "push":
        values = centred
    elif FORM.PRODUCT == "bend":
        values = cells.terms * centred - cells.weights * row.covariance
    elif FORM.LOG:
        values = cells.weights * centred * -row.share
    else:
        values = pulled / cells.result * centred * (2 - source.alpha)
    return tl.where(cells.kept, values * source.scale, 0)
