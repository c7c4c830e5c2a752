"""What a sweep is given and what it gives, on every backend."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

LONGEST_ON_GPU = 2**29  # so that a row, a band and a column add up within 32 bits
WIDE, PREPARE = 7, 8  # their places among the arguments of `dtw`


def matrix_shape(x: Tensor, y: Tensor | None) -> tuple[int, int]:
    return x.shape[-2], x.shape[-1] if y is None else y.shape[-2]


class Problem(NamedTuple):
    """A batch of pairs to align: the arguments that the primitives share, in their order."""

    x: Tensor
    """(..., N, d), or where y is None the costs, (..., N, M)."""
    y: Tensor | None
    extents: Tensor | None
    """(..., 4): each pair's own N, M, below and above, which are at most the shared ones."""
    below: int
    above: int
    """A path keeps to the diagonals -below <= j - i <= above. N and M mean that there is no band."""
    gamma: float
    manhattan: bool
    form: str = ""
    """Any of these words:

    cosine: frames are unit or zero vectors, and a zero vector is at a squared distance of 2 from all.
    monotonic: no step goes along a row.
    subsequence: a path starts anywhere in the first row, and ends anywhere in the last.
    divergence: less half the value of each series with itself.
    stays: among tied predecessors, a best path takes the one above before the diagonal one.
    """
    penalty: float = 0.0
    settings: Tensor | None = None
    """(..., 2): gamma and the penalty, in the place of the two numbers."""
    x_extents: Tensor | None = None
    y_extents: Tensor | None = None
    """The extents of a divergence's two self terms."""

    @staticmethod
    def leading(arguments: Sequence[Any]) -> "Problem":
        return Problem._make(arguments[:FIELDS])

    @staticmethod
    def of_dtw(arguments: tuple[Any, ...]) -> "Problem":
        """`dtw` has `wide` and `prepare` in the middle, where saved programs pass them."""
        return Problem._make(arguments[:WIDE] + arguments[PREPARE + 1 : FIELDS + 2])

    def for_dtw(self, prepare: bool) -> tuple[Any, ...]:
        return *self[:WIDE], False, prepare, *self[WIDE:]

    def batch_shape(self) -> list[int]:
        sizes = list(self.x.shape[:-2])
        for other in self.y, self.extents, self.settings:
            if other is not None:
                sizes = [other.shape[dim] if size == 1 else size for dim, size in enumerate(sizes)]
        return sizes

    def matrix_shape(self) -> tuple[int, int]:
        return matrix_shape(self.x, self.y)

    def gammas(self) -> float | Tensor:
        return self.gamma if self.settings is None else self.settings[..., 0]

    def widened(self) -> "Problem":
        return self._replace(x=self.x.double(), y=self.y if self.y is None else self.y.double())


FIELDS = len(Problem._fields)


class Direction(NamedTuple):
    """A change of the costs or else of both series, and perhaps of the settings."""

    costs: Tensor | None = None
    x: Tensor | None = None
    y: Tensor | None = None
    settings: Tensor | None = None

    @staticmethod
    def of(
        problem: Problem,
        x: Tensor | None,
        y: Tensor | None,
        settings: Tensor | None,
        costs: Tensor | None = None,
    ) -> "Direction":
        """From the moves of the problem's x, y and settings and of its costs, where None is zeros."""
        if costs is not None:
            return Direction(costs, settings=settings)
        x = torch.zeros_like(problem.x) if x is None else x
        if problem.y is None:
            return Direction(x, settings=settings)
        return Direction(None, x, torch.zeros_like(problem.y) if y is None else y, settings)

    def widened(self) -> "Direction":
        return Direction(*[each if each is None else each.double() for each in self])


class Results(NamedTuple):
    """For each pair, or None where not wanted. Given a direction, each gradient is its change along that."""

    value: Tensor
    by_costs: Tensor | None = None
    """The alignment. It is never wanted together with the gradients of the series."""
    by_x: Tensor | None = None
    by_y: Tensor | None = None
    by_settings: Tensor | None = None
    path: Tensor | None = None

    def by_inputs(self) -> tuple[Tensor | None, Tensor | None, Tensor | None]:
        """By the problem's x, y and settings."""
        return self.by_x if self.by_costs is None else self.by_costs, self.by_y, self.by_settings

    def empty_like(self, dtype: torch.dtype | None = None) -> "Results":
        """Room for the same results, with those that are floating in this type."""
        fields: list[Any] = [
            each
            if each is None
            else torch.empty_like(each, dtype=dtype if each.is_floating_point() else None)
            for each in self
        ]
        return Results(*fields)


def with_zeros_apart(problem: Problem, direction: Direction | None) -> tuple[Problem, Direction | None]:
    """For the cosine, two more features give each side's zero vectors a direction of their own."""
    x, y = problem.x, problem.y
    if y is None or "cosine" not in problem.form:
        return problem, direction
    x, y = (
        torch.cat([units, F.pad((units == 0).all(-1, keepdim=True).to(units.dtype), padding)], -1)
        for units, padding in ((x, (0, 1)), (y, (1, 0)))
    )
    if direction is not None and direction.x is not None and direction.y is not None:
        direction = direction._replace(x=F.pad(direction.x, (0, 2)), y=F.pad(direction.y, (0, 2)))
    return problem._replace(x=x, y=y, form=problem.form.replace("cosine", "")), direction
