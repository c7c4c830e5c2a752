"""The primitives as passes over memory, which are the same on the CPU and on the GPU."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.layout import resized
from gradops.ops.gather.segments.calls import Call
from gradops.ops.gather.terms import Gate, Grouping, Reduction, Terms

Pass = Callable[..., None]

# Rows of this many bytes are visited by segment, whose own rows then stay in the cache.
WIDE_ROW = 128


@dataclass(frozen=True)
class Passes:
    """A device's kernels. They get contiguous tensors, but for the values that are reduced or taken."""

    reduce_runs: Pass
    """Reduces the terms of each segment."""
    take: Pass
    spread: Pass
    """Works on each element of x, with its segment's peak and total.

    | form | out |
    | "tie", "exp" | that gate of x, times the total |
    | "softmax", "log_softmax" | of x, given the total of its exponential gates |
    | "softmax_backward", "log_softmax_backward" | for the gradient x, given the forward pass's result |
    """
    dots: Pass
    """Sums each term times its segment's row, by head."""

    def reduce_entries(self, *args: Any) -> None:
        call, out = Call.of(args[:-1]), args[-1]
        segments, sources, gate = (
            _dense(call.segments),
            call.sources and _dense(call.sources),
            _dense(call.gate),
        )
        by_segment, by_entry, trailing = call.by_segment, _contiguous(call.by_entry), call.trailing
        terms = Terms(call.by_source, sources.ids if sources else None, by_entry, gate)
        if call.onto == "by_segment":
            self._reduce(terms, segments, call.reduce, trailing, out)
        elif call.onto == "by_entry":
            self.dots(_dense(terms), _contiguous(by_segment), segments.keys, segments.order, trailing, out)
        elif sources:
            self._reduce(Terms(by_segment, segments.ids, by_entry, gate, True), sources, "sum", trailing, out)
        elif gate.kind:
            self._spread(
                gate.kind, segments, (gate.x, gate.peaks, _contiguous(by_segment), None), trailing, out
            )
        else:
            assert by_segment is not None
            middle = out.ndim - trailing - segments.ids.ndim
            self.take(by_segment.to(out.dtype), segments.ids, middle, trailing, None, out)

    def softmax(self, x: Tensor, *args: Any) -> None:
        *grouping, trailing, is_log, out = args
        x, segments = x.contiguous(), _dense(Grouping(*grouping))
        peaks = self._reduced(Terms(x), segments, "peak", trailing)
        totals = self._reduced(Terms(None, gate=Gate("exp", x, None, peaks)), segments, "sum", trailing)
        self._spread(
            "log_softmax" if is_log else "softmax", segments, (x, peaks, totals, None), trailing, out
        )

    def softmax_backward(self, grad: Tensor, result: Tensor, *args: Any) -> None:
        *grouping, trailing, is_log, out = args
        grad, result, segments = grad.contiguous(), result.contiguous(), _dense(Grouping(*grouping))
        terms = Terms(grad, gate=Gate("kept" if is_log else "level", result))
        tables = grad, None, self._reduced(terms, segments, "sum", trailing), result
        self._spread(
            "log_softmax_backward" if is_log else "softmax_backward", segments, tables, trailing, out
        )

    def _reduce(self, terms: Terms, onto: Grouping, reduce: Reduction, trailing: int, out: Tensor) -> None:
        self.reduce_runs(terms, onto.keys, onto.order, onto.lengths, reduce, trailing, out)

    def _reduced(self, terms: Terms, segments: Grouping, reduce: Reduction, trailing: int) -> Tensor:
        table = terms.table
        dtype = table.dtype if reduce == "peak" else at_least_float32(table.dtype)
        out = table.new_empty(resized(table.shape, -trailing - 1, segments.size), dtype=dtype)
        if out.numel():
            self._reduce(terms, segments, reduce, trailing, out)
        return out

    def _spread(
        self, form: str, segments: Grouping, tables: tuple[Any, ...], trailing: int, out: Tensor
    ) -> None:
        is_wide = math.prod(out.shape[out.ndim - trailing :]) * out.itemsize >= WIDE_ROW
        ids, order = (segments.keys, segments.order) if is_wide else (segments.ids, None)
        self.spread(form, ids, order, *tables, trailing, out)


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value


def _dense(parts: Any) -> Any:
    return parts._make(map(_contiguous, parts))
