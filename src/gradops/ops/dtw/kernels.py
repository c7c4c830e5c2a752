"""The primitives' kernels, which both backends build on their own sweep."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops.ops.dtw.blocks import Block, blocks, part
from gradops.ops.dtw.divergence import Sweep, subtract_terms
from gradops.ops.dtw.problem import FIELDS, Direction, Problem, Results

# Where pairs share a series, their own gradients are worked out for this many cells at a time.
CELLS_A_BLOCK = 1 << 25

ByInputs = Sequence[Tensor | None]
"""Something for each of a problem's x, y and settings."""


class Kernels:
    """Each method takes the arguments of the reference of its name, and then the outputs to fill."""

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep

    def dtw(self, *arguments: Any) -> None:
        value, by_x, by_y = arguments[-3:]
        problem, results = Problem.of_dtw(arguments), Results(value)
        if by_x is not None and by_x.numel():
            results = Results(value, by_x) if problem.y is None else Results(value, None, by_x, by_y)
        self._fill(problem, None, results)

    def dtw_gradient(self, grad: Tensor, *arguments: Any) -> None:
        problem, (slopes_x, slopes_y, by_x, by_y) = _split(arguments)
        if slopes_x is None:
            self._sum(grad, problem, None, (by_x, by_y, None))
        else:
            _weigh(grad, (slopes_x, slopes_y), (by_x, by_y))

    def dtw_settings_gradient(self, grad: Tensor, *arguments: Any) -> None:
        problem, (by_settings,) = _split(arguments)
        self._sum(grad, problem, None, (None, None, by_settings))

    def dtw_tangent(self, *arguments: Any) -> None:
        problem, (slopes_x, slopes_y, *moves, out) = _split(arguments)
        if slopes_x is not None and moves[-1] is None:
            out.copy_(along((slopes_x, slopes_y, None), moves, out.ndim))
            return
        for block in _blocks(problem, moves):
            own = [part(block, each) for each in moves]
            part(block, out).copy_(along(self._slopes(part(block, problem), None, own), own, out.ndim))

    def dtw_hessian(self, grad: Tensor, *arguments: Any) -> None:
        problem, (*moves, by_x, by_y, by_settings) = _split(arguments)
        outs = by_x, by_y, None if problem.settings is None else by_settings
        self._sum(grad, problem, Direction.of(problem, *moves), outs)

    def dtw_alignment(self, *arguments: Any) -> None:
        problem, (out,) = _split(arguments)
        self._fill(problem, None, Results(out.new_empty(out.shape[:-2]), out))

    def dtw_alignment_gradient(self, grad: Tensor, *arguments: Any) -> None:
        problem, (by_x, by_y) = _split(arguments)
        self._sum(None, problem, Direction(grad), (by_x, by_y, None))

    def dtw_alignment_tangent(self, *arguments: Any) -> None:
        problem, (*moves, out) = _split(arguments)
        self._fill(problem, Direction.of(problem, *moves), Results(out.new_empty(out.shape[:-2]), out))

    def dtw_path(self, *arguments: Any) -> None:
        problem, (out,) = _split(arguments)
        value = out.new_empty(out.shape[:-2], dtype=at_least_float32(problem.x.dtype))
        self._fill(problem, None, Results(value, path=out))

    def _fill(self, problem: Problem, direction: Direction | None, results: Results) -> None:
        if "divergence" in problem.form:
            subtract_terms(self._sweep, problem, direction, results)
        else:
            self._sweep(problem, direction, results, None)

    def _sum(
        self, grad: Tensor | None, problem: Problem, direction: Direction | None, outs: ByInputs
    ) -> None:
        """Adds up the pairs' own gradients, each times its `grad`."""
        if (cuts := _blocks(problem, outs)) == [()]:
            _weigh(grad, self._slopes(problem, direction, outs), outs)
            return
        totals = [out if out is None else out.zero_() for out in outs]
        for block in cuts:
            own = [part(block, each) for each in totals]
            _add(part(block, grad), self._slopes(part(block, problem), part(block, direction), outs), own)

    def _slopes(self, problem: Problem, direction: Direction | None, wanted: ByInputs) -> ByInputs:
        """Each pair's own gradients."""
        value = problem.x.new_empty(problem.batch_shape(), dtype=at_least_float32(problem.x.dtype))
        found = [value.new_empty(*value.shape, *each.shape[-2:]) for each in _differentiated(problem, wanted)]
        results = Results(value, *found) if problem.y is None else Results(value, None, *found)
        if wanted[2] is not None:
            results = results._replace(by_settings=value.new_empty(*value.shape, 2, dtype=torch.float64))
        if value.numel():
            self._fill(problem, direction, results)
        return results.by_inputs()


def along(slopes: ByInputs, moves: ByInputs, batch_rank: int) -> Tensor:
    """How each pair's value changes. Where a slope is 0, as in the padding, the move may be anything."""
    terms = [
        (slope * torch.where(slope == 0, 0, move)).flatten(batch_rank).sum(-1)
        for slope, move in zip(slopes, moves, strict=True)
        if slope is not None and move is not None
    ]
    return sum(terms[1:], terms[0])


def _split(arguments: Sequence[Any]) -> tuple[Problem, Sequence[Any]]:
    return Problem.leading(arguments), arguments[FIELDS:]


def _differentiated(problem: Problem, wanted: ByInputs) -> list[Tensor]:
    """The two series' gradients come together."""
    is_wanted = wanted[0] is not None or wanted[1] is not None
    return [each for each in (problem.x, problem.y) if each is not None and is_wanted]


def _blocks(problem: Problem, wanted: ByInputs) -> list[Block]:
    batch, inputs = problem.batch_shape(), _differentiated(problem, wanted)
    if all(list(each.shape[:-2]) == batch for each in inputs):
        return [()]
    (rows, columns), entries = problem.matrix_shape(), sum(math.prod(each.shape[-2:]) for each in inputs)
    return [
        *blocks(batch, CELLS_A_BLOCK // (rows * min(columns, problem.below + 1 + problem.above) + entries))
    ]


def _add(grad: Tensor | None, slopes: ByInputs, totals: ByInputs) -> None:
    for each, total in zip(slopes, totals, strict=True):
        if each is not None and total is not None:
            total += _times(grad, each, each).sum_to_size(total.shape)


def _weigh(grad: Tensor | None, slopes: ByInputs, outs: ByInputs) -> None:
    for each, out in zip(slopes, outs, strict=True):
        if each is not None and out is not None and out.numel():
            if grad is not None and each.shape == out.shape:
                _times(grad, each, out)
            else:
                out.copy_(_times(grad, each).sum_to_size(out.shape))


def _times(grad: Tensor | None, slopes: Tensor, out: Tensor | None = None) -> Tensor:
    if grad is None:
        return slopes
    return torch.mul(slopes, grad.view(*grad.shape, *[1] * (slopes.ndim - grad.ndim)), out=out)
