"""The primitive that reduces entries. Its derivatives are made of it again, so all run on the kernels."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.saved import Saved
from gradops.ops.gather.segments import reference
from gradops.ops.gather.segments.calls import SIDES, Call
from gradops.ops.gather.segments.groupings import check_range, grouped
from gradops.ops.gather.terms import Gate, Grouping
from gradops.ops.primitive import primitive

_EXTREMES = ("max", "min")


def reduced(call: Call) -> Tensor:
    return reduce_entries(*call.flat())


def at_entries(table: Tensor, segments: Grouping, trailing: int) -> Tensor:
    """Each entry's row of a table that has one for each segment. Its backward pass needs no sort."""
    return reduced(Call(segments, None, trailing, table.dtype, "by_source", by_segment=table))


def _check_index(*args: Any) -> None:
    call = Call.of(args)
    if call.sources and call.sources.keys is None and call.by_source is not None:
        rows = call.by_source.shape[-call.trailing - 1]
        check_range(call.sources.ids, rows, "index must be from 0 to len(x) - 1")


def _result(*args: Any) -> Tensor:
    call = Call.of(args)
    return args[0].new_empty(call.result_shape(), dtype=call.dtype)


def _call_of(saved: Saved) -> Call:
    """As a sum: an extreme is the sum of the terms that tie for it, over their number."""
    call = Call.of(tuple(getattr(saved, name, None) for name in reduce_entries.definition.signature.names))
    if call.reduce in _EXTREMES:
        call = call.changed(gate=Gate("tie", call.by_source, call.by_entry, saved.out))
    return call.changed(reduce="sum")


def _shared_out(totals: Tensor, call: Call, reduce: str) -> Tensor:
    """Each segment's row over the number of terms that share it, if any do."""
    if reduce == "sum":
        return totals
    if reduce in _EXTREMES:
        ties = Gate("tie", *[None if each is None else each.detach() for each in call.gate[1:]])
        counts = reduced(call.changed(**dict.fromkeys(SIDES), dtype=at_least_float32(call.dtype), gate=ties))
    else:
        counts = call.segments.lengths_beside(totals, call.trailing)
    return totals.to(at_least_float32(totals.dtype)) / counts.clamp(min=1)


def _times(a: Tensor | None, b: Tensor | None) -> Any:
    return b if a is None else a if b is None else a * b


def _finite_x(gate: Gate) -> Tensor:
    """-inf closes an exponential gate, and so must not reach a product outside it."""
    assert gate.x is not None
    return torch.where(gate.x == -math.inf, 0, gate.x)


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    call = _call_of(saved)
    if call.sources and call.sources.keys is None and {"by_source", "x"} & set(saved.wanted):
        rows = saved.shapes["x" if "x" in saved.shapes else "by_source"][-call.trailing - 1]
        call = call.changed(sources=grouped(call.sources.ids, rows))
    call = call.changed(**{call.onto: _shared_out(grad, call, saved.reduce)})
    kind, x, weight, _ = call.gate

    def onto(side: str, **changes: Tensor | None) -> Tensor:
        dtype = x.dtype if side == "by_source" and x is not None else grad.dtype
        return reduced(call.changed(onto=side, dtype=dtype, **changes, **{side: None}))

    found = {side: onto(side) for side in SIDES if side in saved.wanted}
    if kind == "exp" and "x" in saved.wanted:
        found["x"] = _times(call.by_source, onto("by_source", by_entry=_times(call.by_entry, weight)))
    if kind == "exp" and "weight" in saved.wanted:
        times_x = _times(call.by_source, _finite_x(call.gate))
        found["weight"] = _times(call.by_entry, onto("by_entry", by_source=times_x))
    return found


def _saves(call: Saved) -> dict[str, bool]:
    """A factor serves only the derivatives by the others, and so does the result, unless it is an extreme."""
    if call.reduce in _EXTREMES:
        return {}
    return {"out": False} | {side: call.wanted != [side] for side in SIDES}


def _tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    call = _call_of(saved).changed(dtype=at_least_float32(saved.dtype))
    moved = _moved(call, tangents)
    parts = [_times(getattr(each, call.onto), reduced(each.changed(**{call.onto: None}))) for each in moved]
    return _shared_out(sum(parts[1:], parts[0]), call, saved.reduce) if parts else torch.zeros_like(saved.out)


def _moved(call: Call, tangents: Mapping[str, Tensor]) -> Iterator[Call]:
    """The calls whose results add up to the tangent. They may have a factor on their own side."""
    yield from (call.changed(**{side: tangents[side]}) for side in SIDES if side in tangents)
    if call.gate.kind == "exp" and "x" in tangents:
        yield call.changed(
            by_source=_times(call.by_source, tangents["x"]), by_entry=_times(call.by_entry, call.gate.weight)
        )
    if call.gate.kind == "exp" and "weight" in tangents:
        yield call.changed(
            by_source=_times(call.by_source, _finite_x(call.gate)),
            by_entry=_times(call.by_entry, tangents["weight"]),
        )


reduce_entries = primitive(
    reference.reduce_entries,
    output=_result,
    derivative=_derivative,
    saves=_saves,
    tangent=_tangent,
    check_values=_check_index,
)
