"""A step that cannot be compiled, or a call that can be misread, raises and says why."""

import math
import random

import numpy as np
import pytest
import torch
from support.steps import neuron, smooth

import gradops

X = torch.ones(2, 3)
WEIGHT = torch.ones(3)


def assign_under_a_mask(h, x):
    h = h + x
    h[h > 1] -= 1
    return h, h


def branch(h, x):
    if x > 0:
        h = h + x
    return h, h


@pytest.mark.parametrize(
    ("step", "operation", "line", "way_out"),
    [
        (lambda h, x: (h + x.sum(), h), "sum", "x.sum()", "before the call"),
        (lambda h, x: (h + x.softmax(-1), h), "softmax", "x.softmax(-1)", "gradops.kit"),
        (lambda h, x: (h + x.flip(-1), h), "flip", "x.flip(-1)", "gradops.kit"),
        (lambda h, x: (h + x[..., 0], h), "select", "x[..., 0]", "before the call"),
        (branch, "item", "if x > 0:", "torch.where"),
        (lambda h, x: (h + math.exp(x.detach()), h), "item", "math.exp", "not math's"),
        (lambda h, x, n=2: (sum([x for _ in range(n)], h), h), "item", "range(n)", "functools.partial"),
        (lambda h, x: (h + torch.randn_like(x), h), "randn_like", "torch.randn_like(x)", "pass them"),
        (lambda h, x: (torch.dropout(h + x, 0.5, True), h), "bernoulli", "torch.dropout", "pass them"),
        (lambda h, x: (h + WEIGHT * x, h), "mul", "WEIGHT * x", "Pass that tensor as an argument"),
        (assign_under_a_mask, "index", "h[h > 1] -= 1", "torch.where"),
        (lambda h, x: (h + x.half(), h), "copy", "x.half()", "Convert outside"),
    ],
)
def test_the_error_names_the_operation_the_line_and_the_way_out(step, operation, line, way_out):
    random_state = torch.get_rng_state()
    with pytest.raises(ValueError, match=f"`.*{operation}.*` in .* cannot be compiled") as raised:
        gradops.recurrence(step)(0.0, X)
    assert all(each in str(raised.value) for each in (line, way_out, f'File "{__file__}", line '))
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        (lambda h, x: (h + x / x.numel(), h), ValueError, "read a tensor's shape"),
        (lambda h, x: (h + x * random.random(), h), ValueError, "draw a random number in Python"),
        (lambda h, x: (h + x, WEIGHT), ValueError, "no argument of the step"),
        (lambda h, x: (h + x.mul_(2), h), ValueError, "changes its argument x in place"),
        (lambda h, x: h + x, TypeError, "must return two things, the next state and its output, got Tensor"),
        (lambda h, x: ((h, x), h), TypeError, r"state like its initial one, Tensor, got \(Tensor, Tensor\)"),
        (lambda h, x: (h + x, 0.0), TypeError, "must return tensors"),
        (lambda h, x, dim: (h, x), TypeError, "'dim' of <lambda> needs another name"),
        (lambda h, *x: (h, x), TypeError, "any number of arguments"),
        (lambda h: (h, h), TypeError, "the state and then other arguments"),
        (lambda self, h, x: (h, x), TypeError, r"gradops.recurrence\(self.method\)"),
        (3, TypeError, "must be a function"),
    ],
)
def test_a_step_of_the_wrong_form(step, error, message):
    with pytest.raises(error, match=message):
        gradops.recurrence(step)(0.0, X)


def test_a_missing_derivative_matters_only_once_it_is_wanted():
    stepped = gradops.recurrence(lambda h, x: (h + torch.heaviside(x, x), h))
    assert stepped(0.0, X)[0].tolist() == [3, 3]
    with pytest.raises(ValueError, match=r"has no backward pass.*heaviside"):
        stepped(0.0, X.clone().requires_grad_())


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"alpha": torch.ones(2)}, ValueError, r"If it runs along dim 0, pass `alpha.unsqueeze\(1\)`"),
        (
            {"alpha": torch.ones(2, 2)},
            ValueError,
            r"alpha must have sizes equal to the others' \(2, 3\) or 1",
        ),
        (
            {"level": torch.ones(3)},
            ValueError,
            r"initial level must be 0-d .* If time is dimension 0, pass `dim=0`",
        ),
        ({"level": torch.ones(2, 1)}, ValueError, r"pass `level.squeeze\(-1\)`"),
        ({"level": None}, TypeError, "initial level must be a tensor, a number or a tuple"),
        ({"x": 1.0}, ValueError, "needs an argument with a time dimension"),
        ({"x": X.numpy()}, TypeError, "x must be a tensor or a number, got a NumPy array"),
        ({"x": [1.0, 2.0]}, TypeError, "x must be a tensor or a number, got a list"),
        ({"x": X.to_sparse()}, TypeError, "x must be a dense tensor"),
        ({"x": X.cfloat()}, TypeError, "x must be float16"),
        ({"alpha": "half"}, TypeError, "alpha must be a tensor or a number, got str"),
        ({"alpha": np.complex64(1)}, TypeError, "alpha must be a tensor or a number, got complex"),
        ({"alpha": X.to("meta")}, ValueError, "alpha must be on the input's device"),
        ({"beta": 1}, TypeError, "unexpected argument 'beta'"),
        ({"dim": 2}, IndexError, r"dim must be in \[-2, 1\]"),
        ({"reverse": "yes"}, TypeError, "reverse must be True or False"),
    ],
)
def test_a_bad_argument(changes, error, message):
    with pytest.raises(error, match=message):
        smooth(**{"level": 0.0, "x": X, "alpha": 0.5} | changes)


def test_one_state_for_a_step_that_takes_two():
    with pytest.raises(ValueError, match="pass a tuple"):
        neuron(torch.zeros(2), X, 0.5)


def test_a_recurrence_inside_a_step():
    inner = gradops.recurrence(smooth.step)
    with pytest.raises(ValueError, match="a step cannot run the recurrence smooth"):
        gradops.recurrence(lambda h, x: (inner(0.0, x, 0.5)[1], h))(0.0, X)


def test_torchs_own_error_says_what_types_the_step_was_given():
    with pytest.raises(RuntimeError, match=r"done as torch\.int64"):
        gradops.recurrence(lambda h, x, done: (torch.where(done, x, h), h))(0.0, X, X.long())
