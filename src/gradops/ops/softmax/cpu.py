"""Masked softmax in Numba. Nothing past a row's length is read, and every loop over a row vectorises."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gradops.kit.cpu import (
    Array,
    TaskKernel,
    as_rows,
    filling_rows,
    for_each_row,
    inlined,
    shared_rows,
    summing,
)
from gradops.ops.softmax.fill import fill_arguments
from gradops.ops.softmax.reference import filled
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
    out: Tensor,
) -> None:
    if fill is not None and x.itemsize == 2:
        # Only rounding shows which kept entries equal the fill. Until then it is 1, which none can be.
        logs = torch.empty_like(out, dtype=torch.float32)
        softmax(x.float(), mask, lengths, scales, scale, causal, dim, 1.0, logs)
        out.copy_(filled(logs, logs != 1, fill, out.dtype))
        return
    limits = _limits(x, lengths, causal, dim)
    if mask is not None and (mask.shape[dim] == 1 or mask.stride(dim) == 0):
        limits, mask = limits * for_each_row(mask, x, dim, torch.bool), None
    row_scales = for_each_row(scale if scales is None else scales, x, dim)
    options = fill is not None, *fill_arguments(fill, x.dtype)
    with filling_rows(out, dim) as result:
        inputs = as_rows(x, dim), *shared_rows(mask, x, dim), limits, row_scales
        _softmax_rows(*inputs, *options, result, tasks=len(result), work=x.numel())


def softmax_backward(
    grad: Tensor,
    result: Tensor,
    x: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    fill: float | None,
    by_x: Tensor,
    by_scales: Tensor,
) -> None:
    inputs = as_rows(grad, dim), as_rows(result, dim), None if x is None else as_rows(x, dim)
    for_rows = _limits(grad, None, causal, dim), for_each_row(scale if scales is None else scales, grad, dim)
    options = fill is not None, fill_arguments(fill, result.dtype)[0]
    with filling_rows(by_x, dim) as x_buffer:
        outs = x_buffer, by_scales.view(-1).numpy()
        _backward_rows(*inputs, *for_rows, *options, *outs, tasks=len(x_buffer), work=grad.numel())


def _limits(x: Tensor, lengths: Tensor | None, causal: bool, dim: int) -> Array:
    """How many leading entries each row can keep."""
    length = x.shape[dim]
    limits = for_each_row(length if lengths is None else lengths, x, dim, torch.int64)
    if causal:
        queries = x.shape[-2]
        limits = np.minimum(limits.reshape(-1, queries), np.arange(length - queries, length) + 1).ravel()
    return limits.clip(0, length)


@TaskKernel
def _softmax_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    limits: Array,
    scales: Array,
    is_log: bool,
    fill: float,
    minus_stand_in: float,
    out: Array,
) -> None:
    kept_part = x[row, : limits[row]]
    _softmax_row(kept_part, mask, mask_rows[row], scales[row], is_log, fill, minus_stand_in, out[row])


@summing
def _softmax_row(
    x: Array,
    mask: Array | None,
    mask_row: int,
    scale: float,
    is_log: bool,
    fill: float,
    minus_stand_in: float,
    out: Array,
) -> None:
    real = out.dtype.type
    # The difference of two scores can overflow, which matters only if the scale would bring it back.
    shrink = 0.5 if abs(scale) < 1 else 1.0
    sign, factor = real(-shrink if scale < 0 else shrink), real(abs(scale) / shrink)
    dropped, least = real(-math.inf), real(np.finfo(out.dtype).min)
    highest = _ordered(dropped)
    for column in range(len(x)):
        score = sign * x[column] if x[column] < math.inf else real(math.nan)
        kept = (x[column] != dropped) & (True if mask is None else mask[mask_row, column])
        out[column] = score = score if kept else dropped
        highest = max(highest, _ordered(score))
    peak, total = _from_ordered(highest, dropped), 0.0

    if is_log:
        for column in range(len(x)):
            total += _weight(out[column], peak, factor)
        log_total = real(np.log(total))
        for column in range(len(x)):
            log = _shifted(out[column], peak, factor) - log_total
            log = least if log < least else log
            out[column] = (
                real(fill) if out[column] == dropped else real(-minus_stand_in) if log == real(fill) else log
            )
    else:
        for column in range(len(x)):
            out[column] = _weight(out[column], peak, factor)
        for column in range(len(x)):  # apart, since a float64 sum would halve the width of exp's vectors
            total += out[column]
        inverse = real(1 / total)
        for column in range(len(x)):
            out[column] = out[column] * inverse if out[column] != 0 else real(0)
    out[len(x) :] = fill


@inlined
def _shifted(score: float, peak: float, factor: float) -> float:
    return (score - peak) * factor


@inlined
def _weight(score: Any, peak: Any, factor: Any) -> Any:
    return type(score)(0) if score == -math.inf else exp(_shifted(score, peak, factor))


@TaskKernel
def _backward_rows(
    row: int,
    grad: Array,
    result: Array,
    x: Array | None,
    limits: Array,
    scales: Array,
    is_log: bool,
    fill: float,
    by_x: Array,
    by_scales: Array,
) -> None:
    kept_part = result[row, : limits[row]]
    if is_log:
        by_scale = _log_backward_row(grad[row], kept_part, x, row, scales[row], fill, by_x[row])
    else:
        by_scale = _plain_backward_row(grad[row], kept_part, x, row, scales[row], fill, by_x[row])
    if x is not None:
        by_scales[row] = by_scale


def _backward_row(is_log: bool) -> Any:
    @summing
    def row_of(grad: Array, result: Array, x: Any, row: int, scale: float, fill: float, by_x: Array) -> float:
        real = by_x.dtype.type
        zero, dropped = real(0), _ordered(real(fill))
        half, highest = real(-0.5 if scale < 0 else 0.5), _ordered(real(-math.inf))
        total = mass = by_scale = 0.0
        for column in range(len(result)):
            kept = _ordered(result[column]) != dropped
            p = exp(result[column]) if is_log else result[column]
            term = grad[column] if is_log else grad[column] * p
            total += term if kept else zero
            if x is not None:
                score = half * x[row, column]
                mass += p if kept else zero
                highest = max(highest, _ordered(score if kept else real(-math.inf)))
        peak = _from_ordered(highest, zero)
        for column in range(len(result)):
            kept = _ordered(result[column]) != dropped
            p = exp(result[column]) if is_log else result[column]
            by_score = grad[column] - p * real(total) if is_log else p * (grad[column] - real(total))
            by_x[column] = by_score * real(scale) if kept else zero
            if x is not None:
                # Rounded probabilities miss a sum of 1. Mended, a row sums to 0, so x may be shifted.
                balanced = (grad[column] if is_log else grad[column] * p) - p * real(total / mass)
                term = _shifted(half * x[row, column], peak, balanced)
                by_scale += term if kept else zero
        by_x[len(result) :] = 0
        return by_scale / half

    return row_of


_log_backward_row, _plain_backward_row = _backward_row(True), _backward_row(False)


@inlined
def _ordered(value: Any) -> Any:
    """An integer that sorts as the float does, with NaN highest. A maximum of floats would not vectorise."""
    if isinstance(value, np.float32):
        narrow = np.float32(value).view(np.int32)
        return np.int32(narrow ^ (narrow >> 31 & 0x7FFF_FFFF))
    wide = np.float64(value).view(np.int64)
    return wide ^ (wide >> 63 & 0x7FFF_FFFF_FFFF_FFFF)


@inlined
def _from_ordered(key: Any, like: Any) -> Any:
    if isinstance(like, np.float32):
        return np.int32(key ^ (key >> 31 & 0x7FFF_FFFF)).view(np.float32)
    return np.int64(key ^ (key >> 63 & 0x7FFF_FFFF_FFFF_FFFF)).view(np.float64)
