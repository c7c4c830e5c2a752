"""Differentiating a plain PyTorch function inside a backward pass."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.private.torch import is_transforming, with_autograd


def vjp(
    function: Callable[[Sequence[Any]], Sequence[Tensor]],
    inputs: Sequence[Any],
    wanted: Sequence[int],
    grads: Sequence[Tensor],
) -> list[Tensor]:
    """The gradients of the inputs in the `wanted` places, from one for each result.

    It avoids torch.func where it can, which refuses saved-tensor hooks, and an autograd function whose
    forward takes `ctx`.
    """

    def of_wanted(*varied: Tensor) -> Sequence[Tensor]:
        given = dict(zip(wanted, varied, strict=True))
        return function([given.get(place, each) for place, each in enumerate(inputs)])

    varied = [inputs[place] for place in wanted]
    if is_transforming():
        return [*torch.func.vjp(of_wanted, *varied)[1]([*grads])]
    differentiate = functools.partial(torch.autograd.grad, create_graph=torch.is_grad_enabled())
    with with_autograd():
        varied = [x.view_as(x) if x.requires_grad else x.clone().requires_grad_() for x in varied]
        used = [pair for pair in zip(of_wanted(*varied), grads, strict=True) if pair[0].requires_grad]
        if not used:
            return [*map(torch.zeros_like, varied)]
        results, grads = zip(*used, strict=True)
        return [*differentiate(results, varied, grads, materialize_grads=True)]
