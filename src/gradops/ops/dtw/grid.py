"""The reference's view of a problem: a grid of costs and tolls, and the results of sweeping it.

A subsequence gets one more row at each end, along which a path moves for nothing. So every path goes from
corner to corner.
"""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops.ops.dtw import diagonals
from gradops.ops.dtw.problem import Direction, Problem, Results, with_zeros_apart


class Grid:
    """Everything here is in the widest type."""

    def __init__(self, problem: Problem, direction: Direction | None = None) -> None:
        self.features = problem.x.shape[-1]
        self.problem, self.direction = with_zeros_apart(problem, direction)
        self.wide, device = widest_float(problem.x.device), problem.x.device
        self.shape = *problem.batch_shape(), *problem.matrix_shape()
        self.spare = int("subsequence" in problem.form)
        self.gamma: float | Tensor = problem.gamma
        penalty: float | Tensor = problem.penalty
        if problem.settings is not None:
            self.gamma, penalty = problem.settings[..., None, None].unbind(-3)

        rows, columns, below, above = self._limits()
        self.i = torch.arange(-self.spare, self.shape[-2] + self.spare, device=device)[:, None]
        self.j = torch.arange(self.shape[-1], device=device)
        self.is_real = ((self.i >= 0) & (self.i < rows)).expand(*self.shape[:-2], len(self.i), len(self.j))
        in_band = (-below <= self.j - self.i) & (self.j - self.i <= above) & (self.j < columns)
        self.allowed = self._inner(self.is_real & in_band)
        is_spare = ~self.is_real & (self.j < columns) & (self.i < rows + self.spare)
        costs = torch.where(self.is_real & in_band, self._padded(self._costs()), math.inf)
        costs = costs.masked_fill(is_spare, 0)

        self.is_end = (self.i == rows - 1 + self.spare) & (self.j == columns - 1)
        gamma = self.gamma[..., 0] if isinstance(self.gamma, Tensor) else self.gamma
        totals, self.weights = diagonals.accumulate(costs, self._tolls(penalty), gamma)
        value = torch.where(self.is_end, totals, 0).sum((-2, -1))
        self.value = torch.where(value == math.inf, math.inf, value)

    def alignment(self) -> Tensor:
        visits = self._inner(self._visits if self.direction is None else self._visits_and_flows[0])
        visits = torch.where(self.value.isnan()[..., None, None], math.nan, visits)
        return torch.where(self.allowed, visits, 0)

    def gradients(self) -> Results:
        """By the costs or else by both series, and by the settings if there are any."""
        x, y, direction = self.problem.x, self.problem.y, self.direction
        by_settings = None
        if self.problem.settings is not None:
            flows = self._visits_and_flows[1]
            sums = [(flows * each).sum((0, -2, -1)) for each in (self._log_weights, self._is_penalised)]
            by_settings = torch.where(self.value.isnan()[..., None], math.nan, torch.stack(sums, -1))
        if y is None:
            return Results(self.value, self.alignment(), by_settings=by_settings)
        by_x, by_y = self._pulls(self.alignment(), x, y)
        if direction and direction.x is not None and direction.y is not None and not self.problem.manhattan:
            visits = torch.where(self.allowed, self._inner(self._visits), 0)
            more_x, more_y = self._pulls(visits, direction.x, direction.y)
            by_x, by_y = by_x + more_x, by_y + more_y
        return Results(self.value, None, by_x, by_y, by_settings)

    def path(self) -> Tensor:
        """Where gamma is 0."""
        up, left, between = (self.weights > 0).unbind()
        between = between & ~(up & ("stays" in self.problem.form))
        left = left & ~between & ~(up & self.is_real)  # along the last spare row, the first end wins
        choices = torch.stack([~left & ~between, left, between]).to(self.wide)
        ends = self.is_end & (self.value < math.inf)[..., None, None]
        visits = self._inner(diagonals.distribute(ends.to(self.wide), choices) * self.is_real).long()
        # A path has at most one cell on each anti-diagonal.
        i, j, is_met = (diagonals.by_diagonal(visits * each) for each in (self._inner(self.i), self.j, 1))
        cells = torch.where(is_met[..., None] > 0, torch.stack([i, j], -1), -1)
        return cells.take_along_dim(is_met.argsort(descending=True, stable=True)[..., None], -2)

    @cached_property
    def _visits(self) -> Tensor:
        ends = self.is_end & (self.value != math.inf)[..., None, None]
        return diagonals.distribute(ends.to(self.wide), self.weights)

    @cached_property
    def _visits_and_flows(self) -> tuple[Tensor, Tensor]:
        """How often each cell is visited and each step taken, or with a direction how that changes."""
        if self.direction is None:
            return self._visits, self._visits * self.weights
        toll_moves = torch.zeros_like(self.weights)
        if self.direction.settings is not None:
            gamma, penalty = self.direction.settings[..., None, None].unbind(-3)
            toll_moves = gamma * self._log_weights + penalty * self._is_penalised
        changes = diagonals.follow(self.weights, self._padded(self._moves(self.direction)), toll_moves)
        if isinstance(self.gamma, Tensor):
            changes = changes / torch.where(self.gamma == 0, math.inf, self.gamma)
        else:
            changes = changes / (self.gamma or math.inf)
        shifted = self._visits * torch.where(self._visits == 0, 0, changes)
        visits = diagonals.distribute(diagonals.arrivals(shifted), self.weights)
        return visits, visits * self.weights + shifted

    @cached_property
    def _log_weights(self) -> Tensor:
        return torch.where(self.weights == 0, 1, self.weights).log()

    @cached_property
    def _is_penalised(self) -> Tensor:
        return torch.stack([self.is_real & (self.i > 0), self.is_real, torch.zeros_like(self.is_real)])

    def _tolls(self, penalty: float | Tensor) -> Tensor | None:
        is_monotonic = "monotonic" in self.problem.form
        if not (is_monotonic or self.spare or isinstance(penalty, Tensor) or penalty):
            return None
        crosses = (self.is_real & (self.i > 0)) | ((self.i == -self.spare) & (self.j == 0))
        is_open = torch.stack([torch.ones_like(crosses), ~(self.is_real & is_monotonic), crosses])
        return torch.where(is_open, self._is_penalised.to(self.wide) * penalty, math.inf)

    def _costs(self) -> Tensor:
        x, y = self.problem.x, self.problem.y
        if y is None:
            costs = torch.where(x == -math.inf, math.nan, x).to(self.wide).expand(self.shape)
        else:
            costs = x.new_zeros(self.shape, dtype=self.wide)
            for feature in range(x.shape[-1]):
                gaps = self._gaps(x, y, feature)
                is_infinite = gaps.isinf()
                gaps = torch.where(is_infinite, 0, gaps)  # or 0 times inf would spoil the gradient
                terms = gaps.abs() if self.problem.manhattan else gaps * gaps
                costs = costs + torch.where(is_infinite, math.inf, terms)
        if self.problem.extents is not None:
            is_valid = self._has_valid_lengths(self.problem.extents)[..., None, None]
            costs = torch.where(is_valid, costs, math.nan)
        if isinstance(self.gamma, Tensor) and self.problem.settings is not None:
            is_valid = (self.gamma >= 0) & self.problem.settings.isfinite().all(-1)[..., None, None]
            costs = torch.where(is_valid, costs, math.nan)
        return costs

    def _moves(self, direction: Direction) -> Tensor:
        """Of the costs."""
        x, y = self.problem.x, self.problem.y
        if y is None or direction.x is None or direction.y is None:
            assert direction.costs is not None
            return torch.where(self.allowed, direction.costs.to(self.wide), 0)
        moves = x.new_zeros(self.shape, dtype=self.wide)
        for feature in range(x.shape[-1]):
            moves = moves + self._slopes(x, y, feature) * self._gaps(direction.x, direction.y, feature)
        return moves

    def _pulls(self, visits: Tensor, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        by_x, by_y = [visits[..., :0]], [visits.mT[..., :0]]
        for feature in range(self.features):
            pulls = visits * self._slopes(x, y, feature)
            by_x.append(pulls.sum(-1, keepdim=True))
            by_y.append(-pulls.mT.sum(-1, keepdim=True))
        return torch.cat(by_x, -1), torch.cat(by_y, -1)

    def _slopes(self, x: Tensor, y: Tensor, feature: int) -> Tensor:
        gaps = self._gaps(x, y, feature)
        return gaps.sign() if self.problem.manhattan else 2 * torch.where(gaps.isinf(), 0, gaps)

    def _gaps(self, x: Tensor, y: Tensor, feature: int) -> Tensor:
        gaps = x[..., :, None, feature].to(self.wide) - y[..., None, :, feature].to(self.wide)
        return torch.where(self.allowed, gaps, 0)

    def _limits(self) -> list[Tensor | int]:
        """Each pair's N, M, below and above. A pair with a bad length has the shared ones."""
        shared, extents = (*self.shape[-2:], self.problem.below, self.problem.above), self.problem.extents
        if extents is None:
            return list(shared)
        valid = self._has_valid_lengths(extents)
        return [torch.where(valid, extents[..., k], shared[k])[..., None, None] for k in range(4)]

    def _has_valid_lengths(self, extents: Tensor) -> Tensor:
        rows, columns = extents[..., 0], extents[..., 1]
        return (rows >= 1) & (rows <= self.shape[-2]) & (columns >= 1) & (columns <= self.shape[-1])

    def _padded(self, matrix: Tensor) -> Tensor:
        return F.pad(matrix, (0, 0, self.spare, self.spare))

    def _inner(self, matrix: Tensor) -> Tensor:
        return matrix.narrow(-2, self.spare, self.shape[-2])
