"""The sum of gains over discounted ranks, and its gradients."""

import triton
import triton.language as tl
from torch import Tensor

from gradops.ops.retrieval.gpu.lists import dense, flat_rows, list_launch, own_lists


def discounted_gain(
    gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool, out: Tensor
) -> None:
    launch = list_launch(sum_discounted, out.numel(), gains.shape[-1], LOGARITHMIC=logarithmic)
    launch(out, *dense(gains, ranks, factors))


def discounted_gain_backward(
    grad: Tensor, gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool, *outs: Tensor
) -> None:
    (grad, stride), sizes = flat_rows(grad[..., None], gains), (grad.numel(), gains.shape[-1])
    launch = list_launch(sum_discounted_backward, *sizes, grad_stride=stride, LOGARITHMIC=logarithmic)
    launch(outs[0], None if factors is None else outs[1], grad, *dense(gains, ranks, factors))


@triton.jit
def sum_discounted(
    out: tl.tensor,
    gains: tl.tensor,
    ranks: tl.tensor,
    factors: tl.tensor | None,
    row_count: tl.int64,
    length: tl.int32,
    LOGARITHMIC: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    terms = tl.zeros(cells.shape, out.dtype.element_ty)
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        rank = tl.load(ranks + cells + done, inside, 1)
        term = tl.load(gains + cells + done, inside, 0) / (tl.log(1 + rank) if LOGARITHMIC else rank)
        terms += term if factors is None else term * tl.load(factors + cells + done, inside, 0)
    tl.store(out + rows, tl.sum(terms, 1, keep_dims=True), exists)


@triton.jit
def sum_discounted_backward(
    by_ranks: tl.tensor,
    by_factors: tl.tensor | None,
    grad: tl.tensor,
    gains: tl.tensor,
    ranks: tl.tensor,
    factors: tl.tensor | None,
    row_count: tl.int64,
    length: tl.int32,
    grad_stride: tl.int32,
    LOGARITHMIC: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, exists, columns, cells = own_lists(row_count, length, ROWS, COLUMNS)
    by_total = tl.load(grad + rows * grad_stride, exists)
    for done in range(0, length, COLUMNS):
        inside = exists & (done + columns < length)
        rank = tl.load(ranks + cells + done, inside, 1)
        divisor = tl.log(1 + rank) if LOGARITHMIC else rank
        by_factor = by_total * tl.load(gains + cells + done, inside) / divisor
        by_rank = -by_factor / (divisor * (1 + rank) if LOGARITHMIC else divisor)
        if factors is not None:
            tl.store(by_factors + cells + done, by_factor, inside)
            by_rank *= tl.load(factors + cells + done, inside)
        tl.store(by_ranks + cells + done, by_rank, inside)
