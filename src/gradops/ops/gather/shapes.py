"""The names of a gather's dimensions: out[p, m, z, s] = x[p, m, index[p, z], s], each a group of any rank."""

import math
from typing import NamedTuple

from gradops._core.layout import Ints


class Shapes(NamedTuple):
    batch: Ints
    middle: Ints
    choices: int
    picks: Ints
    trailing: Ints

    @classmethod
    def of_source(cls, x: Ints, index: Ints, middle: int, trailing: int) -> "Shapes":
        axis = len(x) - trailing - 1
        return cls(
            x[: axis - middle], x[axis - middle : axis], x[axis], index[axis - middle :], x[axis + 1 :]
        )

    @classmethod
    def of_result(
        cls, out: Ints, index: Ints, middle: int, trailing: int, picks: int, choices: int
    ) -> "Shapes":
        batch = len(index) - picks
        return cls(
            out[:batch], out[batch : batch + middle], choices, index[batch:], out[len(out) - trailing :]
        )

    @property
    def source(self) -> Ints:
        return (*self.batch, *self.middle, self.choices, *self.trailing)

    @property
    def result(self) -> Ints:
        return (*self.batch, *self.middle, *self.picks, *self.trailing)

    def flat(self) -> tuple[int, int, int, int]:
        """The sizes of p, m, z and s with each group as one dimension."""
        return math.prod(self.batch), math.prod(self.middle), math.prod(self.picks), math.prod(self.trailing)
