"""The primitives of the segments' softmaxes. The backward pass needs only the result."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.gather.segments import reference
from gradops.ops.gather.segments.calls import Call
from gradops.ops.gather.segments.operator import at_entries, reduced
from gradops.ops.gather.terms import Grouping
from gradops.ops.primitive import primitive


def _segments(saved: Saved) -> Grouping:
    return Grouping(saved.ids, saved.keys, saved.order, saved.lengths)


def _backward(saved: Saved, grad: Tensor, result: Tensor) -> Tensor:
    return segment_softmax_backward(grad, result, *_segments(saved), saved.trailing, saved.is_log)


def _summed(saved: Saved, terms: Tensor) -> Tensor:
    """For each entry, the sum over its segment."""
    segments = _segments(saved)
    totals = reduced(Call(segments, None, saved.trailing, terms.dtype, by_source=terms))
    return at_entries(totals, segments, saved.trailing)


def _widened(tensor: Tensor) -> Tensor:
    return tensor.to(at_least_float32(tensor.dtype))


def _kept(saved: Saved, result: Tensor, *tensors: Tensor) -> list[Tensor]:
    """In at least float32, and 0 for the dropped entries."""
    is_kept = result != (-math.inf if saved.is_log else 0)
    return [_widened(torch.where(is_kept, each, 0)) for each in tensors]


def _push(saved: Saved, tangent: Tensor, result: Tensor) -> Tensor:
    """The Jacobian times a tangent. That of the plain softmax is symmetric."""
    if not saved.is_log:
        return _backward(saved, tangent, result)
    (tangent,) = _kept(saved, result, tangent)
    return _kept(saved, result, tangent - _summed(saved, _widened(result).exp() * tangent))[0]


def _second_derivative(saved: Saved, outer: Tensor) -> dict[str, Tensor]:
    found = {"grad": _push(saved, outer, saved.result)} if "grad" in saved.wanted else {}
    (h, g), y = _kept(saved, saved.result, outer, saved.grad), _widened(saved.result)
    if saved.is_log:
        return found | {"result": -h * y.exp() * _summed(saved, g)}
    return found | {"result": h * (g - _summed(saved, y * g)) - g * _summed(saved, y * h)}


def _second_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    total = (
        _backward(saved, tangents["grad"], saved.result)
        if "grad" in tangents
        else torch.zeros_like(saved.out)
    )
    if "result" not in tangents:
        return total
    (t, g), y = _kept(saved, saved.result, tangents["result"], saved.grad), _widened(saved.result)
    if saved.is_log:
        return total - t * y.exp() * _summed(saved, g)
    return total + t * (g - _summed(saved, y * g)) - y * _summed(saved, t * g)


segment_softmax = primitive(
    reference.segment_softmax,
    output=like_first,
    derivative=lambda saved, grad: {"x": _backward(saved, grad, saved.out)},
    saves=lambda call: {"x": False},
    tangent=lambda saved, tangents: _push(saved, tangents["x"], saved.out),
)

segment_softmax_backward = primitive(
    reference.segment_softmax_backward,
    output=like_first,
    derivative=_second_derivative,
    saves=lambda call: {"out": False},
    tangent=_second_tangent,
)
