"""The kernel of the softmax and its logarithm."""

import dataclasses
import math
from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.softmax.gpu import sweeps, tiles
from gradops.ops.softmax.gpu.scores import (
    LOG2_E,
    Scores,
    exponents,
    half_shift,
    load_scores,
    scored_part,
    shifted_exponents,
)


@dataclasses.dataclass(frozen=True)
class Form:
    POSITIVE: bool
    LOG: bool
    LEAST: float
    """The result's least finite number."""
    LARGEST: float
    """The largest of the type in which it is computed."""


class _Row(NamedTuple):
    peak: tl.tensor
    total: tl.tensor
    fill: tl.tensor
    stand_in: tl.tensor


@triton.jit
def softmax(
    out_ptr: tl.tensor,
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    bias_ptr: tl.tensor,
    lengths_ptr: tl.tensor,
    scales_ptr: tl.tensor,
    scale: tl.float64,
    fill: tl.float64,
    minus_stand_in: tl.float64,
    summaries_ptr: tl.tensor,
    extent: tiles.Extent,
    strides: tl.tuple,
    TILING: tl.constexpr,
) -> None:
    part = scored_part(lengths_ptr, extent, strides, TILING)
    scales = tiles.for_rows(scales_ptr, strides.scales, scale, part, TILING.FLOAT)
    source = Scores(x_ptr, mask_ptr, bias_ptr, strides, scales)
    held = sweeps.held_cells(load_scores, source, part, TILING)
    peak, sums = sweeps.add_up(load_scores, _terms, _moved, source, held, summaries_ptr, part, TILING)
    if TILING.IS_LAST:
        stand_in = tl.full((), minus_stand_in, TILING.FLOAT) * -1.0
        row = _Row(peak, sums[0], tl.full((), fill, TILING.FLOAT), stand_in)
        sweeps.write(load_scores, _values, source, held, row, out_ptr, strides.out, part, TILING)


@triton.jit
def _terms(source: Scores, cells: tl.tuple, peak: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    shift = half_shift(peak)
    if TILING.FORM.POSITIVE and not TILING.FORM.LOG:
        # A spoiled row's kept weights are infinite. Times 0 they alone are NaN, with no choice for each cell.
        shift = tl.where(peak < math.inf, shift, tl.full((), TILING.FORM.LARGEST, TILING.FLOAT))
    return (tl.exp2(shifted_exponents(source, cells[0], shift, tl.full((), LOG2_E, TILING.FLOAT), TILING)),)


@triton.jit
def _moved(source: Scores, sums: tl.tuple, old: tl.tensor, new: tl.tensor, TILING: tl.constexpr) -> tl.tuple:
    return (sums[0] * _terms(source, (old,), new, TILING)[0],)


@triton.jit
def _values(source: Scores, tile: tiles.Tile, cells: tl.tuple, row: _Row, TILING: tl.constexpr) -> tl.tensor:
    if TILING.FORM.LOG:
        logs = exponents(source, cells[0], row.peak, 1, TILING) - tl.log(row.total)
        least = tl.full((), TILING.FORM.LEAST, TILING.FLOAT)
        logs = tl.maximum(logs, least + 0 * row.total)  # it gives NaN only if both sides are
        is_fill = logs.to(source.x_ptr.dtype.element_ty).to(TILING.FLOAT) == row.fill
        return tl.where(cells[0] == -math.inf, row.fill, tl.where(is_fill, row.stand_in, logs))
    else:
        weights = _terms(source, cells, row.peak, TILING)[0]
        if TILING.FORM.POSITIVE:
            return weights * tl.where(tl.abs(row.peak) < math.inf, 1 / row.total, 0)
        else:
            return tl.where(cells[0] == -math.inf, 0, weights * (1 / row.total))
