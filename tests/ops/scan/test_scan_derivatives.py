"""Forward mode and second derivatives: their values, and that the kernels give them."""

from functools import partial

import pytest
import torch
from support import assert_within_contract
from test_scan_options import by_loop, on_pairs

from gradops import gae, linear_scan
from gradops._core.cases import Draw
from gradops.testing.compare import operations_of


def derivatives(function, inputs):
    """Forward mode, and then the second derivative in each of its three orders."""
    moves = tuple(each.cos() for each in inputs)
    every_input = tuple(range(len(inputs)))

    def loss(*inputs):
        return sum(each.sin().sum() for each in function(*inputs))

    def along_moves(gradients):
        return sum((each * move).sum() for each, move in zip(gradients, moves, strict=True))

    gradient = torch.func.grad(loss, every_input)
    return [
        *torch.func.jvp(function, inputs, moves)[1],
        *torch.func.jvp(gradient, inputs, moves)[1],
        *torch.func.grad(lambda *each: torch.func.jvp(loss, each, moves)[1], every_input)(*inputs),
        *torch.func.grad(lambda *each: along_moves(gradient(*each)), every_input)(*inputs),
    ]


@pytest.mark.parametrize("is_complex", [False, True])
@pytest.mark.parametrize(("log_gates", "reverse", "gate_steps"), [(0, 0, 5), (0, 1, 1), (1, 0, 1), (1, 1, 5)])
def test_derivatives_match_those_of_a_loop(on, is_complex, log_gates, reverse, gate_steps):
    draw, parts = Draw(on.device, torch.float64), [2] * is_complex
    resets = on.tensor([[1, 0, 0, 1, 0], [0, 0, 1, 0, 1]], torch.bool)
    inputs = -draw.uniform(2, gate_steps, *parts), draw.normal(2, 5, *parts), draw.normal(2, *parts)

    def found_by(scan):
        def function(gates, x, initial):
            return scan(gates, x, initial=initial, resets=resets, log_gates=log_gates, reverse=reverse)

        return derivatives(on_pairs(function) if is_complex else function, inputs)

    for ours, right in zip(found_by(partial(linear_scan, return_state=True)), found_by(by_loop), strict=True):
        assert_within_contract(ours, right)


def logarithmic_scan(gates, x):
    return linear_scan(gates, x, log_gates=True, initial=1, return_state=True)


def learned_gae(gamma, x):
    return gae(x, x / 2, x / 3, x > 1, dim=0, gamma=gamma, differentiable=True)


def masked_gae(gamma, x):
    return gae(x, x / 2, dim=0, gamma=gamma, mask=x > -1, last_value=1, differentiable=True)


FUNCTIONS = pytest.mark.parametrize("function", [logarithmic_scan, learned_gae, masked_gae])


@FUNCTIONS
def test_no_derivative_unrolls_the_reference(kernels, function):
    """The reference takes more operations for each doubling of the length."""

    def count(length):
        inputs = Draw(kernels.device).uniform(length, high=0.1), Draw(kernels.device).normal(length)
        return len(operations_of(lambda: derivatives(function, inputs)))

    count(3)  # the first call prepares things
    assert count(3) == count(7)


@FUNCTIONS
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16], ids=str)
def test_forward_mode_gives_the_values_of_a_plain_call(on, function, dtype):
    draw = Draw(on.device, dtype)
    inputs = draw.uniform(21, high=0.1), draw.normal(21)
    plain = function(*inputs)
    results, tangents = torch.func.jvp(function, inputs, inputs)
    wide = tuple(each.double() for each in inputs)
    for result, same, tangent, right in zip(
        results, plain, tangents, torch.func.jvp(function, wide, wide)[1], strict=True
    ):
        assert torch.equal(result, same)
        assert_within_contract(tangent.to(dtype), right)
