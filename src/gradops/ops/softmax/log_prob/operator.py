"""The primitives of the log-probability and the entropy. Third derivatives take the references.

The Jacobian and its transpose are each other's derivatives, and both move with the scores by the Hessian.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.kit import Operator, Saved, at_least_float32, like_first, without_dim
from gradops.ops.primitive import primitive
from gradops.ops.softmax.log_prob import reference

RESULTS = "log_prob", "entropy", "log_total"
_GRADS = tuple(f"by_{name}" for name in RESULTS)

Three = Sequence[Tensor | None]
"""A number for each row and result, or None for zeros."""


class Call(NamedTuple):
    """The arguments with which each derivative's primitive begins."""

    x: Tensor
    mask: Tensor | None
    lengths: Tensor | None
    scales: Tensor | None
    scale: float
    index: Tensor | None  # type: ignore[assignment]
    ignore_index: int
    dim: int
    summary: Tensor

    @staticmethod
    def of(saved: Saved) -> "Call":
        call = Call(*[getattr(saved, name) for name in Call._fields])
        return call._replace(summary=call.summary.detach())

    def scaled(self, numbers: Three, factor: Tensor | None) -> Three:
        if factor is None:
            return numbers
        return [None if each is None else each * factor.squeeze(self.dim) for each in numbers]

    def passes_on(self) -> tuple[Tensor, Tensor, Tensor]:
        """For each result, the rows in which its gradient counts. In the others it may be anything."""
        has_any = self.summary[..., reference.LOG_TOTAL] != -math.inf
        return has_any & (self.summary[..., reference.LOG_PROB] != -math.inf), has_any, has_any

    def gaps(self) -> Tensor:
        """x less the peak, or 0 where that is not finite."""
        gaps = self.x - self.summary[..., reference.PEAK].unsqueeze(self.dim)
        return torch.where(gaps.abs() < math.inf, gaps, 0)

    def move(self, tangents: Mapping[str, Tensor]) -> Tensor | None:
        """Of the scaled scores, but for `scale`."""
        parts = [self.gaps() * tangents["scales"]] if "scales" in tangents else []
        if "x" in tangents:
            parts.append(tangents["x"] if self.scales is None else tangents["x"] * self.scales)
        return _total(parts)

    def bend(self, grads: Three, direction: Tensor, moved: Sequence[Tensor]) -> Tensor:
        """`moved` is `log_prob_tangent` of the direction."""
        return log_prob_hessian(*self, *grads, direction, moved[1].detach(), moved[2].detach())

    def by_inputs(self, by_scores: Tensor, wanted: Sequence[str]) -> dict[str, Tensor]:
        if self.scales is None:
            return {"x": by_scores}
        found = {"x": by_scores * self.scales}
        if "scales" in wanted:
            found["scales"] = (by_scores * self.gaps()).sum(self.dim, keepdim=True)
        return found


def _total(parts: Sequence[Tensor | None]) -> Any:
    given = [each for each in parts if each is not None]
    return sum(given[1:], given[0]) if given else None


def _derivative(saved: Saved, *grads: Tensor | None) -> dict[str, Tensor]:
    call, grads, found = Call.of(saved), grads[: len(RESULTS)], {}
    if "x" in saved.wanted:
        found["x"] = log_prob_backward(*call, *call.scaled(grads, call.scales))
    if "scales" in saved.wanted:
        pairs = zip(grads, log_prob_tangent(*call, None), call.passes_on(), strict=True)
        terms = [torch.where(passes, grad, 0) * moved for grad, moved, passes in pairs if grad is not None]
        found["scales"] = _total(terms).unsqueeze(call.dim)
    return found


def _tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    call, parts = Call.of(saved), []
    if "x" in tangents:
        parts.append(call.scaled(log_prob_tangent(*call, tangents["x"]), call.scales))
    if "scales" in tangents:
        parts.append(call.scaled(log_prob_tangent(*call, None), tangents["scales"]))
    return tuple(map(_total, zip(*parts, strict=True)))


def _backward_derivative(saved: Saved, outer: Tensor) -> dict[str, Tensor]:
    call, grads = Call.of(saved), [getattr(saved, name) for name in _GRADS]
    moved = log_prob_tangent(*call, outer)
    found = {name: each for name, each in zip(_GRADS, moved, strict=True) if name in saved.wanted}
    return found | call.by_inputs(call.bend(grads, outer, moved), saved.wanted)


def _backward_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    call, grads, parts = Call.of(saved), [getattr(saved, name) for name in _GRADS], []
    if any(name in tangents for name in _GRADS):
        parts.append(log_prob_backward(*call, *map(tangents.get, _GRADS)))
    if (move := call.move(tangents)) is not None:
        parts.append(call.bend(grads, move, log_prob_tangent(*call, move)))
    return _total(parts)


def _tangent_derivative(saved: Saved, *grads: Tensor | None) -> dict[str, Tensor]:
    call, moved = Call.of(saved), [getattr(saved, name) for name in RESULTS]
    direction = call.gaps() if saved.direction is None else saved.direction
    found = call.by_inputs(call.bend(grads, direction, moved), saved.wanted)
    if saved.direction is None:
        found["x"] = found["x"] + log_prob_backward(*call, *grads)
    elif "direction" in saved.wanted:
        found["direction"] = log_prob_backward(*call, *grads)
    return found


def _tangent_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    call, moved, parts = Call.of(saved), [getattr(saved, name) for name in RESULTS], []
    direction = call.gaps() if saved.direction is None else saved.direction
    if (turn := tangents.get("x" if saved.direction is None else "direction")) is not None:
        parts.append(log_prob_tangent(*call, turn))
    if (move := call.move(tangents)) is not None:
        one = torch.ones_like(moved[0])
        each_alone = (one, None, None), (None, one, None), (None, None, one)
        bends = [call.bend(grads, direction, moved).to(one.dtype) for grads in each_alone]
        parts.append([(each * move).sum(call.dim) for each in bends])
    return tuple(map(_total, zip(*parts, strict=True)))


def require_in_range(index: Tensor, length: int, ignore_index: int) -> None:
    strays = index[((index < 0) | (index >= length)) & (index.long() != ignore_index)]
    if len(strays):
        raise IndexError(
            f"index must be from 0 to {length - 1}, or ignore_index={ignore_index}, got {strays[0].item()}. "
            "If that marks padding, pass it as `ignore_index`. If it is a class, x has too few along dim"
        )


def _check(x: Tensor, *others: Any) -> None:
    *_, index, ignore_index, dim = others
    if index is not None:
        require_in_range(index, x.shape[dim], ignore_index)


def _number(
    x: Tensor, mask: Any, lengths: Any, scales: Any, scale: Any, index: Any, ignored: Any, dim: int, *_: Any
) -> Tensor:
    return x.new_empty(without_dim(x.shape, dim), dtype=at_least_float32(x.dtype))


def _summary(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty((*without_dim(x.shape, others[-1]), 4), dtype=at_least_float32(x.dtype))


log_prob = primitive(
    reference.log_prob,
    output=dict.fromkeys(RESULTS, _number) | {"summary": _summary},
    derivative=_derivative,
    saves=lambda call: dict.fromkeys(RESULTS, False),
    tangent=_tangent,
    check_values=_check,
)

log_prob_tangent: Operator = primitive(
    reference.log_prob_tangent,
    output=dict.fromkeys(RESULTS, _number),
    derivative=_tangent_derivative,
    tangent=_tangent_tangent,
)

log_prob_backward: Operator = primitive(
    reference.log_prob_backward,
    output=like_first,
    derivative=_backward_derivative,
    saves=lambda call: {"out": False},
    tangent=_backward_tangent,
)

log_prob_hessian = primitive(reference.log_prob_hessian, output=like_first)
