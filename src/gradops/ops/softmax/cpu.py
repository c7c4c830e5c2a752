"""Masked softmax in Numba. Nothing past a row's length is read."""

import math

import numpy as np
import torch
from numba import prange
from torch import Tensor

from gradops.kit.cpu import Array, Kernel, as_rows, filling_rows, for_each_row, helper, shared_rows


def softmax(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    causal: bool,
    dim: int,
    out: Tensor,
) -> None:
    length = x.shape[dim]
    limits = for_each_row(length if lengths is None else lengths, x, dim, torch.int64)
    if causal:
        queries = x.shape[-2]
        limits = np.minimum(limits, np.arange(len(limits)) % queries + 1 + length - queries)
    row_scales = for_each_row(scale if scales is None else scales, x, dim)
    with filling_rows(out, dim) as result:
        _softmax_rows(
            as_rows(x, dim),
            *shared_rows(mask, x, dim),
            limits.clip(0, length),
            row_scales,
            result,
            work=x.numel(),
        )


def softmax_backward(grad: Tensor, probabilities: Tensor, scale: float, dim: int, out: Tensor) -> None:
    with filling_rows(out, dim) as result:
        _backward_rows(as_rows(grad, dim), as_rows(probabilities, dim), scale, result, work=out.numel())


@Kernel
def _softmax_rows(
    x: Array, mask: Array | None, mask_row: Array, limits: Array, scales: Array, out: Array
) -> None:
    for row in prange(x.shape[0]):
        _softmax_row(x[row, : limits[row]], mask, mask_row[row], scales[row], out[row])


@helper
def _is_kept(x: Array, mask: Array | None, mask_row: int, column: int) -> bool:
    if mask is not None and not mask[mask_row, min(column, mask.shape[1] - 1)]:
        return False
    return x[column] != -math.inf


@helper
def _softmax_row(x: Array, mask: Array | None, mask_row: int, scale: float, out: Array) -> None:
    sign = -1.0 if scale < 0 else 1.0
    peak = -math.inf
    for column in range(len(x)):
        if _is_kept(x, mask, mask_row, column):
            peak = max(peak, sign * x[column])
    total = 0.0
    for column in range(len(x)):
        if _is_kept(x, mask, mask_row, column):
            out[column] = scale * (x[column] - sign * peak)
            out[column] = math.exp(out[column])  # in the output's precision, which is quicker
            total += out[column] if x[column] != math.inf else math.nan
    inverse = 1 / total
    for column in range(len(x)):
        out[column] = out[column] * inverse if _is_kept(x, mask, mask_row, column) else 0
    for column in range(len(x), len(out)):
        out[column] = 0


@Kernel
def _backward_rows(grad: Array, probabilities: Array, scale: float, out: Array) -> None:
    for row in prange(grad.shape[0]):
        _backward_row(grad[row], probabilities[row], scale, out[row])


@helper
def _backward_row(grad: Array, probabilities: Array, scale: float, out: Array) -> None:
    mean = 0.0
    for column, p in enumerate(probabilities):
        if p != 0:
            mean += p * grad[column]
    for column, p in enumerate(probabilities):
        out[column] = scale * p * (grad[column] - mean) if p != 0 else 0
