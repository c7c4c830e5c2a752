"""The primitives on either side of the joint histogram: its range, and its entropies."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.ops.histogram.information import reference
from gradops.ops.histogram.information.reference import flags_of
from gradops.ops.histogram.ties import Ties
from gradops.ops.primitive import primitive


def ties_of(x: Tensor, mask: Tensor | None, ends: Tensor, moving: int) -> Ties:
    return Ties([x], mask, ends, flags_of(moving, x.device))


def _ends_output(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(*x.shape[:-1], 2, dtype=widest_float(x.device))


def _where_given(saved: Saved, change: Tensor) -> Tensor:
    return torch.where(~flags_of(saved.moving, change.device) & saved.out.isfinite(), change, 0)


def _ends_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = {"given": _where_given(saved, grad)} if "given" in saved.wanted else {}
    if "x" in saved.wanted:
        (found["x"],) = ties_of(saved.x, saved.mask, saved.out, saved.moving).shares(grad)
    return found


def _ends_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    moved = _where_given(saved, tangents["given"]) if "given" in tangents else torch.zeros_like(saved.out)
    if "x" in tangents:
        moved = moved + ties_of(saved.x, saved.mask, saved.out, saved.moving).move_of_ends([tangents["x"]])
    return moved


def _information_output(counts: Tensor, ends: Tensor, y_ends: Tensor, normalized: bool, wide: bool) -> Tensor:
    return counts.new_empty(counts.shape[:-2], dtype=counts.dtype if wide else torch.float32)


def _by_counts(saved: Saved, grad: Tensor) -> Tensor:
    return information_gradient(saved.counts, saved.ends, saved.y_ends, saved.normalized, grad)


def _information_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    return (_by_counts(saved, torch.ones_like(saved.out)) * tangents["counts"]).sum((-2, -1))


own_ends = primitive(
    reference.own_ends, output=_ends_output, derivative=_ends_derivative, tangent=_ends_tangent
)

information = primitive(
    reference.information,
    output=_information_output,
    derivative=lambda saved, grad: {"counts": _by_counts(saved, grad)},
    saves=lambda call: {"out": False},
    tangent=_information_tangent,
)

# Its own derivatives are elementwise PyTorch, on a table.
information_gradient = primitive(reference.information_gradient, output=like_first)
