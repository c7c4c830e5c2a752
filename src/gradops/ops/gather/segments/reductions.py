"""Each reduction and softmax from the primitives, in the type that the contract gives it."""

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops.ops.gather.segments.calls import Call
from gradops.ops.gather.segments.operator import reduced
from gradops.ops.gather.segments.softmax import segment_softmax
from gradops.ops.gather.terms import Gate, Grouping

_SIGN_BIT = -(2**63)


def reduce_rows(
    x: Tensor,
    segments: Grouping,
    reduce: str,
    trailing: int,
    sources: Grouping | None = None,
    weight: Tensor | None = None,
) -> Tensor:
    """x and any weight hold real numbers."""
    dtype = _result_type(x, weight, reduce)
    if x.dtype == torch.uint64 and dtype == x.dtype:  # flipping the top bit keeps the order in int64
        extremes = reduce_rows(x.long() ^ _SIGN_BIT, segments, reduce, trailing, sources)
        is_empty = segments.lengths_beside(x, trailing) == 0
        return torch.where(is_empty, 0, extremes ^ _SIGN_BIT).to(dtype)
    working = _working_type(x, weight, reduce, dtype)
    x, weight = x.to(working), None if weight is None else weight.to(working)
    head_dims = 0 if weight is None else weight.ndim - 1
    call = Call(segments, sources, trailing, working, by_source=x, by_entry=weight, head_dims=head_dims)
    return (_logsumexp(call) if reduce == "logsumexp" else reduced(call.changed(reduce=reduce))).to(dtype)


def _result_type(x: Tensor, weight: Tensor | None, reduce: str) -> torch.dtype:
    floats = [each.dtype for each in (x, weight) if each is not None and each.is_floating_point()]
    if floats:
        return torch.promote_types(floats[0], floats[-1])
    if reduce in ("mean", "logsumexp"):
        return torch.get_default_dtype()
    return torch.int64 if reduce == "sum" or weight is not None else x.dtype


def _working_type(x: Tensor, weight: Tensor | None, reduce: str, dtype: torch.dtype) -> torch.dtype:
    if not dtype.is_floating_point:
        return torch.int64
    if not x.is_floating_point() or not (weight is None or weight.is_floating_point()):
        # Half precision would overflow, and float32 would round large integers.
        return widest_float(x.device) if weight is None else at_least_float32(dtype)
    # A weighted peak must not be rounded, or no level would equal it.
    return dtype if weight is None or reduce in ("sum", "mean") else at_least_float32(dtype)


def _logsumexp(call: Call) -> Tensor:
    """The peaks are constants, since they cancel."""
    x, weight = call.by_source, call.by_entry
    fixed = [None if each is None else each.detach() for each in (x, weight)]
    peaks = reduced(call.changed(reduce="peak", by_source=fixed[0], by_entry=fixed[1]))
    gated = call.changed(
        dtype=at_least_float32(call.dtype), by_source=None, by_entry=None, gate=Gate("exp", x, weight, peaks)
    )
    # A total is at least 1, unless its peak is -inf. There the floor keeps the derivatives at 0.
    return peaks + reduced(gated).clamp(min=0.5).log()


def softmax_rows(x: Tensor, segments: Grouping, trailing: int, is_log: bool) -> Tensor:
    if x.is_floating_point():
        return segment_softmax(x, *segments, trailing, is_log)
    # float32 would round large integers together.
    wide = segment_softmax(x.to(widest_float(x.device)), *segments, trailing, is_log)
    return wide.to(torch.get_default_dtype())
