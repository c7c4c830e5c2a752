"""The primitives of the embedding loss: its value, gradient and curvature, within a batch and across two."""

from typing import Any

from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.histogram.pairs import notes, reference
from gradops.ops.histogram.scalar import ScalarLoss
from gradops.ops.primitive import primitive


def _loss_output(x: Tensor, *others: Any) -> Tensor:
    return x.new_empty(x.shape[:-2], dtype=at_least_float32(x.dtype))


def _slopes_output(x: Tensor, *others: Any) -> Tensor:
    *_, bins = others
    return x.new_empty(*x.shape[:-2], 2, bins - 1, dtype=at_least_float32(x.dtype))


def _gradients_output(x: Tensor, labels: Tensor, references: Tensor, *others: Any) -> tuple[Tensor, Tensor]:
    *_, both, _ = others
    return like_first(x), like_first(references if both else references[..., :0, :])


def _cross_arguments(saved: Saved) -> list[Tensor]:
    by_products = saved.slopes, saved.intervals, saved.units, saved.inverse_lengths
    return [saved.x, saved.labels, saved.references, saved.reference_labels, *map(Tensor.detach, by_products)]


_within = ScalarLoss(
    ["x"],
    gradient=lambda saved, grad: [pair_gradient(saved.x, saved.labels, saved.slopes.detach(), grad)],
    curvature=lambda saved, moves: pair_curvature(
        saved.x, saved.labels, saved.slopes.detach(), saved.grad, *moves
    ),
)
_across = ScalarLoss(
    ["x", "references"],
    gradient=lambda saved, grad: cross_gradient(*_cross_arguments(saved), "references" in saved.wanted, grad),
    curvature=lambda saved, moves: cross_curvature(*_cross_arguments(saved), saved.grad, *moves),
)

pair_loss = primitive(
    reference.pair_loss, output=_loss_output, by_products={"slopes": _slopes_output}, **_within.for_loss()
)
pair_gradient: Operator = primitive(reference.pair_gradient, output=like_first, **_within.for_gradient())
pair_curvature: Operator = primitive(
    reference.pair_curvature, output=lambda x, *others: (like_first(x), _loss_output(x))
)

cross_loss = primitive(
    reference.cross_loss,
    output=_loss_output,
    by_products={
        "slopes": _slopes_output,
        "intervals": lambda x, labels, references, _, bins: notes.empty_intervals(x, references, bins),
        "units": lambda x, labels, references, *others: notes.empty_units(references),
        "inverse_lengths": lambda x, labels, references, *others: notes.empty_inverse_lengths(references),
    },
    **_across.for_loss(),
)
cross_gradient: Operator = primitive(
    reference.cross_gradient, output=_gradients_output, **_across.for_gradient()
)
cross_curvature: Operator = primitive(
    reference.cross_curvature,
    output=lambda x, labels, references, *others: (like_first(x), like_first(references), _loss_output(x)),
)
