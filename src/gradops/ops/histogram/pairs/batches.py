"""Which vectors are paired, and what each backend can work out over their pairs."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

# The GPU's kernels take vectors in whole tiles of this many.
VECTORS = 64
# Each pair's interval is numbered across both sides, and one more number stands for no pair.
MOST_BINS_IN_A_BYTE = 128


class Batches(NamedTuple):
    """Each of x with each reference or, with none, with each other."""

    x: Tensor
    labels: Tensor
    references: Tensor | None = None
    reference_labels: Tensor | None = None

    @property
    def sides(self) -> list[Tensor]:
        return [self.x] if self.references is None else [self.x, self.references]

    @property
    def partner_labels(self) -> Tensor:
        return self.labels if self.reference_labels is None else self.reference_labels


class Pairs(Protocol):
    """The tensors that it takes have a row for each vector of a side, of length at most √2."""

    def directions(self) -> list[tuple[Tensor, Tensor]]:
        """Each side's unit vectors and inverse lengths."""

    def counts(self) -> Tensor:
        """The (..., 2, bins) histograms of the positive and the negative cosines, in float64."""

    def pulls(self, *jobs: tuple[Tensor, list[Tensor]]) -> list[list[Tensor]]:
        """For each job's slopes and rows, and each vector: the sum of its pairs' slopes times its partners' rows."""

    def flows(self, left: Tensor, right: Tensor) -> Tensor:
        """The sum in each interval of the products of x's rows in `left` and their partners' in `right`."""


def interval_type(bins: int, dtype: torch.dtype) -> torch.dtype:
    """Triton cannot compile a float64 product whose operand is looked up by bytes."""
    return torch.uint8 if bins <= MOST_BINS_IN_A_BYTE and dtype != torch.float64 else torch.int32


def kept_intervals(x: Tensor, references: Tensor, bins: int) -> Tensor:
    """Room for the intervals of x's first rows, about as large as float32 references.

    That is all the rows of a batch beside a memory bank, whose backward pass then needs no cosines.
    """
    dtype = interval_type(bins, x.dtype)
    rows = torch.sym_min(x.shape[-2], 4 * x.shape[-1] // dtype.itemsize)
    tiles = ((rows + VECTORS - 1) // VECTORS) * ((references.shape[-2] + VECTORS - 1) // VECTORS)
    return x.new_empty(*x.shape[:-2], tiles * VECTORS**2, dtype=dtype)
