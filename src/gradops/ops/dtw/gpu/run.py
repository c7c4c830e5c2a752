"""The launches for a block of pairs: a sweep for the value, a sweep back, and a kernel for the result.

A direction adds a sweep in between, for the changes of the weights.
"""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.gpu import Launch
from gradops._core.layout import layout_of
from gradops.ops.dtw.gpu.launch import Task, Wanted, plan_changes, plan_sweep
from gradops.ops.dtw.precision import negligible
from gradops.ops.dtw.problem import Direction, Problem, Results


class Run:
    def __init__(self, problem: Problem, results: Results, wanted: Wanted, chosen: Tensor | None) -> None:
        if problem.y is not None and (problem.x.data_ptr() | problem.y.data_ptr()) % 16:
            # Series are small beside their matrix, and a slice would compile another kernel.
            x, y = (each.clone() if each.data_ptr() % 16 else each for each in (problem.x, problem.y))
            problem = problem._replace(x=x, y=y)
        self.problem, self.results = problem, results
        self.chosen = chosen if chosen is None else chosen.contiguous()
        self.task = Task(
            results.value.shape,
            layout_of(problem.x),
            layout_of(problem.y),
            layout_of(problem.extents),
            problem.below,
            problem.above,
            problem.form,
            problem.manhattan,
            problem.settings is not None or problem.penalty != 0,
            wanted,
            results.by_settings is not None,
            at_least_float32(problem.x.dtype),
        )
        self.sweep = plan_sweep(self.task)

    def fill(self, direction: Direction | None) -> None:
        x, sweep, wanted = self.problem.x, self.sweep, self.task.wanted
        self.state = x.new_zeros(sweep.state_size, dtype=torch.int64)
        self.settings = self._for_each_pair(self.problem.settings)
        if wanted is Wanted.NOTHING:
            self._forward(self._cells() if sweep.ahead else None, None, None)
        elif wanted is Wanted.PATH:
            choices = x.new_empty(sweep.cells_size, dtype=torch.int64)
            self._forward(None, None, choices)
            sweep.finish(self.results.path, self.results.value, self.problem.extents, choices)
        else:
            weights = self._cells()
            self._forward(weights if sweep.ahead else None, weights, None)
            if direction is None:
                self._backward(sweep.backward, weights, None)
            else:
                self._bend(weights, direction)

    def _forward(self, costs: Tensor | None, weights: Tensor | None, choices: Tensor | None) -> None:
        (x, y, extents, *_), sweep = self.problem, self.sweep
        if sweep.ahead:
            sweep.ahead(costs, x, y, None, None, extents, self.chosen)
        pairs = self.results.value, x, y, extents, self.settings
        rest = weights, choices, float(self.problem.gamma), float(self.problem.penalty)
        sweep.forward(*pairs, self.chosen, self.state, costs, *rest)
        if self.task.wanted is not Wanted.NOTHING and self.task.dtype != torch.float64:
            sweep.again(*pairs, None, self.state[sweep.second_state :], None, *rest)

    def _backward(self, launch: Launch, weights: Tensor, changes: Tensor | None) -> None:
        (x, y, extents, *_), (value, by_costs, by_x, by_y, by_settings, _) = self.problem, self.results
        tallies = None if by_settings is None else by_settings.new_zeros(*value.shape, self.sweep.strips, 2)
        least = negligible(self.task.dtype)
        launch(value, extents, self.chosen, self.state, weights, changes, tallies, least)
        if tallies is not None:
            torch.sum(tallies, -2, out=by_settings)
        visits = weights if changes is None else changes
        if by_costs is not None:
            self.sweep.finish(by_costs, extents, self.state, visits)
        elif by_x is not None:
            self.sweep.finish(by_x, by_y, x, y, extents, self.chosen, self.state, visits)

    def _bend(self, weights: Tensor, direction: Direction) -> None:
        (x, y, extents, *_), changes, of_series = self.problem, self._cells(), direction.costs is None
        moves = (direction.x, direction.y) if of_series else (direction.costs, None)
        further = plan_changes(self.task, *map(layout_of, moves))
        further.ahead(changes, *((x, y, *moves) if of_series else (*moves, None, None)), extents, self.chosen)
        settings, gamma = (self.settings, self._for_each_pair(direction.settings)), float(self.problem.gamma)
        further.forward(changes, weights, extents, *settings, self.chosen, self.state, gamma)
        self._backward(further.backward, weights, changes)

        by_x, by_y = self.results.by_x, self.results.by_y
        if of_series and by_x is not None and by_y is not None and not self.problem.manhattan:
            more_x, more_y = torch.empty_like(by_x), torch.empty_like(by_y)
            further.pull(more_x, more_y, *moves, extents, self.chosen, self.state, weights)
            by_x += more_x
            by_y += more_y

    def _cells(self) -> Tensor:
        return self.problem.x.new_empty(self.sweep.cells_size, dtype=self.task.dtype)

    def _for_each_pair(self, settings: Any) -> Tensor | None:
        return settings if settings is None else settings.double().expand(*self.task.batch, 2).contiguous()
