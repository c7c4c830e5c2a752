"""The sigmoid weights that sum to k, by the search that the reference describes."""

import math

import numpy as np
from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows, for_each_row, summing
from gradops.ops.retrieval.cpu.sigmoid import tail_and_bulk
from gradops.ops.retrieval.reference import FIRST_STEP, HALVINGS, LEAST_SLOPE, NEWTON_STEPS, SATURATED


def top_weights(scores: Tensor, temperature: Tensor, k: int, weights: Tensor, rest: Tensor) -> None:
    values = as_rows(scores)
    inputs = values, np.sort(values), for_each_row(temperature, scores), k
    _weigh(*inputs, as_rows(weights), as_rows(rest), tasks=len(values), work=scores.numel())


def top_weights_backward(
    grad: Tensor, weights: Tensor, rest: Tensor, temperature: Tensor, out: Tensor
) -> None:
    inputs, result = map(as_rows, (grad, weights, rest)), as_rows(out)
    _weigh_backward(*inputs, for_each_row(temperature, out), result, tasks=len(result), work=out.numel())


@TaskKernel
def _weigh(
    row: int, scores: Array, ascending: Array, temperatures: Array, k: int, weights: Array, rest: Array
) -> None:
    length, logits, real = scores.shape[1], rest[row], rest.dtype.type
    if k >= length or ascending[row, -k - 1] == -math.inf:
        for column in range(length):
            weights[row, column] = scores[row, column] != -math.inf
            rest[row, column] = 1 - weights[row, column]
        return
    last_in, scale = np.float64(ascending[row, -k]), 1 / temperatures[row]
    half_gap = min((last_in - ascending[row, -k - 1]) * scale / 2, SATURATED)
    for column in range(length):
        logits[column] = (scores[row, column] - last_in) * scale + half_gap
    threshold = 0.0
    for step in range(HALVINGS + NEWTON_STEPS):
        above, tails, slope = _measure(logits, real(threshold))
        excess = (above - k) + tails
        if step < HALVINGS:
            threshold += np.sign(excess) * FIRST_STEP / (1 << step)
        else:
            threshold += excess / max(slope, LEAST_SLOPE)
    for column in range(length):
        x = logits[column] - real(threshold)
        tail, bulk = tail_and_bulk(x)
        weights[row, column], rest[row, column] = (bulk, tail) if x > 0 else (tail, bulk)


@summing
def _measure(logits: Array, threshold: float) -> tuple[int, float, float]:
    """How many lie above the threshold, what the weights' sum adds to that, and its slope."""
    above, tails, slope = 0, 0.0, 0.0
    for column in range(len(logits)):
        x = logits[column] - threshold
        tail, bulk = tail_and_bulk(x)
        above += x > 0
        tails += -tail if x > 0 else tail
        slope += tail * bulk
    return above, tails, slope


@TaskKernel
def _weigh_backward(
    row: int, grad: Array, weights: Array, rest: Array, temperatures: Array, out: Array
) -> None:
    moved = total_slope = 0.0
    for column in range(out.shape[1]):
        slope = np.float64(weights[row, column]) * rest[row, column]
        moved += slope * grad[row, column]
        total_slope += slope
    mean, scale = moved / max(total_slope, LEAST_SLOPE), 1 / temperatures[row]
    for column in range(out.shape[1]):
        out[row, column] = (grad[row, column] - mean) * weights[row, column] * rest[row, column] * scale
