"""What the kernels that reduce by an index are given.

An *entry* joins a row of a source table to a segment. Tables have the shape (p..., m..., rows, s...), with
`trailing` dimensions s. What is known of each entry has the shape (p..., entries).
"""

from typing import Literal, NamedTuple

from torch import Tensor

Reduction = Literal["sum", "mean", "max", "min", "peak"]
"""A peak is a maximum that is -inf for an empty segment, where the others are 0."""


class Grouping(NamedTuple):
    """The entries' segments. Until they are sorted, there are only `ids`."""

    ids: Tensor
    keys: Tensor | None = None
    """The ids in ascending order."""
    order: Tensor | None = None
    """The entry that each key came from. None if the ids were in order."""
    lengths: Tensor | None = None
    """How many entries each segment has."""

    @property
    def size(self) -> int:
        assert self.lengths is not None
        return self.lengths.shape[-1]

    def lengths_beside(self, table: Tensor, trailing: int) -> Tensor:
        """The lengths, ready to broadcast against a table with a row for each segment."""
        assert self.lengths is not None
        middle = table.ndim - trailing - self.ids.ndim
        return self.lengths.reshape(*self.ids.shape[:-1], *[1] * middle, self.size, *[1] * trailing)


class Gate(NamedTuple):
    """A factor for each element of each entry. Where it is 0 it is closed, and stops even a NaN.

    It follows from the element's *level*, which is x at the entry's source times the entry's weight.

    | kind | factor |
    | "tie" | whether the level is its segment's peak, or NaN |
    | "exp" | exp(level - peak), and 0 for -inf |
    | "level" | the level itself |
    | "kept" | whether the level is not -inf |
    """

    kind: str | None = None
    x: Tensor | None = None
    weight: Tensor | None = None
    peaks: Tensor | None = None


class Terms(NamedTuple):
    """Entry e's term is values[rows[e]] * factors[e] * gate, without the parts that are None."""

    values: Tensor | None
    rows: Tensor | None = None
    factors: Tensor | None = None
    """Like the gate's weight, of shape (p..., entries, h...), where h are the first dimensions of s."""
    gate: Gate = Gate()
    is_transposed: bool = False
    """Whether the terms go from segments to sources, so that `rows` finds the peaks and not x."""

    @property
    def table(self) -> Tensor:
        """One in which `rows` count."""
        table = self.gate.x if self.values is None else self.values
        assert table is not None
        return table

    def heads(self, entries: int) -> int:
        """How many factors or weights an entry has, given the number of entries in all items."""
        given = self.gate.weight if self.factors is None else self.factors
        return given.numel() // entries if given is not None and entries else 1
