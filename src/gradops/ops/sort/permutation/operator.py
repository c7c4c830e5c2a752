"""The primitives of sorting by keys.

The backward pass is the gradient of one number, so its Jacobian by what `sort_by` takes is symmetric. One
function therefore serves as both its tangent and its derivative.
"""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort.arguments import check_strengths
from gradops.ops.sort.permutation import reference
from gradops.ops.sort.permutation.arrangement import NOTES, Arrangement
from gradops.ops.sort.permutation.motion import Motion
from gradops.ops.sort.spreading import planes, wide_per_row

ByName = Mapping[str, Tensor]
_MOVING = "values", "keys", "strengths"


def _check_strengths(keys: Tensor, mask: Any, strengths: Tensor | None, *others: Any) -> None:
    check_strengths(strengths)


def _keys_of(saved: Saved) -> tuple[Any, ...]:
    """The arguments that follow the values."""
    return saved.keys, saved.strengths, *[getattr(saved, name) for name in Arrangement._fields]


def _gradients(saved: Saved, grad: Tensor, values: Tensor) -> dict[str, Tensor]:
    return dict(zip(_MOVING, sort_by_backward(grad, values, *_keys_of(saved)), strict=True))


def _wanted(saved: Saved, found: ByName) -> ByName:
    return {name: each for name, each in found.items() if name in saved.wanted}


def _motion(saved: Saved, tangents: ByName) -> Motion | None:
    d_keys, d_strength = tangents.get("keys"), tangents.get("strengths")
    return None if d_keys is None and d_strength is None else Motion(saved, d_keys, d_strength)


def _result_change(saved: Saved, d_values: Tensor | None, motion: Motion | None) -> Tensor:
    if motion is None:
        return sort_by(d_values, *_keys_of(saved))
    change = motion.of_result(saved.values)
    return change if d_values is None else change + sort_by(d_values, *_keys_of(saved))


def _gradients_change(saved: Saved, d_values: Tensor | None, motion: Motion | None) -> dict[str, Tensor]:
    change: dict[str, Tensor] = {}
    if d_values is not None:
        change = _gradients(saved, saved.grad, d_values)
        del change["values"]  # that gradient does not depend on them
    if motion is not None:
        d_by_keys, d_by_strength = motion.of_keys_gradients(saved.by_keys, saved.by_strength)
        moved = motion.of_values_gradient(saved.grad), d_by_keys, d_by_strength
        change = _added(change, dict(zip(_MOVING, moved, strict=True)))
    return change


def _added(first: ByName, second: ByName) -> dict[str, Tensor]:
    return {**first, **{name: first[name] + each if name in first else each for name, each in second.items()}}


def _backward_derivative(saved: Saved, *grads: Tensor | None) -> ByName:
    tangents = {name: each for name, each in zip(_MOVING, grads, strict=True) if each is not None}
    d_values, motion = tangents.get("values"), _motion(saved, tangents)
    found = _gradients_change(saved, d_values, motion)
    if "grad" in saved.wanted:
        found["grad"] = _result_change(saved, d_values, motion)
    return _wanted(saved, found)


def _backward_tangent(saved: Saved, tangents: ByName) -> tuple[Tensor | None, ...]:
    change = _gradients_change(saved, tangents.get("values"), _motion(saved, tangents))
    if "grad" in tangents:
        change = _added(change, _gradients(saved, tangents["grad"], saved.values))
    return tuple(map(change.get, _MOVING))


arrange_keys = primitive(
    reference.arrange_keys,
    output={
        "ordered": like_first,
        "windows": planes(3),
        "spans": planes(2),
        "centres": lambda keys, *others: keys.new_empty(keys.shape, dtype=widest_float(keys.device)),
        "notes": wide_per_row(NOTES),
    },
    check_values=_check_strengths,
)

sort_by: Operator = primitive(
    reference.sort_by,
    output=like_first,
    derivative=lambda saved, grad: _wanted(saved, _gradients(saved, grad, saved.values)),
    saves=lambda call: {"out": False},
    tangent=lambda saved, tangents: _result_change(saved, tangents.get("values"), _motion(saved, tangents)),
)

sort_by_backward: Operator = primitive(
    reference.sort_by_backward,
    output={
        "by_values": like_first,
        "by_keys": lambda grad, values, keys, *others: like_first(keys),
        "by_strength": lambda grad, values, keys, *others: wide_per_row(1)(keys),
    },
    derivative=_backward_derivative,
    saves=lambda call: {"by_values": False},
    tangent=_backward_tangent,
)
