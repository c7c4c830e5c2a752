"""Masked softmax in Numba. Nothing outside a row's span is read, and every loop over a row vectorises."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops.kit import resized
from gradops.kit.cpu import Array, TaskKernel, filling_rows, inlined, shared_rows, summing
from gradops.ops.softmax.cpu.scores import (
    as_scores,
    exponent_of,
    fill_scores,
    from_ordered,
    ordered,
    sign_and_factor,
)
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.reference import LARGEST_UNIT, filled
from gradops.ops.vector_math import exp


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    bias: Tensor | None,
    window: int | None,
    out: Tensor,
) -> None:
    if fill is not None and x.itemsize == 2:
        # Only rounding shows which kept entries equal the fill. Until then it is 1, which none can be.
        logs = torch.empty_like(out, dtype=torch.float32)
        softmax(x.float(), mask, lengths, scales, scale, causal, dim, 1.0, bias, window, logs)
        out.copy_(filled(logs, logs != 1, fill, out.dtype))
        return
    scores = as_scores(x, mask, lengths, scales, scale, dim, causal, window)
    if bias is not None and (bias.shape[dim] == 1 or bias.stride(dim) == 0):
        bias = bias.expand(resized(bias.shape, dim, x.shape[dim])).contiguous()
    biases = shared_rows(bias, x, dim, torch.promote_types(x.dtype, torch.float32))
    options = fill is not None, *fill_arguments(fill, x.dtype)
    with filling_rows(out, dim) as result:
        _softmax_rows(*scores, *biases, *options, result, tasks=len(result), work=x.numel())


@TaskKernel
def _softmax_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    bias: Array | None,
    bias_rows: Array,
    is_log: bool,
    fill: float,
    minus_stand_in: float,
    out: Array,
) -> None:
    real, begin, end = out.dtype.type, begins[row], ends[row]
    scores = out[row, begin:end]
    sign, factor = sign_and_factor(scales[row], x)
    peak = fill_scores(x[row], mask, mask_rows[row], begin, sign if bias is None else real(1), scores)
    if bias is not None:
        factor = real(2 * min(max(abs(scales[row]), 1.0), LARGEST_UNIT))
        peak = _add_bias(scores, real(scales[row] / factor), bias[bias_rows[row], begin:], real(1 / factor))
    if is_log:
        _to_logarithms(scores, peak, factor, real(fill), real(-minus_stand_in))
    else:
        _to_probabilities(scores, peak, factor)
    out[row, :begin], out[row, end:] = fill, fill


@inlined
def _add_bias(scores: Array, scale: Any, bias: Array, unit: Any) -> Any:
    """Returns the new peak."""
    dropped = scores.dtype.type(-math.inf)
    highest = ordered(dropped)
    for column in range(len(scores)):
        kept = (scores[column] != dropped) & (bias[column] != dropped)
        scores[column] = score = scores[column] * scale + bias[column] * unit if kept else dropped
        highest = max(highest, ordered(score))
    peak = from_ordered(highest, dropped)
    return peak if peak < math.inf else scores.dtype.type(math.nan)


@summing
def _to_probabilities(scores: Array, peak: Any, factor: Any) -> None:
    real, total = scores.dtype.type, 0.0
    for column in range(len(scores)):
        scores[column] = exp(exponent_of(scores[column], peak, factor))
    for column in range(len(scores)):  # apart, since a float64 sum would halve the width of exp's vectors
        total += scores[column]
    inverse = real(1 / total)
    for column in range(len(scores)):
        scores[column] = scores[column] * inverse if scores[column] != 0 else real(0)


@summing
def _to_logarithms(scores: Array, peak: Any, factor: Any, fill: Any, stand_in: Any) -> None:
    real, total = scores.dtype.type, 0.0
    for column in range(len(scores)):
        total += exp(exponent_of(scores[column], peak, factor))
    log_total, least = real(np.log(total)), real(np.finfo(scores.dtype).min)
    for column in range(len(scores)):
        log = exponent_of(scores[column], peak, factor) - log_total
        log = least if log < least else log
        scores[column] = fill if scores[column] == -math.inf else stand_in if log == fill else log
