"""Entmax in Numba, by the search that `reference.py` describes. A row of the output holds the exponents."""

import math
from typing import Any

import numpy as np
from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, filling_rows, for_each_row, inlined, summing
from gradops.ops.softmax.cpu.scores import as_scores, exponent_of, fill_scores, sign_and_factor
from gradops.ops.softmax.entmax.reference import LEAST_BETA, SNAPPED_EACH, SNAPPED_IN_ALL, SOLVED_WITHIN
from gradops.ops.threshold_cpu import narrowed
from gradops.ops.vector_math import exp, log1p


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
    scores = as_scores(x, mask, lengths, scales, scale, dim, causal)
    betas = np.maximum(for_each_row(alpha if alphas is None else alphas, x, dim) - 1, LEAST_BETA)
    with filling_rows(out, dim) as result:
        _entmax_rows(*scores, betas, result, tasks=len(result), work=4 * x.numel())


@TaskKernel
def _entmax_rows(
    row: int,
    x: Array,
    mask: Array | None,
    mask_rows: Array,
    begins: Array,
    ends: Array,
    scales: Array,
    betas: Array,
    out: Array,
) -> None:
    real, exponents = out.dtype.type, out[row, : ends[row]]
    sign, factor = sign_and_factor(scales[row], x)
    peak = fill_scores(x[row], mask, mask_rows[row], 0, sign, exponents)
    for column in range(len(exponents)):
        exponents[column] = exponent_of(exponents[column], peak, factor)
    out[row, ends[row] :] = 0

    beta, epsilon = real(betas[row]), np.finfo(out.dtype).eps
    guess, lower, upper, attempt, is_open = real(1), real(0), real(1), 0, True
    total = slope = excess = 0.0
    while is_open:
        total, slope = _totals(exponents, beta / guess, beta)
        excess = 1 - total**-beta / guess
        step = math.copysign(max(abs(total / slope * excess), epsilon), excess)
        solution = real(guess * (1 - step)) if abs(excess) > SOLVED_WITHIN * epsilon else guess
        guess, lower, upper, is_open = narrowed(guess, lower, upper, solution, attempt)
        attempt += 1
    step = total / slope * excess / beta
    inverse, edge = 1 / (total + step * (total - slope)), min(SNAPPED_IN_ALL / slope, SNAPPED_EACH) * epsilon
    _to_probabilities(exponents, beta / guess, beta, real(step), real(edge), real(inverse))


@inlined
def _weight_and_slope(exponent: Any, rate: Any, beta: Any) -> tuple[Any, Any]:
    zero, one = type(rate)(0), type(rate)(1)
    base = type(rate)(1.0 + np.float64(exponent) * rate)  # rounded once, so that every sweep gets the same
    if beta == 1:
        slope = one
    elif beta == 0.5:
        slope = base
    else:
        slope = exp(log1p(max(exponent * rate, np.finfo(rate).eps - one)) * (one / beta - one))
    return (zero, zero) if base <= 0 else (slope * base, slope)


@summing
def _totals(exponents: Array, rate: Any, beta: Any) -> tuple[float, float]:
    total = slopes = 0.0
    for column in range(len(exponents)):
        weight, slope = _weight_and_slope(exponents[column], rate, beta)
        total, slopes = total + weight, slopes + slope
    return total, slopes


@inlined
def _to_probabilities(exponents: Array, rate: Any, beta: Any, step: Any, edge: Any, inverse: Any) -> None:
    """The last step is too small for the threshold's type, so each weight takes it along its own slope."""
    zero = exponents.dtype.type(0)
    for column in range(len(exponents)):
        weight, slope = _weight_and_slope(exponents[column], rate, beta)
        moved = weight + step * (weight - slope)
        exponents[column] = (
            zero if exponents[column] == -math.inf else (zero if moved <= edge * slope else moved) * inverse
        )
