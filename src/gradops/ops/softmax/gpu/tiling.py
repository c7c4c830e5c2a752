"""What a kernel is compiled for."""

import dataclasses
from typing import Any


@dataclasses.dataclass(frozen=True)
class Tiling:
    FORM: Any
    """The kernel's own constants."""
    SUMS: int
    """How many it adds up for each row."""
    FLOAT: Any
    INDEX: Any
    THREADS: int
    OUTER: int
    COLUMNS: int
    INNER: int
    USED: int
    """No row reaches the columns from here on, so the compiler drops their work and their registers."""
    ALONG: int
    ACROSS: int
    """How many neighbours a thread loads at once, along a row and across rows."""
    EDGE: int
    """A row's body starts on a multiple of this. It is 1 if the rows need no edges."""
    TURNED: bool
    """Whether a tile is turned around in shared memory, so that each thread has a whole row."""
    ONE_TILE: bool
    CAUSAL: bool
    WINDOWED: bool
    LIMITED: bool
    """Whether a row may keep fewer cells than it has."""
    SPLIT: bool
    """Whether a program takes one segment of its rows."""
    STAGE: str = "whole"
    """Or for split rows, "summarise", "merge" and "write"."""
    IS_LAST: bool = True
    """Whether this stage gives the results."""
    SEGMENTS: int = 1
    """How many summaries are merged, rounded up to a power of two."""
    EVICTION: str = ""

    @property
    def AGAIN(self) -> "Tiling":
        """For a second sweep, whose tiles must not push those that are still to come out of the cache."""
        return dataclasses.replace(self, EVICTION="evict_first") if self.SUMS else self

    @property
    def DEPTH(self) -> int:
        """A vector along a row lies on the inner axis, so that the body's layout also suits narrow tiles."""
        return self.ALONG if self.ALONG > 2 else 1

    @property
    def THREADS_A_ROW(self) -> int:
        return max(self.THREADS * self.ACROSS // (self.OUTER * self.INNER), 1)
