"""Algebra on the parts of a step that are linear: dropping zeros, and finding slopes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import torch

from gradops.recurrence.values import Value, constant, in_order

# The operands in which each operation is linear together. A product is linear in either one alone.
_TERMS = {"add": (0, 1), "sub": (0, 1), "neg": (0,), "to": (0,), "div": (0,), "where": (1, 2), "mul": ()}


def is_zero(value: Value) -> bool:
    return value.number == 0


def with_zeros(results: Sequence[Value], zeros: Collection[Value]) -> list[Value]:
    """The results where these inputs are absent gradients. As in autograd, those absorb even a NaN."""
    changed: dict[Value, Value] = {}
    for value in in_order(results):
        if value in zeros:
            changed[value] = constant(0, value.dtype)
        elif any(each in changed for each in value.operands):
            changed[value] = _simplified(value, [changed.get(each, each) for each in value.operands])
    return [changed.get(each, each) for each in results]


def slopes(results: Sequence[Value], directions: Mapping[Value, Value]) -> list[Value] | None:
    """How the results move when these inputs move by those, in float64. None unless they are affine."""
    moves = dict(directions)
    zero = constant(0, torch.float64)
    for value in in_order(results):
        if not (moving := {place for place, each in enumerate(value.operands) if each in moves}):
            continue
        terms = moving if value.operation == "mul" and len(moving) == 1 else _TERMS.get(value.operation, ())
        if not (moving.issubset(terms) and value.dtype.is_floating_point):
            return None
        operands = [
            moves.get(each, zero)
            if place in terms
            else each
            if each.dtype == torch.bool
            else each.to(zero.dtype)
            for place, each in enumerate(value.operands)
        ]
        widened = replace(value, dtype=torch.float64, name="")
        if value.operation == "div":  # all directions then share one division
            widened.operation, operands[1] = "mul", 1 / operands[1]
        moves[value] = operands[0] if value.operation == "to" else _simplified(widened, operands)
    return [moves.get(each, zero) for each in results]


def _simplified(value: Value, operands: Sequence[Value]) -> Value:
    operation, zeros = value.operation, [*map(is_zero, operands)]
    terms = _TERMS.get(operation)
    if any(zeros) if operation == "mul" else terms and all(zeros[place] for place in terms):
        return constant(0, value.dtype)
    if operation in ("add", "sub") and any(zeros):
        first, second = operands
        return first if zeros[1] else second if operation == "add" else -second
    return replace(value, operands=tuple(operands))
