"""Soft-DTW's primitives in plain PyTorch. They all take the fields of a `Problem`.

`slopes_x` and `slopes_y` are the gradients that `dtw` prepared, if it did. They spare the kernels a sweep.
A move is a change of the input of its name, or None for zeros.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops.ops.dtw.divergence import combined, lifted, terms_of
from gradops.ops.dtw.grid import Grid
from gradops.ops.dtw.kernels import along
from gradops.ops.dtw.problem import Direction, Problem, Results


def dtw(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    wide: bool,
    prepare: bool,
    form: str = "",
    penalty: float = 0.0,
    settings: Tensor | None = None,
    x_extents: Tensor | None = None,
    y_extents: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's value and, if `prepare`, its gradients by x and by y."""
    found = _swept(_problem(locals()), None, prepare)
    nothing, dtype = x.new_empty(*found.value.shape, 0, 0), at_least_float32(x.dtype)
    by_x, by_y = (nothing if each is None else each for each in found.by_inputs()[:2])
    return found.value.to(value_type(x, wide)), by_x.to(dtype), by_y.to(dtype)


def dtw_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str = "",
    penalty: float = 0.0,
    settings: Tensor | None = None,
    x_extents: Tensor | None = None,
    y_extents: Tensor | None = None,
    slopes_x: Tensor | None = None,
    slopes_y: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    return _summed(grad, _problem(locals()), None)[:2]


def dtw_settings_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str,
    penalty: float,
    settings: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
) -> Tensor:
    return _summed(grad, _problem(locals()), None)[2]


def dtw_tangent(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str,
    penalty: float,
    settings: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
    slopes_x: Tensor | None,
    slopes_y: Tensor | None,
    x_move: Tensor | None,
    y_move: Tensor | None,
    settings_move: Tensor | None,
) -> Tensor:
    slopes = _swept(_problem(locals()), None).by_inputs()
    return along(slopes, (x_move, y_move, settings_move), x.ndim - 2).to(at_least_float32(x.dtype))


def dtw_hessian(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str,
    penalty: float,
    settings: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
    x_move: Tensor | None,
    y_move: Tensor | None,
    settings_move: Tensor | None,
    costs_move: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """How the gradients by x, y and the settings change. The costs move only where the series do not."""
    problem = _problem(locals())
    return _summed(grad, problem, Direction.of(problem, x_move, y_move, settings_move, costs_move))


def dtw_alignment(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str = "",
    penalty: float = 0.0,
    settings: Tensor | None = None,
    x_extents: Tensor | None = None,
    y_extents: Tensor | None = None,
) -> Tensor:
    return Grid(_problem(locals())).alignment().to(at_least_float32(x.dtype))


def dtw_alignment_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str = "",
    penalty: float = 0.0,
    settings: Tensor | None = None,
    x_extents: Tensor | None = None,
    y_extents: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """The alignment's Jacobian is a Hessian, so it is symmetric: the costs move by grad."""
    problem = _problem(locals())
    return _summed(grad.new_ones(grad.shape[:-2]), problem, Direction(grad))[:2]


def dtw_alignment_tangent(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str,
    penalty: float,
    settings: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
    x_move: Tensor | None,
    y_move: Tensor | None,
    settings_move: Tensor | None,
) -> Tensor:
    problem = _problem(locals())
    grid = Grid(problem, Direction.of(problem, x_move, y_move, settings_move))
    return grid.alignment().to(at_least_float32(x.dtype))


def dtw_path(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    form: str,
    penalty: float,
    settings: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
) -> Tensor:
    return Grid(_problem(locals())).path()


def value_type(x: Tensor, wide: bool) -> torch.dtype:
    return widest_float(x.device) if wide else at_least_float32(x.dtype)


def _problem(arguments: Mapping[str, Any]) -> Problem:
    return Problem._make(arguments[name] for name in Problem._fields)


def _swept(problem: Problem, direction: Direction | None, differentiates: bool = True) -> Results:
    if "divergence" not in problem.form:
        grid = Grid(problem, direction)
        return grid.gradients() if differentiates else Results(grid.value)
    wide = widest_float(problem.x.device)  # so that the terms' gradients are rounded only after they cancel
    problem = problem._replace(x=problem.x.to(wide), y=problem.y if problem.y is None else problem.y.to(wide))
    found = combined([_swept(*term, differentiates) for term in terms_of(problem, direction)])
    # Mending the rounding must not take the derivatives away.
    value, is_mended = found.value, lifted(found.value.detach(), problem) > found.value
    return found._replace(value=torch.where(is_mended, value - value.detach(), value))


def _summed(grad: Tensor, problem: Problem, direction: Direction | None) -> tuple[Tensor, Tensor, Tensor]:
    """By x, y and the settings. One that the problem lacks gets no elements."""

    def total(slopes: Tensor | None, like: Tensor | None) -> Tensor:
        if slopes is None or like is None:
            return grad.new_empty(*grad.shape, 0, 0)
        weights = grad.view(*grad.shape, *[1] * (slopes.ndim - grad.ndim))
        return (weights * slopes).sum_to_size(like.shape).to(like.dtype)

    by_x, by_y, by_settings = _swept(problem, direction).by_inputs()
    return total(by_x, problem.x), total(by_y, problem.y), total(by_settings, problem.settings)
