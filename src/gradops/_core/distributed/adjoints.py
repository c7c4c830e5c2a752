"""Makes the moving of data between ranks differentiable to any order."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

Move = Callable[[Tensor], Tensor]


def moved(tensor: Tensor, there: Move, back: Move) -> Tensor:
    """`there(tensor)`, with `back` as its backward pass. Both are linear, and each is the other's adjoint."""
    return _Moved.apply(tensor, there, back)


class _Moved(torch.autograd.Function):
    @staticmethod
    def forward(tensor: Tensor, there: Move, back: Move) -> Tensor:
        return there(tensor)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, Move, Move], output: Tensor) -> None:
        _, ctx.there, ctx.back = inputs

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return moved(grad, ctx.back, ctx.there), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Tensor:
        # A rule here would be silently zero when nested.
        raise NotImplementedError("forward-mode derivatives do not cross ranks: use reverse mode")
