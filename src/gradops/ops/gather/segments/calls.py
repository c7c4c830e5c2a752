"""The arguments of `reduce_entries`, by name."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.ops.gather.terms import Gate, Grouping, Reduction

SIDES = ("by_source", "by_segment", "by_entry")


class Call(NamedTuple):
    """Entry e has the term by_source[sources[e]] * by_segment[segments[e]] * by_entry[e] * gate.

    The terms are reduced `onto` one of these three sides, whose own factor is None. So the derivative by
    a factor is the same call onto that factor's side, with the gradient as the factor of the first.
    """

    segments: Grouping
    sources: Grouping | None
    """None if each entry has a row of its own. It must be sorted to reduce onto it."""
    trailing: int
    dtype: torch.dtype
    """Of the result."""
    onto: str = "by_segment"
    reduce: Reduction = "sum"
    """Any other than a sum is onto the segments."""
    by_source: Tensor | None = None
    by_segment: Tensor | None = None
    by_entry: Tensor | None = None
    head_dims: int = 0
    """How many of the trailing dimensions `by_entry` and the gate's weight have."""
    gate: Gate = Gate()

    @classmethod
    def of(cls, args: tuple[Any, ...]) -> "Call":
        """From the primitive's arguments."""
        sources = None if args[4] is None else Grouping(*args[4:8])
        return cls(Grouping(*args[:4]), sources, *args[8:-4], Gate(*args[-4:]))  # type: ignore[call-arg]

    def flat(self) -> tuple[Any, ...]:
        """The primitive's arguments."""
        return *self.segments, *(self.sources or [None] * 4), *self[2:-1], *self.gate

    def changed(self, **changes: Any) -> "Call":
        return self._replace(**changes)

    @property
    def table(self) -> Tensor:
        """Any of its tables, which differ only in their number of rows."""
        return next(each for each in (self.by_source, self.by_segment, self.gate.x) if each is not None)

    def result_shape(self) -> list[int]:
        shape, axis, ids = list(self.table.shape), self.table.ndim - self.trailing - 1, self.segments.ids
        if self.onto == "by_entry":
            return [*ids.shape, *shape[axis + 1 : axis + 1 + self.head_dims]]
        side = self.segments if self.onto == "by_segment" else self.sources
        shape[axis] = ids.shape[-1] if side is None else side.size
        return shape
