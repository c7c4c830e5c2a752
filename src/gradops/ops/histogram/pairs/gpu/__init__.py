"""The embedding loss in Triton. No tile of cosines is ever written to memory."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops.ops.histogram.gpu.overlap import loss_and_slopes
from gradops.ops.histogram.pairs.batches import Batches
from gradops.ops.histogram.pairs.curvature import fill_curvature
from gradops.ops.histogram.pairs.gpu import counts
from gradops.ops.histogram.pairs.gpu.bands import intervals_of_bands
from gradops.ops.histogram.pairs.gpu.cosines import Directions, directions, through_directions
from gradops.ops.histogram.pairs.gpu.pulls import Pull
from gradops.ops.histogram.pairs.gpu.tiles import Grid


def pair_loss(x: Tensor, labels: Tensor, bins: int, out: Tensor, slopes: Tensor | None) -> None:
    _Pairs(Batches(x, labels), bins).fill_loss(out, slopes)


def cross_loss(x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any) -> None:
    bins, out, slopes, intervals, *kept = others
    known = directions(references, None if intervals is None else Directions(*kept))
    _Pairs(Batches(x, labels, references, reference_labels), bins, intervals, known).fill_loss(out, slopes)


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, out: Tensor) -> None:
    _Pairs(Batches(x, labels), slopes.shape[-1] + 1).fill_gradients(slopes, grad, [out])


def cross_gradient(
    x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any
) -> None:
    slopes, intervals, units, inverse_lengths, both, grad, *outputs = others
    known = Directions(units.contiguous(), inverse_lengths.contiguous())
    pairs = _Pairs(Batches(x, labels, references, reference_labels), slopes.shape[-1] + 1, intervals, known)
    pairs.fill_gradients(slopes, grad, outputs[: 1 + both])


def pair_curvature(
    x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, move: Tensor, *outputs: Tensor
) -> None:
    fill_curvature(_Pairs(Batches(x, labels), slopes.shape[-1] + 1), slopes, grad, [move], outputs)


def cross_curvature(
    x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any
) -> None:
    slopes, intervals, units, inverse_lengths, grad, move, reference_move, *outputs = others
    known = Directions(units.contiguous(), inverse_lengths.contiguous())
    pairs = _Pairs(Batches(x, labels, references, reference_labels), slopes.shape[-1] + 1, intervals, known)
    fill_curvature(pairs, slopes, grad, [move, reference_move], outputs)


class _Pairs:
    """A `batches.Pairs`. With references, it takes their directions, and any intervals that are kept."""

    def __init__(
        self, batches: Batches, bins: int, intervals: Tensor | None = None, known: Directions | None = None
    ) -> None:
        self._sides, self._intervals = batches.sides, intervals
        self._grid = Grid.of(batches, bins)
        self._directions = [directions(batches.x)] if known is None else [directions(batches.x), known]
        labels = batches.labels.contiguous(), batches.partner_labels.contiguous()
        self._operands = self._directions[0].units, labels[0], self._directions[-1].units, labels[1]

    def fill_loss(self, out: Tensor, slopes: Tensor | None) -> None:
        slopes = out.new_empty((*out.shape, 2, self._grid.bins - 1)) if slopes is None else slopes
        loss_and_slopes(
            counts.histograms(self._grid, self._operands, self._intervals), out, slopes, sides_first=False
        )

    def fill_gradients(self, slopes: Tensor, grad: Tensor, outputs: list[Tensor]) -> None:
        if not self._grid.partners:
            outputs[0].zero_()
            return
        partners = [(each.units, None) for each in self._directions]
        (found,) = self._sum(
            [Pull(self._grid, self._intervals, slopes, partners, self._grid.width, len(outputs))]
        )
        for x, own, pull, out in zip(self._sides, self._directions, found, outputs, strict=False):
            through_directions(x, own.inverse_lengths, pull, grad, out)

    def directions(self) -> list[tuple[Tensor, Tensor]]:
        dtype, found = at_least_float32(self._grid.dtype), []
        for x, own in zip(self._sides, self._directions, strict=True):
            inverse_lengths = own.inverse_lengths[..., : x.shape[-2], None]
            unit = torch.mul(x, inverse_lengths, out=x.new_empty(x.shape, dtype=dtype))
            found.append((unit, inverse_lengths.to(dtype)))
        return found

    def counts(self) -> Tensor:
        return counts.histograms(self._grid, self._operands, None)

    def flows(self, left: Tensor, right: Tensor) -> Tensor:
        return counts.flows(self._grid, self._operands, directions(left), directions(right))

    def pulls(self, *jobs: tuple[Tensor, list[Tensor]]) -> list[list[Tensor]]:
        pulls = [
            Pull(self._grid, self._intervals, slopes, [*map(directions, rows)], rows[0].shape[-1], len(rows))
            for slopes, rows in jobs
        ]
        return self._sum(pulls)

    def _sum(self, pulls: list[Pull]) -> list[list[Tensor]]:
        for band, intervals in enumerate(intervals_of_bands(self._grid, self._operands, self._intervals)):
            for pull in pulls:
                pull.add(band, intervals)
        return [pull.results() for pull in pulls]
