"""Forward mode and second derivatives run on kernels, and match those of the definitions."""

import pytest
import torch
from support import runner_of
from torch.autograd import forward_ad
from torch.func import grad, jvp

import gradops
from gradops._core.cases import Draw
from gradops._core.signature import Signature
from gradops._core.tolerance import TOLERANCES
from gradops.ops.softmax.entmax.operator import entmax
from gradops.ops.softmax.log_prob.operator import log_prob
from gradops.ops.softmax.operator import softmax
from gradops.testing.compare import assert_close

ROWS = 3


def _first_is_kept(x):
    mask = Draw(x.device).flags(*x.shape, true=0.8)
    mask[:, 0] = True
    return mask


def _policy(x, scale, bias, alpha):
    index = torch.tensor([0, -100, 0], device=x.device)
    return torch.stack(gradops.masked_log_prob(x, index, _first_is_kept(x), scale=scale, return_entropy=True))


FUNCTIONS = {
    "softmax": lambda x, scale, bias, alpha: gradops.masked_softmax(x, bias=bias, scale=scale, causal=True),
    "log": lambda x, scale, bias, alpha: gradops.masked_log_softmax(
        x, _first_is_kept(x), bias=bias, scale=scale, window=x.shape[-1] - 1, fill_value=0
    ),
    "entmax": lambda x, scale, bias, alpha: gradops.masked_entmax(
        x, _first_is_kept(x), alpha=alpha, scale=scale
    ),
    "log_prob": _policy,
}


def _dot(first, second):
    return sum((a * b).sum() for a, b in zip(first, second, strict=True))


def _without_a_graph(loss, inputs, directions):
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(a.clone().requires_grad_(), b)
            for a, b in zip(inputs, directions, strict=True)
        ]
        grads = torch.autograd.grad(loss(*duals), duals, materialize_grads=True)
        tangents = [forward_ad.unpack_dual(each).tangent for each in grads]
    return [torch.zeros_like(a) if b is None else b for a, b in zip(inputs, tangents, strict=True)]


def derivatives(function, inputs, directions):
    """The tangent, and the Hessian times the directions in each order of the two modes."""
    places = tuple(range(len(inputs)))

    def loss(*inputs):
        return (function(*inputs) + 0.3).sin().sum()

    def slope(*inputs):
        return jvp(loss, inputs, directions)[1]

    return {
        "tangent": [jvp(function, inputs, directions)[1]],
        "reverse over reverse": grad(lambda *inputs: _dot(grad(loss, places)(*inputs), directions), places)(
            *inputs
        ),
        "forward over reverse": jvp(grad(loss, places), inputs, directions)[1],
        "forward over plain reverse": _without_a_graph(loss, inputs, directions),
        "reverse over forward": grad(slope, places)(*inputs),
        "forward over forward": [jvp(slope, inputs, directions)[1]],
    }


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("length", [6, 40_001])
def test_they_match_the_definitions_without_running_them(kernels, monkeypatch, name, learned, length):
    draw, length = Draw(kernels.device), min(length, 37) if kernels.interpreted else length
    mask = _first_is_kept(draw.normal(ROWS, length))
    monkeypatch.setitem(globals(), "_first_is_kept", lambda x: mask)
    inputs = (2 * draw.normal(ROWS, length),)
    if learned:
        inputs += (
            draw.uniform(ROWS, 1, low=0.5),
            draw.normal(1, length),
            draw.uniform(ROWS, 1, low=1.1, high=1.4),
        )
    directions = tuple(draw.normal(*each.shape) for each in inputs)

    def function(x, scale=0.7, bias=None, alpha=1.5):
        return FUNCTIONS[name](x, scale, bias, alpha)

    with monkeypatch.context() as patch:
        for primitive in softmax, entmax, log_prob:
            patch.setattr(runner_of(primitive), "op", None)  # so that torch differentiates the reference
            patch.setattr(runner_of(primitive), "kernels", {})
        expected = derivatives(
            function, *[tuple(map(torch.Tensor.double, each)) for each in (inputs, directions)]
        )
    monkeypatch.setattr(
        Signature, "call_reference", lambda self, *_: pytest.fail(f"{self.name}'s reference ran")
    )
    for kind, found in derivatives(function, inputs, directions).items():
        for ours, right in zip(found, expected[kind], strict=True):
            assert_close(kind, ours, right, TOLERANCES[torch.float32][1])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_forward_mode_returns_the_values_of_a_plain_call(on, name):
    x = Draw(on.device).normal(ROWS, 7)

    def function(x):
        return FUNCTIONS[name](x, 0.7, None, 1.5)

    assert torch.equal(jvp(function, (x,), (x,))[0], function(x))
