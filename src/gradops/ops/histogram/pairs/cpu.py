"""The embedding loss in Numba. Pairs are met a tile at a time, whose cosines are one float64 product."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gradops._core.arrays import Array, as_rows
from gradops._core.cpu import TaskKernel
from gradops.ops.histogram.cpu import axis_between, place
from gradops.ops.histogram.overlap import loss_and_slopes
from gradops.ops.histogram.pairs.batches import Batches
from gradops.ops.histogram.pairs.curvature import fill_curvature
from gradops.ops.sphere.reference import directions, gradient_through_directions

PAIR_TILE = 512
# A tile's rows are dealt to this many histograms, for threads to share out.
BANDS = 16


def pair_loss(x: Tensor, labels: Tensor, bins: int, out: Tensor, slopes: Tensor | None) -> None:
    _Pairs(Batches(x, labels), bins).fill_loss(out, slopes)


def cross_loss(x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any) -> None:
    bins, out, slopes, *notes = others
    _Pairs(Batches(x, labels, references, reference_labels), bins).fill_loss(out, slopes)
    for each in notes:
        if each is not None:
            each.zero_()


def pair_gradient(x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, out: Tensor) -> None:
    _Pairs(Batches(x, labels), slopes.shape[-1] + 1).fill_gradients(slopes, grad, [out])


def cross_gradient(
    x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any
) -> None:
    slopes, _, _, _, both, grad, *outputs = others
    pairs = _Pairs(Batches(x, labels, references, reference_labels), slopes.shape[-1] + 1)
    pairs.fill_gradients(slopes, grad, outputs[: 1 + both])


def pair_curvature(
    x: Tensor, labels: Tensor, slopes: Tensor, grad: Tensor, move: Tensor, *outputs: Tensor
) -> None:
    fill_curvature(_Pairs(Batches(x, labels), slopes.shape[-1] + 1), slopes, grad, [move], outputs)


def cross_curvature(
    x: Tensor, labels: Tensor, references: Tensor, reference_labels: Tensor, *others: Any
) -> None:
    slopes, _, _, _, grad, move, reference_move, *outputs = others
    pairs = _Pairs(Batches(x, labels, references, reference_labels), slopes.shape[-1] + 1)
    fill_curvature(pairs, slopes, grad, [move, reference_move], outputs)


class _Tile(NamedTuple):
    item: tuple[int, ...]
    rows: slice
    columns: slice
    cosines: Tensor
    labels: tuple[Array, Array, bool]
    """Of the rows and the columns, and whether those are the same vectors."""


class _Pairs:
    """A `batches.Pairs`."""

    def __init__(self, batches: Batches, bins: int) -> None:
        self._batches, self._bins = batches, bins
        self._directions = [directions(side.detach()) for side in batches.sides]

    def fill_loss(self, out: Tensor, slopes: Tensor | None) -> None:
        loss, found = loss_and_slopes(self.counts())
        out.copy_(loss)
        if slopes is not None:
            slopes.copy_(found)

    def fill_gradients(self, slopes: Tensor, grad: Tensor, outputs: list[Tensor]) -> None:
        table = slopes.detach().double() * grad.detach()[..., None, None]
        pulls = self._pulls(table, [unit for unit, _ in self._directions], len(outputs))
        for out, pull, own in zip(outputs, pulls, self._directions, strict=False):
            out.copy_(gradient_through_directions(pull, *own))

    def directions(self) -> list[tuple[Tensor, Tensor]]:
        return self._directions

    def counts(self) -> Tensor:
        return self._sums(None)

    def flows(self, left: Tensor, right: Tensor) -> Tensor:
        return self._sums((left, right))[..., :-1]

    def pulls(self, *jobs: tuple[Tensor, list[Tensor]]) -> list[list[Tensor]]:
        return [self._pulls(slopes, vectors, len(vectors)) for slopes, vectors in jobs]

    def _pulls(self, slopes: Tensor, vectors: list[Tensor], sides: int) -> list[Tensor]:
        pulls = [torch.zeros_like(each) for each in vectors[:sides]]
        for item, rows, columns, tile, labels in self._tiles():
            table = as_rows(slopes[item], dtype=torch.float64)
            _replace_with_slopes(tile.numpy(), *labels, table, tasks=len(tile), work=tile.numel())
            pulls[0][item][rows].addmm_(tile, vectors[-1][item][columns])
            if len(pulls) == len(vectors) and not labels[-1]:
                pulls[-1][item][columns].addmm_(tile.T, vectors[0][item][rows])
        return pulls

    def _sums(self, factors: tuple[Tensor, Tensor] | None) -> Tensor:
        partial = np.zeros((*self._batches.x.shape[:-2], BANDS, 2, self._bins))
        for item, rows, columns, tile, labels in self._tiles():
            amounts = factors and (factors[0][item][rows] @ factors[1][item][columns].T).numpy()
            _count_pairs(tile.numpy(), *labels, amounts, partial[item], tasks=BANDS, work=tile.numel())
        return torch.from_numpy(partial.sum(-3))

    def _tiles(self) -> Iterator[_Tile]:
        """Within one batch, only those on or above the diagonal."""
        is_within = self._batches.references is None
        for item in np.ndindex(self._batches.x.shape[:-2]):
            left, right = self._directions[0][0][item], self._directions[-1][0][item]
            names = as_rows(self._batches.labels[item])[0]
            partners = as_rows(self._batches.partner_labels[item])[0]
            for top in range(0, len(left), PAIR_TILE):
                for start in range(top if is_within else 0, len(right), PAIR_TILE):
                    rows, columns = slice(top, top + PAIR_TILE), slice(start, start + PAIR_TILE)
                    labels = names[rows], partners[columns], is_within and top == start
                    yield _Tile(item, rows, columns, left[rows] @ right[columns].T, labels)


@TaskKernel
def _count_pairs(
    band: int,
    cosines: Array,
    row_labels: Array,
    column_labels: Array,
    diagonal: bool,
    amounts: Any,
    partial: Array,
) -> None:
    """With `amounts`, each goes whole to the left node of its pair's interval."""
    bands, _, bins = partial.shape
    axis = axis_between(-0.5, 0.5, bins)
    for row in range(band, len(row_labels), bands):
        for column in range(row + 1 if diagonal else 0, len(column_labels)):
            cosine, side = cosines[row, column], int(row_labels[row] != column_labels[column])
            node, fraction = place(cosine, axis)
            if amounts is None:
                partial[band, side, node] += math.nan if math.isnan(cosine) else 1 - fraction
                partial[band, side, node + 1] += fraction
            else:
                partial[band, side, node] += amounts[row, column]


@TaskKernel
def _replace_with_slopes(
    row: int, cosines: Array, row_labels: Array, column_labels: Array, diagonal: bool, slopes: Array
) -> None:
    axis = axis_between(-0.5, 0.5, slopes.shape[1] + 1)
    for column in range(len(column_labels)):
        node, _ = place(cosines[row, column], axis)
        cosines[row, column] = slopes[int(row_labels[row] != column_labels[column]), node]
    if diagonal:
        cosines[row, row] = 0
