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

WIDE_BYTES = 128


@dataclass(frozen=True)
class Passes:
    """A device's kernels. They get contiguous tensors, but for the terms' values."""

    reduce_runs: Pass
    """(terms, keys, order, lengths, reduce, trailing, out) reduces the terms of each segment."""
    take: Pass
    spread: Pass
    """(form, ids, order, x, peaks, totals, result, trailing, out) works on each element, with its segment's rows.

    | form | out |
    | "tie", "exp" | that gate of x, times the total |
    | "softmax", "log_softmax" | of x, given the total of its exponential gates |
    | "softmax_backward", "log_softmax_backward" | for the gradient x |
    """
    dots: Pass
    """(terms, by_segment, keys, order, trailing, out) sums each term times its segment's row, by head."""

    def reduce_entries(self, *args: Any) -> None:
        *args, out = args
        call = Call.of(tuple(args))
        segments, sources, trailing = (
            _dense(call.segments),
            call.sources and _dense(call.sources),
            call.trailing,
        )
        gate, factors = _dense(call.gate), _contiguous(call.by_entry)
        terms = Terms(call.by_source, sources.ids if sources else None, factors, gate)
        if call.onto == "by_segment":
            self.reduce_runs(terms, *segments[1:], call.reduce, trailing, out)
        elif call.onto == "by_entry":
            self.dots(
                terms._replace(values=_contiguous(terms.values)),
                _contiguous(call.by_segment),
                *segments[1:3],
                trailing,
                out,
            )
        elif sources:
            terms = Terms(call.by_segment, segments.ids, factors, gate, is_transposed=True)
            self.reduce_runs(terms, *sources[1:], "sum", trailing, out)
        elif gate.kind:
            self._spread(
                gate.kind,
                segments,
                gate.x,
                gate.peaks,
                _contiguous(call.by_segment),
                None,
                trailing=trailing,
                out=out,
            )
        else:
            middle = out.ndim - trailing - segments.ids.ndim
            self.take(call.by_segment.to(out.dtype), segments.ids, middle, trailing, None, out)

    def softmax(self, x: Tensor, *args: Any) -> None:
        *grouping, trailing, is_log, out = args
        x, segments = x.contiguous(), _dense(Grouping(*grouping))
        peaks = self._reduced(Terms(x), segments, "peak", trailing)
        totals = self._reduced(Terms(None, gate=Gate("exp", x, None, peaks)), segments, "sum", trailing)
        self._spread(
            "log_softmax" if is_log else "softmax",
            segments,
            x,
            peaks,
            totals,
            None,
            trailing=trailing,
            out=out,
        )

    def softmax_backward(self, grad: Tensor, result: Tensor, *args: Any) -> None:
        *grouping, trailing, is_log, out = args
        grad, result, segments = grad.contiguous(), result.contiguous(), _dense(Grouping(*grouping))
        totals = self._reduced(
            Terms(grad, gate=Gate("kept" if is_log else "level", result)), segments, "sum", trailing
        )
        form = "log_softmax_backward" if is_log else "softmax_backward"
        self._spread(form, segments, grad, None, totals, result, trailing=trailing, out=out)

    def _spread(
        self, form: str, segments: Grouping, *tables: Tensor | None, trailing: int, out: Tensor
    ) -> None:
        """Wide rows are visited by segment, whose own rows then stay in the cache."""
        is_wide = math.prod(out.shape[out.ndim - trailing :]) * out.itemsize >= WIDE_BYTES
        self.spread(form, *(segments[1:3] if is_wide else (segments.ids, None)), *tables, trailing, out)

    def _reduced(self, terms: Terms, segments: Grouping, reduce: Reduction, trailing: int) -> Tensor:
        table = terms.table
        dtype = table.dtype if reduce == "peak" else at_least_float32(table.dtype)
        out = table.new_empty(resized(table.shape, -trailing - 1, segments.size), dtype=dtype)
        if out.numel():
            self.reduce_runs(terms, *segments[1:], reduce, trailing, out)
        return out


def _contiguous(value: Any) -> Any:
    return value.contiguous() if isinstance(value, Tensor) else value


def _dense(parts: Any) -> Any:
    return parts._make(map(_contiguous, parts))
