"""Sorting by keys in Numba, a row a task: its `windows` are found, and summed over (`mix`) by a `tree`."""

import math

import torch
from torch import Tensor

from gradops._core.arrays import Array, as_array, as_rows, for_each_row
from gradops.ops.sort.cpu.order import descending_order
from gradops.ops.sort.permutation.cpu.mix import mix_rows, pull_rows, sum_rows
from gradops.ops.sort.permutation.cpu.windows import arrange_rows
from gradops.ops.sort.reference import kept_count


def arrange_keys(
    keys: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    in_gaps: bool,
    descending: bool,
    *found: Tensor,
) -> None:
    rows, sign = as_rows(keys), -1 if descending else 1
    counts = for_each_row(kept_count(keys, mask), keys, dtype=torch.int64)
    scales = for_each_row(strength if strengths is None else strengths, keys)
    inputs = rows, descending_order(keys, rows, mask, -sign), counts
    outs = _by_row(keys.ndim - 1, *found)
    arrange_rows(*inputs, scales, in_gaps, sign, *outs, tasks=len(rows), work=8 * keys.numel())


def sort_by(
    values: Tensor,
    keys: Tensor,
    strengths: Tensor | None,
    ordered: Tensor,
    windows: Tensor,
    spans: Tensor,
    centres: Tensor,
    notes: Tensor,
    out: Tensor,
) -> None:
    arrays = _by_row(keys.ndim - 1, values, ordered, windows, centres, notes, out)
    mix_rows(*arrays, tasks=len(arrays[0]), work=4 * values.numel())


def sort_by_backward(
    grad: Tensor, values: Tensor, keys: Tensor, strengths: Tensor | None, *found_and_outs: Tensor
) -> None:
    arrays = _by_row(keys.ndim - 1, grad, values, *found_and_outs)
    pull_rows(*arrays, tasks=len(arrays[0]), work=8 * values.numel())


def range_sums(values: Tensor, ranges: Tensor, transposed: Tensor, out: Tensor) -> None:
    arrays = _by_row(values.ndim - 2, values, ranges, out)
    sum_rows(*arrays, tasks=len(arrays[0]), work=4 * values.numel())


def _by_row(batch_rank: int, *tensors: Tensor) -> list[Array]:
    """With one dimension for the batch. Outputs are contiguous and wide enough, so they are not copied."""
    row_count = math.prod(tensors[0].shape[:batch_rank])
    return [as_array(each.reshape(row_count, *each.shape[batch_rank:])) for each in tensors]
