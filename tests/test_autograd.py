"""Derivatives of every order and mode, against finite differences and against each other."""

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from gradops.kit.cases import Draw
from gradops.kit.operator import declared_cases
from gradops.testing.compare import differentiable, run_with_gradients

SMALL = [sample for sample in declared_cases("SAMPLES") if not sample.large]
pytestmark = pytest.mark.parametrize("sample", SMALL, ids=lambda sample: sample.name)


def inputs_of(sample, device, seed=0):
    return sample.inputs(Draw(device, torch.float64, seed))


def test_finite_differences(sample, device):
    inputs = differentiable(inputs_of(sample, device))
    assert torch.autograd.gradcheck(sample.function, inputs, check_forward_ad=True, check_batched_grad=True)


def test_second_derivatives(sample, device):
    torch.manual_seed(0)
    inputs = differentiable(inputs_of(sample, device))
    # Second derivatives may run on the reference, whose GPU sums have no fixed order.
    options = {"fast_mode": True, "check_fwd_over_rev": True, "nondet_tol": 1e-12}
    assert torch.autograd.gradgradcheck(sample.function, inputs, **options)


def test_torch_func(sample, device):
    x, *others = inputs_of(sample, device)

    def function(x):
        return sample.function(x, *others)

    def scalar(x):
        return function(x).nan_to_num().sin().sum()

    jacobian = torch.autograd.functional.jacobian(function, x)
    torch.testing.assert_close(torch.func.jacrev(function)(x), jacobian)
    torch.testing.assert_close(torch.func.jacfwd(function)(x), jacobian)
    hessian = torch.autograd.functional.hessian(scalar, x)
    torch.testing.assert_close(torch.func.hessian(scalar)(x), hessian)
    torch.testing.assert_close(torch.func.jacfwd(torch.func.jacfwd(scalar))(x), hessian)
    torch.testing.assert_close(torch.func.jacrev(torch.func.grad(scalar))(x), hessian)


def test_vmap_over_each_input(sample, device):
    items = [inputs_of(sample, device, seed) for seed in range(3)]
    with_gradient = torch.func.grad_and_value(
        lambda *inputs: sample.function(*inputs).nan_to_num().sin().sum()
    )
    for varied in range(len(items[0])):
        calls = [
            [item[varied] if place == varied else first for place, first in enumerate(items[0])]
            for item in items
        ]
        stacked = [
            torch.stack([item[varied] for item in items], -1) if place == varied else first
            for place, first in enumerate(items[0])
        ]
        in_dims = tuple(-1 if place == varied else None for place in range(len(stacked)))
        expected = [torch.stack(each) for each in zip(*[with_gradient(*call) for call in calls], strict=True)]
        torch.testing.assert_close(torch.vmap(with_gradient, in_dims)(*stacked), expected)


def test_checkpointing_autocast_and_inference_mode(sample, device):
    inputs = sample.inputs(Draw(device))
    expected = run_with_gradients(sample.function, inputs)
    checkpointed = run_with_gradients(
        lambda *inputs: checkpoint(sample.function, *inputs, use_reentrant=False), inputs
    )
    torch.testing.assert_close(checkpointed, expected, rtol=0, atol=0)
    torch.testing.assert_close(run_with_gradients(torch.autocast(device)(sample.function), inputs), expected)
    with torch.inference_mode():
        torch.testing.assert_close(
            sample.function(*[each.clone() for each in inputs]), expected[0], rtol=0, atol=0
        )
