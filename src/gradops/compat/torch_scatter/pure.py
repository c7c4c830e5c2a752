"""The functions without their writes to `out`, which a trace or a DTensor would not follow."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import as_flag, at_least_float32
from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.sharding import shardable
from gradops._core.layout import resized
from gradops.compat.torch_scatter.rows import INDEX_RULE, Rows, as_index, by_index, by_offsets, checked
from gradops.ops.gather.segments.calls import Call
from gradops.ops.gather.segments.groupings import check_range
from gradops.ops.gather.segments.operator import at_entries, reduced
from gradops.ops.gather.segments.reductions import reduce_rows, softmax_rows
from gradops.ops.gather.terms import Gate

_whole = shardable(src="", index="", held="", out="")


@_whole
def scatter(
    src: Tensor, index: Tensor, dim: int, held: Tensor | None, dim_size: int | Tensor | None, reduce: str
) -> Tensor:
    if reduce == "mul":
        return _product(*checked(src, index, dim, held, dim_size), held)
    rows = by_index(src, index, dim, held, dim_size)
    return rows.like_src(_reduced(rows, held, reduce, "floor"))


@_whole
def segment_coo(
    src: Tensor, index: Tensor, held: Tensor | None, dim_size: int | Tensor | None, reduce: str
) -> Tensor:
    rows = by_index(src, index, max(as_index("index", index).ndim - 1, 0), held, dim_size)
    return rows.like_src(_reduced(rows, held, reduce, "trunc"))


@shardable(src="", indptr="", held="", out="")
def segment_csr(src: Tensor, indptr: Tensor, held: Tensor | None, reduce: str) -> Tensor:
    rows = by_offsets(src, indptr, held)
    return rows.like_src(_reduced(rows, None, reduce, "trunc").narrow(rows.axis, 1, rows.segments.size - 2))


@_whole
def scatter_extreme(
    src: Tensor, index: Tensor, dim: int, held: Tensor | None, dim_size: int | Tensor | None, reduce: str
) -> tuple[Tensor, Tensor]:
    rows = by_index(src, index, dim, held, dim_size)
    values, positions = _extremes(rows, held, reduce)
    return rows.like_src(values), rows.like_src(positions)


@_whole
def scatter_std(
    src: Tensor, index: Tensor, dim: int, held: Tensor | None, dim_size: int | Tensor | None, unbiased: bool
) -> tuple[Tensor, Tensor]:
    """The deviations, and their sums of squares."""
    rows = by_index(src, index, dim, held, dim_size)
    dtype = src.dtype if src.is_floating_point() else torch.get_default_dtype()
    x, segments, trailing = rows.x.to(at_least_float32(dtype)), rows.segments, rows.trailing
    gaps = x - at_entries(reduce_rows(x, segments, "mean", trailing), segments, trailing)
    squares = reduce_rows(gaps.square(), segments, "sum", trailing)
    squares = squares if held is None else squares + rows.like_x(held)
    counts = (segments.lengths_beside(x, trailing) - int(as_flag("unbiased", unbiased))).clamp(min=1)
    is_zero = squares == 0  # where the square root's slope is infinite
    deviation = (torch.where(is_zero, 1, squares) / (counts.to(x.dtype) + 1e-6)).sqrt()
    return rows.like_src(torch.where(is_zero, 0, deviation).to(dtype)), rows.like_src(squares.to(dtype))


@shardable(src="", index="", out="")
def scatter_softmax(
    src: Tensor, index: Tensor, dim: int, dim_size: int | Tensor | None, is_log: bool
) -> Tensor:
    rows = by_index(src, index, dim, None, dim_size)
    result = rows.like_src(softmax_rows(rows.x, rows.segments, rows.trailing, is_log))
    return result.clone() if result.requires_grad else result  # torch_scatter's may be changed in place


def _reduced(rows: Rows, held: Tensor | None, reduce: str, rounding: str) -> Tensor:
    if reduce in ("min", "max"):
        return _extremes(rows, held, reduce)[0]
    x, segments, trailing, _ = rows
    held = None if held is None else rows.like_x(held)
    if reduce == "logsumexp":
        logs = reduce_rows(x, segments, reduce, trailing)
        if held is not None:
            # Where both are -inf, the gradient of logaddexp would be NaN.
            is_void = (logs == -math.inf) & (held == -math.inf)
            logs = torch.where(is_void, logs, torch.logaddexp(logs.masked_fill(is_void, 0), held))
        return logs.masked_fill(logs == -math.inf, 0)
    counts = segments.lengths_beside(x, trailing).clamp(min=1) if reduce == "mean" else None
    if counts is not None and x.is_floating_point():
        means = reduce_rows(x, segments, reduce, trailing)
        return means if held is None else (means + held.to(at_least_float32(x.dtype)) / counts).to(x.dtype)
    sums = reduce_rows(x, segments, "sum", trailing)
    sums = sums if held is None else sums + held
    return (sums if counts is None else sums.div(counts, rounding_mode=rounding)).to(x.dtype)


def _extremes(rows: Rows, held: Tensor | None, reduce: Any) -> tuple[Tensor, Tensor]:
    """An entry counts only if it beats `held`, or else the worst finite number. So a NaN never does."""
    x, segments, trailing, _ = rows
    entries, is_max = x.shape[rows.axis], reduce == "max"
    if x.is_floating_point():
        worst = torch.finfo(x.dtype).min if is_max else torch.finfo(x.dtype).max
        levels = x.detach().nan_to_num(-math.inf if is_max else math.inf, math.inf, -math.inf)
    else:
        limits = torch.iinfo(torch.uint8 if x.dtype == torch.bool else x.dtype)
        worst, levels = limits.min if is_max else min(limits.max, 2**63 - 1), x.long()
    peaks = reduced(Call(segments, None, trailing, levels.dtype, reduce=reduce, by_source=levels))
    places = torch.arange(entries, dtype=torch.int32, device=x.device).expand_as(segments.ids)
    ties = Gate("tie", levels, None, peaks)
    first = reduced(Call(segments, None, trailing, torch.int32, reduce="min", by_entry=places, gate=ties))
    first = first.long()

    bar = worst if held is None else rows.like_x(held)
    wins = (peaks > bar if is_max else peaks < bar) & (segments.lengths_beside(x, trailing) > 0)
    picked = x.gather(rows.axis, first) if entries else x.sum(rows.axis, keepdim=True).to(x.dtype)
    values = torch.where(wins, picked, x.new_zeros(()) if held is None else bar)
    return values, torch.where(wins, first, entries)


def _product(src: Tensor, index: Tensor, axis: int, size: int, held: Tensor | None) -> Tensor:
    if is_inspectable(index):
        check_range(index, size, INDEX_RULE)
    start = src.new_ones(resized(src.shape, axis, size)) if held is None else held
    return start.scatter_reduce(axis, index.long().expand_as(src), src, "prod")
