"""Gradient penalties, where torch offloads or recomputes what a backward pass needs."""

from functools import partial

import pytest
import torch
from support.records import for_every_function, usual
from torch.utils.checkpoint import checkpoint

from gradops._core.cases import Draw
from gradops.testing.compare import differentiable, floating_values


def penalty(function, *inputs):
    loss = floating_values(function, *inputs).sin().sum()
    slopes = torch.autograd.grad(loss, varied(inputs), create_graph=True, materialize_grads=True)
    return sum(each.square().sum() for each in slopes)


def varied(inputs):
    return [each for each in inputs if each.requires_grad]


def gradients(loss, inputs):
    return torch.autograd.grad(loss(*inputs), varied(inputs), materialize_grads=True)


@for_every_function
@pytest.mark.parametrize("saving", ["offloaded", "recomputed"])
def test_second_derivatives_under_saved_tensor_hooks(device, info, saving):
    sample = usual(info)
    inputs, loss = (
        differentiable(sample.inputs(Draw(device, torch.float64))),
        partial(penalty, sample.function),
    )
    expected = gradients(loss, inputs)
    if saving == "offloaded":
        with torch.autograd.graph.save_on_cpu():
            actual = gradients(loss, inputs)
    else:
        actual = gradients(partial(checkpoint, loss, use_reentrant=False), inputs)
    torch.testing.assert_close(actual, expected)
