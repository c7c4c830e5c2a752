"""The sum of gains over discounted ranks, and its gradients."""

import math

from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows


def discounted_gain(
    gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool, out: Tensor
) -> None:
    inputs = as_rows(gains), as_rows(ranks), None if factors is None else as_rows(factors)
    _total(*inputs, logarithmic, as_rows(out[..., None]), tasks=out.numel(), work=gains.numel())


def discounted_gain_backward(
    grad: Tensor, gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool, *outs: Tensor
) -> None:
    inputs = (
        as_rows(grad[..., None]),
        as_rows(gains),
        as_rows(ranks),
        None if factors is None else as_rows(factors),
    )
    _total_backward(*inputs, logarithmic, *map(as_rows, outs), tasks=grad.numel(), work=gains.numel())


@TaskKernel
def _total(
    row: int, gains: Array, ranks: Array, factors: Array | None, logarithmic: bool, out: Array
) -> None:
    total = 0.0
    for column in range(gains.shape[1]):
        rank = ranks[row, column]
        term = gains[row, column] / (math.log(1.0 + rank) if logarithmic else rank)
        total += term if factors is None else term * factors[row, column]
    out[row, 0] = total


@TaskKernel
def _total_backward(
    row: int,
    grad: Array,
    gains: Array,
    ranks: Array,
    factors: Array | None,
    logarithmic: bool,
    by_ranks: Array,
    by_factors: Array,
) -> None:
    for column in range(gains.shape[1]):
        rank = ranks[row, column]
        divisor = math.log(1.0 + rank) if logarithmic else rank
        by_factor = grad[row, 0] * gains[row, column] / divisor
        by_rank = -by_factor / (divisor * (1.0 + rank) if logarithmic else divisor)
        if factors is not None:
            by_factors[row, column] = by_factor
            by_rank *= factors[row, column]
        by_ranks[row, column] = by_rank
