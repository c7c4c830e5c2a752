"""Works on each element with its segment's peak and total. `passes.py` lists the forms."""

import math
from typing import Any

import torch
from torch import Tensor

from gradops._core.arrays import Array, filling, numba_type
from gradops._core.cpu import TaskKernel, inlined
from gradops._core.layout import cdiv
from gradops.ops.gather.cpu.memory import LOOK_AHEAD
from gradops.ops.gather.segments.cpu.terms import (
    EXP,
    GATES,
    TIE,
    as_table,
    by_entry,
    constant,
    entry_at,
    passed,
    prefetch_row,
)
from gradops.ops.vector_math import exp

ELEMENTS_A_TASK = 1 << 14

# A form is numbered as a gate is, and the softmaxes follow the gates.
_SOFTMAX, _LOG_SOFTMAX = len(GATES), len(GATES) + 1
_FORMS = {"tie": TIE, "exp": EXP, "softmax": _SOFTMAX, "log_softmax": _LOG_SOFTMAX}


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
    if form == "log_softmax":
        totals = totals.log()
    tables = [as_table(each, trailing) for each in (x, peaks, totals.to(numba_type(x.dtype)), result)]
    groups, entries, width = tables[0].shape
    step, least = max(ELEMENTS_A_TASK // width, 1), tables[0].dtype.type(torch.finfo(out.dtype).min)
    kind = constant(_FORMS[form.removesuffix("_backward")])
    operands = by_entry(ids, ids), by_entry(order, ids), *tables, kind, least, step
    with filling(out) as buffer:
        _spread(*operands, as_table(buffer, trailing), tasks=groups * cdiv(entries, step), work=out.numel())


@TaskKernel
def _spread(
    task: int,
    ids: Array,
    order: Array | None,
    x: Array,
    peaks: Array | None,
    totals: Array,
    result: Array | None,
    kind: tuple[int, ...],
    least: float,
    step: int,
    out: Array,
) -> None:
    (groups, entries, width), form = out.shape, len(kind)
    group, part = divmod(task, (entries + step - 1) // step)
    item = group // (groups // len(ids))
    for place in range(part * step, min((part + 1) * step, entries)):
        segment, entry = ids[item, place], entry_at(order, item, place)
        ahead = min(place + LOOK_AHEAD, entries - 1)
        prefetch_row(x, group, entry_at(order, item, ahead))
        prefetch_row(peaks, group, ids[item, ahead])
        prefetch_row(totals, group, ids[item, ahead])
        for column in range(width):
            value, total = x[group, entry, column], totals[group, segment, column]
            if peaks is not None:
                out[group, entry, column] = _forward(value, peaks[group, segment, column], total, form, least)
            if result is not None:
                out[group, entry, column] = _backward(value, result[group, entry, column], total, form)


@inlined
def _forward(x: Any, peak: Any, total: Any, form: int, least: Any) -> Any:
    """The total of a log-softmax is its logarithm."""
    zero = type(x)(0)
    if form < _SOFTMAX:
        return passed(total, x, peak, form, zero)
    total += peak - peak  # which makes it NaN for +inf
    if form == _SOFTMAX:
        return zero if x == -math.inf else exp(x - peak) / total
    log = x - peak - total
    return x if x == -math.inf else least if log < least else log


@inlined
def _backward(grad: Any, result: Any, total: Any, form: int) -> Any:
    zero = type(grad)(0)
    if form == _SOFTMAX:
        return zero if result == 0 else result * (grad - total)
    return zero if result == -math.inf else grad - exp(result) * total
