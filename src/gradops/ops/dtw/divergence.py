"""The divergence's three terms, and how both kinds of kernel keep the digits of their difference."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.ops.dtw.precision import float32_resolves, float64_rounding
from gradops.ops.dtw.problem import Direction, Problem, Results

Sweep = Callable[[Problem, Direction | None, Results, Tensor | None], None]
"""Fills the results. If its last argument chooses pairs, it may leave the others' unwritten."""


def terms_of(problem: Problem, direction: Direction | None) -> list[tuple[Problem, Direction | None]]:
    """x with y, x with itself, and y with itself."""
    between = problem._replace(form=problem.form.replace("divergence", ""), x_extents=None, y_extents=None)
    terms, has_band = [(between, direction)], (problem.below, problem.above) != problem.matrix_shape()
    for name, extents in ("x", problem.x_extents), ("y", problem.y_extents):
        series = getattr(problem, name)
        band = min(max(problem.below, problem.above), series.shape[-2] - 1) if has_band else series.shape[-2]
        own = between._replace(x=series, y=series, extents=extents, below=band, above=band)
        move = getattr(direction, name, None)
        terms.append((own, direction and direction._replace(x=move, y=move)))
    return terms


def difference(between: Tensor, of_x: Tensor, of_y: Tensor, out: Tensor | None = None) -> Tensor:
    return torch.sub(between, of_x + of_y, alpha=0.5, out=out)


def combined(terms: Sequence[Any], outs: Results | None = None) -> Results:
    """From each term's `Results`. A self term's two gradients are equal, so one is half their sum."""
    between, of_x, of_y = terms
    found = Results(difference(between.value, of_x.value, of_y.value))
    outs = outs or found
    if between.by_x is not None:
        found = found._replace(
            by_x=torch.sub(between.by_x, of_x.by_x, out=outs.by_x),
            by_y=torch.sub(between.by_y, of_y.by_y, out=outs.by_y),
        )
    if between.by_settings is not None:
        by_settings = difference(between.by_settings, of_x.by_settings, of_y.by_settings, outs.by_settings)
        found = found._replace(by_settings=by_settings)
    return found


def lifted(divergence: Tensor, problem: Problem) -> Tensor:
    """0 where only rounding has made it negative."""
    rounding = float64_rounding(problem.gammas(), sum(problem.matrix_shape()))
    return torch.where(divergence > -rounding, divergence.clamp(min=0), divergence)


def subtract_terms(sweep: Sweep, problem: Problem, direction: Direction | None, results: Results) -> None:
    """Pairs whose terms nearly cancel are swept again in float64. Which those are never leaves the device."""
    divergence = _evaluate(sweep, problem, direction, results, None)
    if problem.x.dtype != torch.float64 and (problem.gamma or problem.settings is not None):
        cancels = divergence.abs() < float32_resolves(problem.gammas(), sum(problem.matrix_shape()))
        if not cancels.is_cpu or cancels.any():
            precise = results.empty_like()
            again = _evaluate(sweep, problem.widened(), direction and direction.widened(), precise, cancels)
            divergence = again.where(cancels, divergence)
            for out, each in zip(results[1:], precise[1:], strict=True):
                if out is not None and each is not None:
                    chosen = cancels.view(*cancels.shape, *[1] * (out.ndim - cancels.ndim))
                    torch.where(chosen, each, out, out=out)
    results.value.copy_(lifted(divergence, problem))


def _evaluate(
    sweep: Sweep, problem: Problem, direction: Direction | None, outs: Results, chosen: Tensor | None
) -> Tensor:
    """Returns the divergence in float64, and fills the other results."""
    found = []
    for term, move in terms_of(problem, direction):
        x, y, batch = term.x, term.y, term.batch_shape()
        own = Results(x.new_empty(batch, dtype=torch.float64))
        if outs.by_x is not None and y is not None:
            own = own._replace(
                by_x=x.new_empty(*batch, *x.shape[-2:]), by_y=x.new_empty(*batch, *y.shape[-2:])
            )
        if outs.by_settings is not None:
            own = own._replace(by_settings=own.value.new_empty(*batch, 2))
        is_shared = chosen is not None and list(chosen.shape) != batch  # several pairs have one self term
        sweep(term, move, own, chosen.sum_to_size(batch) > 0 if chosen is not None and is_shared else chosen)
        found.append(own)
    return combined(found, outs).value
