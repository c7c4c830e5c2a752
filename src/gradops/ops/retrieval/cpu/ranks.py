"""Sums of sigmoids over pairs. Each relevant entry meets those after it, and both get their term."""

import numpy as np
from torch import Tensor

from gradops.kit.cpu import Array, TaskKernel, as_rows, for_each_row, summing
from gradops.ops.retrieval.cpu.sigmoid import tail_and_bulk

# The sums in the scores' type are kept short, and then added to float64 ones.
_ENTRIES_A_SUM = 64
_PARTNERS_A_SUM = 2048


def sigmoid_ranks(
    scores: Tensor,
    relevant_count: Tensor,
    kept_count: Tensor,
    temperature: Tensor,
    first: Tensor | None,
    second: Tensor | None,
    out: Tensor,
) -> None:
    directions = [None if each is None else as_rows(each) for each in (first, second)]
    for_rows = as_rows(relevant_count), as_rows(kept_count), for_each_row(temperature, scores)
    result, pairs = as_rows(out), out.numel() * out.shape[-1]
    _rank(as_rows(scores), *for_rows, *directions, result, tasks=len(result), work=pairs)


@TaskKernel
def _rank(
    row: int,
    scores: Array,
    relevant_counts: Array,
    kept_counts: Array,
    temperatures: Array,
    first: Array | None,
    second: Array | None,
    out: Array,
) -> None:
    relevant_count, kept_count = relevant_counts[row, 0], kept_counts[row, 0]
    scale, totals, recent = out.dtype.type(1 / temperatures[row]), np.zeros(out.shape[1]), out[row]
    for column in range(len(recent)):
        recent[column] = 0
    for own in range(relevant_count):
        for start in range(own + 1, kept_count, _PARTNERS_A_SUM):
            stop = min(start + _PARTNERS_A_SUM, kept_count)
            totals[own] += _meet(scores, first, second, row, own, start, scale, recent[start:stop])
        if (own + 1) % _ENTRIES_A_SUM == 0:
            for column in range(len(recent)):
                totals[column] += recent[column]
                recent[column] = 0
    for column in range(len(recent)):
        total = totals[column] + recent[column]
        recent[column] = total + 1 if first is None else total * scale * (1 if second is None else scale)


@summing
def _meet(
    scores: Array,
    first: Array | None,
    second: Array | None,
    row: int,
    own: int,
    start: int,
    scale: float,
    partners: Array,
) -> float:
    """Adds their terms to the sums of the partners from `start` on, and returns the sum of its own."""
    total, score = partners.dtype.type(0), scores[row, own]
    for step in range(len(partners)):
        other = np.uint64(start + step)  # a signed index might count from the end, and would be gathered
        x = (scores[row, other] - score) * scale
        tail, bulk = tail_and_bulk(x)
        if first is None:
            total += bulk if x > 0 else tail
            partners[step] += tail if x > 0 else bulk
        else:
            term = tail * bulk * (first[row, other] - first[row, own])
            if second is not None:
                term *= (tail - bulk if x > 0 else bulk - tail) * (second[row, other] - second[row, own])
            total += term
            partners[step] -= term
    return total
