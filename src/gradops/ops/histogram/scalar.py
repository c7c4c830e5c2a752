"""The derivatives of a loss that is one number, from two more primitives: its gradient and its curvature."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32
from gradops._core.saved import Saved


@dataclass(frozen=True)
class ScalarLoss:
    """Both functions take what either the loss or its gradient has saved."""

    inputs: Sequence[str]
    """The arguments that get a gradient."""
    gradient: Callable[[Saved, Tensor], Sequence[Tensor]]
    """Of the loss times its second argument, by each input. One that is not `wanted` may be empty."""
    curvature: Callable[[Saved, Sequence[Tensor]], Sequence[Tensor]]
    """As the inputs move: how each gradient does, and last how the loss does."""

    def for_loss(self) -> dict[str, Any]:
        return {
            "derivative": self._derivative,
            "tangent": self._tangent,
            "saves": lambda call: {"out": False},
        }

    def for_gradient(self) -> dict[str, Any]:
        unsaved = dict.fromkeys(self._gradient_names, False)
        return {
            "derivative": self._derivative_of_gradient,
            "tangent": self._tangent_of_gradient,
            "saves": lambda call: unsaved,
        }

    @property
    def _gradient_names(self) -> list[str]:
        return ["out"] if len(self.inputs) == 1 else [f"out{n}" for n in range(len(self.inputs))]

    def _derivative(self, saved: Saved, grad: Tensor) -> dict[str, Tensor]:
        return _wanted(saved, self.inputs, self.gradient(saved, grad))

    def _tangent(self, saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
        inputs = {name: getattr(saved, name) for name in self.inputs}
        wide = {name: each.to(at_least_float32(each.dtype)) for name, each in inputs.items()}
        gradients = self._derivative(
            Saved(**vars(saved) | wide | {"wanted": [*tangents]}), torch.ones_like(saved.out)
        )
        parts = [(each * tangents[name]).flatten(saved.out.ndim).sum(-1) for name, each in gradients.items()]
        return sum(parts, torch.zeros_like(saved.out))

    def _derivative_of_gradient(self, saved: Saved, *moves: Tensor | None) -> dict[str, Tensor]:
        """A Hessian is symmetric, so its product serves both modes."""
        return _wanted(saved, [*self.inputs, "grad"], self.curvature(saved, self._filled(saved, moves)))

    def _tangent_of_gradient(self, saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor | None, ...]:
        *moved, _ = self.curvature(saved, self._filled(saved, [*map(tangents.get, self.inputs)]))
        if "grad" in tangents:
            scaled = self.gradient(Saved(**vars(saved) | {"wanted": self.inputs}), tangents["grad"])
            moved = [*map(torch.add, moved, scaled)]
        results = [getattr(saved, name) for name in self._gradient_names]
        return tuple(each if result.numel() else None for each, result in zip(moved, results, strict=True))

    def _filled(self, saved: Saved, moves: Sequence[Tensor | None]) -> list[Tensor]:
        inputs = [getattr(saved, name) for name in self.inputs]
        return [
            x.new_zeros(()).expand_as(x) if move is None or not move.numel() else move
            for x, move in zip(inputs, moves, strict=True)
        ]


def _wanted(saved: Saved, names: Sequence[str], results: Sequence[Tensor]) -> dict[str, Tensor]:
    return {name: each for name, each in zip(names, results, strict=True) if name in saved.wanted}
