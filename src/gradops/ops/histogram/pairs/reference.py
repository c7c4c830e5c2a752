"""The histogram loss of pairs of vectors, its gradient and its curvature, in plain PyTorch.

The kernels reuse the slopes. Here they are found anew, for derivatives to see them change.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.vjp import vjp
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.pairs import notes
from gradops.ops.histogram.pairs.batches import Batches
from gradops.ops.histogram.reference import histogram, place
from gradops.ops.sphere.reference import directions, gradient_through_directions

# About how many similarities are held at once.
PAIRS_AT_ONCE = 1 << 22


def pair_loss(x: Tensor, labels: Tensor, bins: int) -> tuple[Tensor, Tensor]:
    """The histogram loss of (..., B, d) vectors, and its slopes in a positive and in a negative cosine."""
    return _loss(Batches(x, labels), bins)


def cross_loss(
    x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, bins: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The same for each of x with each reference, and then the `notes`."""
    return (
        *_loss(Batches(x, labels, references, reference_labels), bins),
        notes.empty_intervals(x, references, bins).zero_(),
        notes.empty_units(references).zero_(),
        notes.empty_inverse_lengths(references).zero_(),
    )


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor) -> Tensor:
    return _gradient(Batches(x, labels), slopes.shape[-1] + 1, grad)


def cross_gradient(
    x: Tensor,
    labels: Tensor,
    references: Tensor,
    reference_labels: Tensor,
    slopes: Tensor,
    intervals: Tensor,
    units: Tensor,
    inverse_lengths: Tensor,
    both: bool,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    """Unless `both`, the references' gradient has no rows."""
    bins, wanted = slopes.shape[-1] + 1, slice(None if both else 0)
    return (
        _gradient(Batches(x, labels, references, reference_labels), bins, grad),
        _gradient(Batches(references[..., wanted, :], reference_labels[..., wanted], x, labels), bins, grad),
    )


def pair_curvature(
    x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, move: Tensor
) -> tuple[Tensor, Tensor]:
    """How the gradient moves with x, and how the loss does."""
    by_x, by_grad = vjp(
        lambda given: [pair_gradient(given[0], labels, slopes, given[1])], [x, grad], range(2), [move]
    )
    return by_x, by_grad


def cross_curvature(
    x: Tensor,
    labels: Tensor,
    references: Tensor,
    reference_labels: Tensor,
    slopes: Tensor,
    intervals: Tensor,
    units: Tensor,
    inverse_lengths: Tensor,
    grad: Tensor,
    move: Tensor,
    reference_move: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    by_products = slopes, intervals, units, inverse_lengths
    by_x, by_references, by_grad = vjp(
        lambda given: cross_gradient(
            given[0], labels, given[1], reference_labels, *by_products, True, given[2]
        ),
        [x, references, grad],
        range(3),
        [move, reference_move],
    )
    return by_x, by_references, by_grad


def _loss(batches: Batches, bins: int) -> tuple[Tensor, Tensor]:
    loss, slopes = loss_and_slopes(_counts(batches, bins))
    return loss.to(at_least_float32(batches.x.dtype)), slopes.to(at_least_float32(batches.x.dtype))


def _gradient(batches: Batches, bins: int, grad: Tensor) -> Tensor:
    (unit, inverse_length), (partners, _) = directions(batches.x), directions(batches.sides[-1])
    slopes, pulls = loss_and_slopes(_counts(batches, bins))[1].flatten(-2), [unit[..., :0, :]]
    for cosines, same, distance in _rows_of_pairs(batches, bins):
        node, _, _ = place(cosines, bins, -1.0, 1.0)
        slope = slopes.gather(-1, (node + ~same * (bins - 1)).flatten(-2)).view_as(node)
        pulls.append(torch.where(distance != 0, slope, 0) @ partners)
    by_unit = torch.cat(pulls, -2) * grad[..., None, None]
    return gradient_through_directions(by_unit, unit, inverse_length).to(batches.x.dtype)


def _counts(batches: Batches, bins: int) -> Tensor:
    x = batches.x
    counts = x.new_zeros(*x.shape[:-2], 2, bins, dtype=widest_float(x.device))
    for cosines, same, distance in _rows_of_pairs(batches, bins):
        kept = torch.stack([same, ~same], -2) & (distance > 0).unsqueeze(-2)
        values = cosines.unsqueeze(-2).expand(kept.shape)
        counts = counts + histogram(values, None, bins, -1.0, 1.0, True, mask=kept).sum(-3)
    return counts


def _rows_of_pairs(batches: Batches, bins: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For a few i at a time and every j: the cosine, whether the labels are equal, and j - i.

    References count as coming after all of x.
    """
    x, labels, references, _ = batches
    (unit, _), (partners, _) = directions(x), directions(batches.sides[-1])
    count, step = x.shape[-2], max(PAIRS_AT_ONCE // max(partners.shape[-2], bins), 1)
    i = torch.arange(count, device=x.device)
    j = torch.arange(partners.shape[-2], device=x.device) + (0 if references is None else count)
    for start in range(0, count, step):
        rows = slice(start, start + step)
        yield (
            unit[..., rows, :] @ partners.mT,
            labels[..., rows, None] == batches.partner_labels[..., None, :],
            j - i[rows, None],
        )
