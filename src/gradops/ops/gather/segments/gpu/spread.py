"""Works on each element with its segment's peak and total. `passes.py` lists the forms."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, index_type, widened
from gradops._core.layout import Ints, cdiv, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.gpu.runs.terms import MINUS_INFINITY, opening, through

TILE = 256


def spread(
    form: str,
    ids: Tensor,
    order: Tensor | None,
    x: Tensor,
    peaks: Tensor | None,
    totals: Tensor,
    result: Tensor | None,
    trailing: int,
    out: Tensor,
) -> None:
    _plan(form, ids.shape, totals.shape, trailing, out.dtype)(out, ids, order, x, peaks, totals, result)


@plan
def _plan(form: str, ids: Ints, totals: Ints, trailing: int, dtype: torch.dtype) -> Launch:
    axis = len(totals) - trailing - 1
    groups, width = math.prod(totals[:axis]), math.prod(totals[axis + 1 :])
    vector = math.gcd(width, 16 // max(dtype.itemsize, 4))  # of the totals, which have at least 4 bytes
    count = groups * ids[-1] * width // vector
    return Launch(
        _spread,
        cdiv(count, TILE),
        extent=unhinted((count, groups // math.prod(ids[:-1]), ids[-1], totals[axis], width // vector)),
        FORM=form,
        LEAST=torch.finfo(dtype).min if form == "log_softmax" else None,
        TILE=TILE,
        VECTOR=vector,
        NUMBER=index_type(count + TILE),
    )


@triton.jit
def _spread(
    out_ptr: tl.tensor,
    ids_ptr: tl.tensor,
    order_ptr: tl.tensor,
    x_ptr: tl.tensor,
    peaks_ptr: tl.tensor,
    totals_ptr: tl.tensor,
    result_ptr: tl.tensor,
    extent: tl.tuple,
    FORM: tl.constexpr,
    LEAST: tl.constexpr,
    TILE: tl.constexpr,
    VECTOR: tl.constexpr,
    NUMBER: tl.constexpr,
) -> None:
    count, middle, entries, size, width = extent
    number, cells = (
        tl.program_id(0).to(NUMBER) * TILE + tl.arange(0, TILE)[:, None],
        tl.arange(0, VECTOR)[None, :],
    )
    real, entry, group = number < count, number // width % entries, number // width // entries
    place = group // middle * entries + entry
    segment = tl.load(ids_ptr + place, real, 0)
    if order_ptr is not None:
        entry = tl.load(order_ptr + place, real, 0)
    own = ((group.to(tl.int64) * entries + entry) * width + number % width) * VECTOR + cells
    shared = ((group.to(tl.int64) * size + segment) * width + number % width) * VECTOR + cells
    has_segment = real & (segment < size)
    x, total = widened(tl.load(x_ptr + own, real)), widened(tl.load(totals_ptr + shared, has_segment))
    if result_ptr is None:
        peak = widened(tl.load(peaks_ptr + shared, has_segment))
        out = _forward(x, peak, total, FORM, LEAST)
    else:
        result = widened(tl.load(result_ptr + own, real))
        if FORM == "softmax_backward":
            out = through(x - total, result, 0)
        else:
            out = through(x - tl.exp(result) * total, result != MINUS_INFINITY, 0)
    tl.store(out_ptr + own, out, real)


@triton.jit
def _forward(
    x: tl.tensor, peak: tl.tensor, total: tl.tensor, FORM: tl.constexpr, LEAST: tl.constexpr
) -> tl.tensor:
    if FORM == "softmax" or FORM == "log_softmax":
        total += peak - peak  # which makes it NaN for +inf
        if FORM == "softmax":
            out = tl.where(x == MINUS_INFINITY, 0, tl.exp(x - peak) / total)
        else:
            least = tl.full((), LEAST, x.dtype)
            out = tl.where(
                x == MINUS_INFINITY, x, tl.maximum(x - peak - tl.log(total), least, tl.PropagateNan.ALL)
            )
    else:
        out = through(total, opening(x, None, peak, FORM), 0)
    return out
