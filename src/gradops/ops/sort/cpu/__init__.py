"""Sorting, ranking and the isotonic fit in Numba: rows are ordered (`order`), then fitted (`fit`)."""

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows, filling_rows, for_each_row, shared_rows
from gradops.ops.sort.cpu.fit import RANK, RANK_IN_GAPS, SORT, TOP_K, fit_rows, project_rows, spread_rows
from gradops.ops.sort.cpu.gaps import offset_rows, slope_rows, through_gaps
from gradops.ops.sort.cpu.order import descending_order
from gradops.ops.sort.gaps import FIELDS
from gradops.ops.sort.reference import kept_count


def rank(
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    mode, sign = RANK if k is None else TOP_K, -1 if descending else 1
    _project(mode, x, mask, k, strengths, strength, kl, sign, out, blocks)


def rank_in_gaps(
    x: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
    gaps: Tensor | None,
) -> None:
    _project(RANK_IN_GAPS, x, mask, None, strengths, strength, kl, -1 if descending else 1, out, blocks, gaps)


def sort(
    x: Tensor,
    mask: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
    out: Tensor,
    blocks: Tensor | None,
) -> None:
    _project(SORT, x, mask, None, strengths, strength, kl, 1 if descending else -1, out, blocks)


def isotonic(y: Tensor, weight: Tensor | None, increasing: bool, out: Tensor, blocks: Tensor | None) -> None:
    weights = shared_rows(weight, y, dtype=torch.float64)
    with filling_rows(out) as result:
        outs = result, _planes(blocks, result, 2)
        fit_rows(as_rows(y), *weights, -1 if increasing else 1, *outs, tasks=len(result), work=y.numel())


def spread(
    values: Tensor, weight: Tensor | None, blocks: Tensor, scale: float, centre: bool, out: Tensor
) -> None:
    weights = shared_rows(weight, values, dtype=values.dtype)
    with filling_rows(out) as result:
        inputs = as_rows(values), *weights, _planes(blocks, result, blocks.shape[-2])
        spread_rows(*inputs, scale, centre, result, tasks=len(result), work=values.numel())


def spread_in_gaps(
    grad: Tensor,
    weight: Tensor | None,
    x: Tensor,
    mask: Tensor | None,
    blocks: Tensor,
    gaps: Tensor,
    strength: float,
    descending: bool,
    by_x: Tensor,
    by_logarithm: Tensor,
) -> None:
    spread(grad, weight, blocks, 1.0, True, by_x)
    rows, sign = as_rows(x), -1 if descending else 1
    with filling_rows(by_x) as pooled, filling_rows(by_logarithm) as by_row:
        inputs = rows, _planes(blocks, rows, 3), as_rows(gaps), strength, weight is not None, sign
        through_gaps(*inputs, pooled, by_row, tasks=len(rows), work=x.numel())
    if mask is not None:
        by_x.masked_fill_(~mask, 0)


def block_offsets(x: Tensor, blocks: Tensor, out: Tensor) -> None:
    with filling_rows(out) as result:
        offset_rows(as_rows(x), _planes(blocks, result, 3), result, tasks=len(result), work=x.numel())


def gap_slopes(x: Tensor, blocks: Tensor, gaps: Tensor, out: Tensor) -> None:
    with filling_rows(out) as result:
        slope_rows(_planes(blocks, result, 3), as_rows(gaps), result, tasks=len(result), work=x.numel())


def _planes(blocks: Tensor | None, rows: Array, planes: int) -> Array:
    """The kernels work in the blocks, so they get some even if the caller wants none."""
    shape = len(rows), planes, rows.shape[1]
    return np.empty(shape, np.int32) if blocks is None else blocks.contiguous().numpy().reshape(shape)


def _project(
    mode: int,
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    sign: int,
    out: Tensor,
    blocks: Tensor | None,
    gaps: Tensor | None = None,
) -> None:
    rows = as_rows(x)
    counts = for_each_row(kept_count(x, mask), x, dtype=torch.int64)
    sizes = for_each_row(0 if k is None else k, x)
    scales = for_each_row(strength if strengths is None else strengths, x)
    order = descending_order(x, rows, mask, sign)
    with filling_rows(out) as result:
        measured = np.zeros((len(rows), FIELDS)) if gaps is None else gaps.numpy().reshape(-1, FIELDS)
        inputs = mode, kl, rows, order, sign, counts, sizes, scales
        outs = result, _planes(blocks, result, 3), measured
        project_rows(*inputs, *outs, tasks=len(result), work=8 * x.numel())
