"""The soft-DTW primitives.

A pair's value is one number, so its gradients are worked out with it, while its matrix is at hand, and the
backward pass only scales them. For series, nothing of size N x M is then kept between the passes.

The gradient and the tangent are each other's derivatives, and both move with the inputs by the Hessian.
Third derivatives, which the alignment's second ones are, take the references.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.private.torch import is_plain_eager
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.dtw import reference, shapes
from gradops.ops.dtw.problem import Problem
from gradops.ops.primitive import primitive

INPUTS = "x", "y", "settings"
_MOVES = tuple(f"{name}_move" for name in INPUTS)

ByName = Mapping[str, Tensor | None]


def _sweeping(function: Callable[..., Any], **parts: Any) -> Operator:
    kernels = {each: f"gradops.ops.dtw.{each}:KERNELS.{function.__name__}" for each in ("cpu", "gpu")}
    return primitive(function, **kernels, **parts)


def _saved(saved: Saved) -> Problem:
    return Problem(*[getattr(saved, name) for name in Problem._fields])


def _slopes(saved: Saved) -> tuple[Tensor | None, Tensor | None]:
    """What `dtw` prepared."""
    return (saved.by_x.detach(), saved.by_y.detach()) if saved.prepare else (None, None)


def _gradients(
    grad: Tensor, problem: Problem, slopes: Sequence[Any], wanted: Sequence[str]
) -> dict[str, Tensor]:
    found = {}
    if "x" in wanted or "y" in wanted:
        found["x"], found["y"] = dtw_gradient(grad, *problem, *slopes)
    if "settings" in wanted:
        found["settings"] = dtw_settings_gradient(grad, *problem)
    return {name: each for name, each in found.items() if name in wanted}


def _bent(grad: Tensor, problem: Problem, moves: ByName, wanted: Sequence[str]) -> dict[str, Tensor]:
    """The Hessian times the moves."""
    if not (names := [name for name in INPUTS if name in wanted]) or not _has_any(moves):
        return {}
    found = dtw_hessian(grad, *problem, *map(moves.get, INPUTS), moves.get("costs"))
    return {name: found[INPUTS.index(name)] for name in names}


def _has_any(moves: ByName) -> bool:
    return any(moves.get(name) is not None for name in (*INPUTS, "costs"))


def _derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if saved.wide:
        grad = grad.to(at_least_float32(saved.x.dtype))
    if saved.prepare and saved.settings is None and not torch.is_grad_enabled() and is_plain_eager():
        scale = grad.view(*grad.shape, 1, 1)  # nothing will differentiate this again
        return {name: scale * getattr(saved, f"by_{name}") for name in saved.wanted}
    return _gradients(grad, _saved(saved), _slopes(saved), saved.wanted)


def _tangent(saved: Saved, tangents: ByName) -> Tensor:
    return dtw_tangent(*_saved(saved), *_slopes(saved), *map(tangents.get, INPUTS))


def _slopes_given(saved: Saved) -> tuple[Tensor | None, Tensor | None]:
    return vars(saved).get("slopes_x"), vars(saved).get("slopes_y")


def _gradient_derivative(names: Sequence[str], saved: Saved, *outer: Tensor | None) -> dict[str, Tensor]:
    """Of the gradient by the inputs of these names."""
    problem = _saved(saved)
    moves = {
        name: each for name, each in zip(names, outer, strict=True) if getattr(problem, name) is not None
    }
    found = _bent(saved.grad, problem, moves, saved.wanted)
    if "grad" in saved.wanted and _has_any(moves):
        found["grad"] = dtw_tangent(*problem, *_slopes_given(saved), *map(moves.get, INPUTS))
    return found


def _gradient_tangent(names: Sequence[str], saved: Saved, tangents: ByName) -> tuple[Tensor | None, ...]:
    problem = _saved(saved)
    wanted = [name for name in names if getattr(problem, name) is not None]
    found = _bent(saved.grad, problem, tangents, wanted)
    if (grad := tangents.get("grad")) is not None:
        for name, each in _gradients(grad, problem, _slopes_given(saved), wanted).items():
            found[name] = found[name] + each if name in found else each
    return tuple(map(found.get, names))


def _moves_given(saved: Saved) -> ByName:
    return {name: getattr(saved, move) for name, move in zip(INPUTS, _MOVES, strict=True)}


def _tangent_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    problem = _saved(saved)
    moved = [name for name, move in zip(INPUTS, _MOVES, strict=True) if move in saved.wanted]
    found = _gradients(grad, problem, _slopes_given(saved), moved)
    by_moves = {f"{name}_move": each for name, each in found.items()}
    return by_moves | _bent(grad, problem, _moves_given(saved), saved.wanted)


def _tangent_tangent(saved: Saved, tangents: ByName) -> Tensor:
    problem, batch, total = _saved(saved), saved.out.shape, torch.zeros_like(saved.out)
    if any(move in tangents for move in _MOVES):
        total = dtw_tangent(*problem, *_slopes_given(saved), *map(tangents.get, _MOVES))

    def unshared(tensors: ByName) -> dict[str, Any]:
        """Each pair gets its own, so that the Hessian sums over none."""
        given = {name: each for name in INPUTS if (each := tensors.get(name)) is not None}
        return {name: each.expand(*batch, *each.shape[len(batch) :]) for name, each in given.items()}

    apart, outer = problem._replace(**unshared(problem._asdict())), unshared(tangents)
    for name, each in _bent(torch.ones_like(total), apart, unshared(_moves_given(saved)), [*outer]).items():
        total = total + (each * outer[name]).flatten(len(batch)).sum(-1)
    return total


def _alignment_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if "settings" in saved.wanted:
        return _bent(grad.new_ones(grad.shape[:-2]), _saved(saved), {"costs": grad}, saved.wanted)
    return dict(zip(("x", "y"), dtw_alignment_gradient(grad, *_saved(saved)), strict=True))


def _alignment_tangent(saved: Saved, tangents: ByName) -> Tensor:
    return dtw_alignment_tangent(*_saved(saved), *map(tangents.get, INPUTS))


def _gradient_by(function: Callable[..., Any], *names: str) -> Operator:
    return _sweeping(
        function,
        output=shapes.gradients(*names),
        derivative=partial(_gradient_derivative, names),
        tangent=partial(_gradient_tangent, names),
        saves=lambda call: {f"by_{name}": False for name in names},
    )


dtw = _sweeping(
    reference.dtw,
    output=shapes.value,
    by_products={"by_x": shapes.prepared("x"), "by_y": shapes.prepared("y")},
    derivative=_derivative,
    tangent=_tangent,
    saves=lambda call: {"out": False},
    check_values=lambda *arguments: shapes.check_values(Problem.of_dtw(arguments)),
)

dtw_gradient = _gradient_by(reference.dtw_gradient, "x", "y")

# `dtw` has no result for this one, so it takes a sweep of its own.
dtw_settings_gradient = _gradient_by(reference.dtw_settings_gradient, "settings")

dtw_tangent = _sweeping(
    reference.dtw_tangent,
    output=shapes.numbers,
    derivative=_tangent_derivative,
    tangent=_tangent_tangent,
)

dtw_hessian = _sweeping(reference.dtw_hessian, output=shapes.gradients(*INPUTS))

dtw_alignment = _sweeping(
    reference.dtw_alignment,
    output=shapes.matrices,
    derivative=_alignment_derivative,
    tangent=_alignment_tangent,
    saves=lambda call: {"out": False},
    check_values=lambda *arguments: shapes.check_values(Problem.leading(arguments)),
)

dtw_alignment_gradient = _sweeping(reference.dtw_alignment_gradient, output=shapes.gradients("x", "y"))

dtw_alignment_tangent = _sweeping(reference.dtw_alignment_tangent, output=shapes.matrices)

dtw_path = _sweeping(
    reference.dtw_path,
    output=shapes.paths,
    check_values=lambda *arguments: shapes.check_values(Problem.leading(arguments)),
)
