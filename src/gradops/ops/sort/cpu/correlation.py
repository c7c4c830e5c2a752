"""The correlation of soft ranks with a target's hard ranks, in Numba."""

import math

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows, for_each_row
from gradops._core.cpu import TaskKernel
from gradops.ops.sort.cpu.order import descending_order
from gradops.ops.sort.reference import kept_count


def correlate(
    ranks: Tensor,
    target: Tensor,
    mask: Tensor | None,
    slopes: Tensor,
    correlation: Tensor,
    is_ordered: Tensor,
) -> None:
    target = target.expand_as(ranks)
    rows, counts = as_rows(target), for_each_row(kept_count(ranks, mask), ranks, dtype=torch.int64)
    inputs = as_rows(ranks), rows, descending_order(target, rows, mask, 1), counts
    with filling_rows(slopes) as result:
        by_row = correlation.numpy().reshape(-1), is_ordered.numpy().reshape(-1)
        _correlate_rows(*inputs, result, *by_row, tasks=len(rows), work=4 * rows.size)


@TaskKernel
def _correlate_rows(
    row: int,
    ranks: Array,
    target: Array,
    order: Array,
    counts: Array,
    slopes: Array,
    correlation: Array,
    is_ordered: Array,
) -> None:
    ranks, target, slopes, count = ranks[row], target[row], slopes[row], counts[row]
    places, hard = order[row, :count] & 0xFFFFFFFF, np.empty(count)
    middle, total, soft_square, product, hard_square, start = (count + 1) / 2, 0.0, 0.0, 0.0, 0.0, 0
    while start < count:
        tied, end = target[places[start]], start + 1
        while end < count and target[places[end]] == tied:
            end += 1
        centred = (count - start - end) / 2 if tied == tied else math.nan
        for position in range(start, end):
            soft, hard[position] = ranks[places[position]] - middle, centred
            total, soft_square, product = total + soft, soft_square + soft * soft, product + soft * centred
        hard_square += (end - start) * centred * centred
        start = end
    mean = total / max(count, 1)
    soft_square = (soft_square - total * mean) or max(count, 1)
    scale = 1 / math.sqrt(soft_square * (hard_square or 1.0))
    correlation[row], is_ordered[row], along = product * scale, hard_square != 0, product / soft_square
    for position in range(len(slopes)):
        slopes[position] = 0
    for position in range(count):
        slopes[places[position]] = scale * (
            hard[position] - along * (ranks[places[position]] - middle - mean)
        )
