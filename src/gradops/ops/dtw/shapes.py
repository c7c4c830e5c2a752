"""The primitives' shape rules, and their checks of values on the CPU."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.definition import ShapeRule, like_first
from gradops.ops.dtw.problem import PREPARE, WIDE, Problem
from gradops.ops.dtw.reference import value_type


def value(*arguments: Any) -> Tensor:
    problem = Problem.of_dtw(arguments)
    return problem.x.new_empty(problem.batch_shape(), dtype=value_type(problem.x, arguments[WIDE]))


def prepared(name: str) -> ShapeRule:
    def rule(*arguments: Any) -> Tensor:
        like = getattr(problem := Problem.of_dtw(arguments), name)
        return _for_each_pair(
            problem, *like.shape[-2:] if arguments[PREPARE] and like is not None else (0, 0)
        )

    return rule


def gradients(*names: str) -> dict[str, ShapeRule]:
    def rule_of(name: str) -> ShapeRule:
        def rule(grad: Tensor, *arguments: Any) -> Tensor:
            like = getattr(Problem.leading(arguments), name)
            return grad.new_empty(*grad.shape, 0, 0) if like is None else like_first(like)

        return rule

    return {f"by_{name}": rule_of(name) for name in names}


def numbers(*arguments: Any) -> Tensor:
    return _for_each_pair(Problem.leading(arguments))


def matrices(*arguments: Any) -> Tensor:
    problem = Problem.leading(arguments)
    return _for_each_pair(problem, *problem.matrix_shape())


def paths(*arguments: Any) -> Tensor:
    problem = Problem.leading(arguments)
    return problem.x.new_empty(*problem.batch_shape(), sum(problem.matrix_shape()) - 1, 2, dtype=torch.int64)


def _for_each_pair(problem: Problem, *shape: int) -> Tensor:
    return problem.x.new_empty(*problem.batch_shape(), *shape, dtype=at_least_float32(problem.x.dtype))


def check_lengths(name: str, lengths: Tensor, padded: int) -> None:
    if not (valid := (lengths >= 1) & (lengths <= padded)).all():
        raise ValueError(
            f"{name} must be from 1 to the padded size {padded}, got {lengths[~valid][0].item()}"
        )


def check_values(problem: Problem) -> None:
    if problem.extents is not None:
        rows, columns = problem.matrix_shape()
        check_lengths("x_lengths", problem.extents[..., 0], rows)
        check_lengths("y_lengths", problem.extents[..., 1], columns)
    if problem.settings is not None:
        gammas, penalties = problem.settings.detach().unbind(-1)
        if not (valid := (gammas >= 0) & gammas.isfinite()).all():
            raise ValueError(f"gamma must be at least 0 and finite, got {gammas[~valid][0].item()}")
        if not (valid := penalties.isfinite()).all():
            raise ValueError(f"warp_penalty must be finite, got {penalties[~valid][0].item()}")
