"""Which vectors are paired, and what each backend can work out over their pairs."""

from typing import NamedTuple, Protocol

from torch import Tensor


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
        """For each job of slopes and rows: each vector's sum of its partners' rows times their slopes."""

    def flows(self, left: Tensor, right: Tensor) -> Tensor:
        """The sum in each interval of the products of x's rows in `left` and their partners' in `right`."""
