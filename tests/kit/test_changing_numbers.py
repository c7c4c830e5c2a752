"""A user's operator compiles once for all values of a float, however its parts use that."""

import math
from functools import partial

import numpy as np
import pytest
import torch
from torch import Tensor

from gradops import kit
from gradops._core.cases import Draw
from gradops.testing.compare import run_with_gradients


@pytest.fixture(autouse=True)
def _fresh_compiler():
    torch.compiler.reset()


def wave(x: Tensor, shift: Tensor, rate: float, floor: float | None = None) -> Tensor:
    """It uses its numbers as only Python floats can be used."""
    assert type(rate) is float
    return (x * math.exp(rate) if rate > 0 else x).sin().clamp(min=-2 if floor is None else floor) + shift


def derivative(saved, grad):
    factor = math.exp(saved.rate) if saved.rate > 0 else 1
    passes = (saved.x * factor).sin() > (-2 if saved.floor is None else saved.floor)
    return {"x": grad * passes * factor * (saved.x * factor).cos(), "shift": grad}


def pair(x: Tensor, shift: Tensor, rate: float, floor: float | None = None) -> tuple[Tensor, Tensor]:
    return x * rate + shift, x.exp()


OPERATORS = {
    "reference differentiated": lambda: kit.Operator(wave, output=kit.like_first),
    "own derivative": lambda: kit.Operator(wave, output=kit.like_first, derivative=derivative),
    "drops tensors": lambda: kit.Operator(
        wave, output=kit.like_first, derivative=derivative, saves=lambda call: {"shift": False, "out": False}
    ),
    "saves by its number": lambda: kit.Operator(
        wave, output=kit.like_first, derivative=derivative, saves=lambda call: {"out": call.rate > 0}
    ),
    "two outputs": lambda: kit.Operator(
        pair, output=lambda x, shift, rate, floor: (torch.empty_like(x), torch.empty_like(x))
    ),
}


def check_schedule(function, inputs, rates, graphs=2, backend="aot_eager"):
    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for place, rate in enumerate(rates):
        with torch.compiler.set_stance("default" if place < graphs else "fail_on_recompile"):
            actual = run_with_gradients(partial(compiled, rate=rate), inputs)
        expected = run_with_gradients(partial(function, rate=float(rate)), inputs)
        torch.testing.assert_close(actual, expected, rtol=1e-12, atol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("make", OPERATORS.values(), ids=OPERATORS)
@pytest.mark.parametrize(
    ("spell", "backend"),
    [(float, "inductor"), (np.float64, "aot_eager"), (partial(torch.tensor, dtype=torch.float64), "eager")],
    ids=["float", "numpy", "tensor"],
)
def test_every_part_gets_a_python_float(device, make, spell, backend):
    operator, draw = make(), Draw(device, torch.float64)

    def function(x, shift, rate):
        return operator(x.T, shift, rate, floor=-0.5)

    rates = [*map(spell, [0.7, 0.3, 0.1, 0.0, -0.1])]
    check_schedule(function, [draw.normal(3, 4), draw.normal(1, 3)], rates, backend=backend)


@pytest.mark.slow
def test_a_gradient_that_is_passed_through_is_not_shared(device):
    def blend(x: Tensor, y: Tensor, rate: float) -> Tensor:
        return x + y + rate

    operator = kit.Operator(blend, output=kit.like_first, derivative=lambda _, grad: {"x": grad, "y": grad})
    inputs = [*Draw(device, torch.float64).normal(2, 5)]
    check_schedule(
        lambda x, y, rate: operator(x.sin(), y.cos(), rate).exp(), inputs, [1.0, 2.0, 3.0], backend="inductor"
    )


def test_a_number_that_sets_a_shape_is_compiled_in():
    def head(x: Tensor, rate: float) -> Tensor:
        return x[: int(len(x) * rate)] * 2

    operator = kit.Operator(head, output=lambda x, rate: x.new_empty(int(len(x) * rate)))
    x = Draw("cpu", torch.float64).normal(8)
    check_schedule(lambda x, rate: operator(x, rate), [x], [0.5, 0.25, 0.75], graphs=3)
    with pytest.raises(RuntimeError, match="rate must be a Python number while tracing: a shape rule"):
        torch.compile(operator, fullgraph=True, backend="aot_eager")(x, np.float64(0.5))
    assert torch.equal(torch.compile(operator, backend="aot_eager")(x, np.float64(0.5)), x[:4] * 2)


def test_a_float_that_wants_a_gradient_is_refused():
    x = torch.ones(2)
    with pytest.raises(TypeError, match="rate must not require a gradient"):
        kit.Operator(wave)(x, x, torch.tensor(1.0, requires_grad=True))
