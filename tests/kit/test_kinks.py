"""The checker names a kink only on evidence, and lets a reference's derivative be untrue on purpose."""

import pytest
import torch
from torch import Tensor

from gradops import kit
from gradops.testing import check_operator


def operator_of(function, derivative=None, inputs=lambda draw: draw.normal(6)):
    def reference(x: Tensor) -> Tensor:
        return function(x)

    operator = kit.Operator(reference, output=derivative and kit.like_first)
    if derivative:
        operator.derivative(lambda saved, grad: {"x": grad * derivative(saved)})
    operator.sample(inputs)
    return operator


def fault(operator, check):
    with pytest.raises(AssertionError) as caught:
        check_operator(operator, only=f"reference/*/{check}")
    return str(caught.value)


def skips(operator):
    report = check_operator(operator, only="reference/*")
    assert "reference/<lambda>/float64" in report.passed
    return {case.rpartition("/")[2]: why for case, why in report.skipped.items() if "reference" in why}


def with_zeros(draw):
    return draw.normal(6).relu()


@pytest.mark.parametrize(
    ("function", "inputs", "check"),
    [
        (torch.relu, with_zeros, "gradcheck"),
        (lambda x: x.relu() ** 2, with_zeros, "gradgradcheck"),
        (lambda x: x.sort().values, lambda draw: draw.normal(1).repeat(20), "gradcheck"),
    ],
    ids=["relu", "second derivative", "ties"],
)
def test_finite_differences_at_a_kink(function, inputs, check):
    message = fault(operator_of(function, inputs=inputs), check)
    assert "the sample lies at a kink" in message
    assert "draw inputs away" in message


@pytest.mark.parametrize("check", ["float64", "float16", "gradcheck"])
@pytest.mark.parametrize("inputs", [with_zeros, lambda draw: draw.normal(6)], ids=["at one", "clear"])
def test_a_wrong_derivative_is_not_blamed_on_a_kink(check, inputs):
    assert "kink" not in fault(operator_of(torch.relu, lambda saved: 1.1 * (saved.x > 0), inputs), check)


def test_nor_is_a_steep_gradient_a_kink():
    steep = operator_of(lambda x: (40 * x).sin(), lambda saved: 40.4 * (40 * saved.x.float()).cos())
    assert "kink" not in fault(steep, "float16")


def test_the_other_side_of_a_kink():
    message = fault(operator_of(torch.relu, lambda saved: saved.x >= 0, with_zeros), "float64")
    assert "within rounding of a kink" in message
    assert "by_products" not in message


def test_an_output_that_rounds_across_a_kink_and_its_remedy():
    def inputs(draw):
        return draw.normal(6).clamp(max=0.5)

    from_output = operator_of(lambda x: (x + 0.4999).clamp(max=1), lambda saved: saved.out < 1, inputs)
    assert check_operator(from_output, only="reference/*/float32").passed
    message = fault(from_output, "float16")
    assert "within rounding of a kink" in message
    assert "`by_products`" in message

    def capped(x: Tensor) -> tuple[Tensor, Tensor]:
        return (x + 0.4999).clamp(max=1), x + 0.4999 <= 1

    remedied = kit.Operator(
        capped,
        output=kit.like_first,
        by_products={"is_below": lambda x: torch.empty_like(x, dtype=torch.bool)},
        derivative=lambda saved, grad: {"x": grad * saved.is_below},
    )
    remedied.sample(inputs)
    assert not check_operator(remedied, only="reference/*").skipped


def surrogate(x):
    return 1 / (1 + x * x)


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return (x > 0).to(x.dtype)

    @staticmethod
    def backward(ctx, grad):
        return grad * surrogate(*ctx.saved_tensors)


class NewSpike(Spike):
    @staticmethod
    def forward(x):
        return (x > 0).to(x.dtype)

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.save_for_backward(*inputs)


class Arctangent(Spike):
    """Its derivative is the true one."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.atan()


@pytest.mark.parametrize("derivative", [None, lambda saved: surrogate(saved.x)], ids=["alone", "derivative"])
@pytest.mark.parametrize(
    "function",
    [Spike.apply, NewSpike.apply, lambda x: x.atan() + ((x > 0).to(x.dtype) - x.atan()).detach()],
    ids=["ctx in forward", "setup_context", "detach"],
)
def test_a_surrogate_gradient_is_skipped(function, derivative):
    assert "disagrees with finite differences" in skips(operator_of(function, derivative))["gradcheck"]


def test_a_surrogate_must_still_be_the_references():
    assert "the gradient of x" in fault(operator_of(Spike.apply, lambda saved: saved.x.cos()), "*")


def test_a_detached_result_beside_another():
    @kit.Operator
    def pair(x: Tensor) -> tuple[Tensor, Tensor]:
        return 2 * x, x.detach().sin()

    pair.output(lambda x: (torch.empty_like(x), torch.empty_like(x)))
    pair.derivative(lambda saved, grad, unused: {"x": 2 * grad})
    pair.sample(lambda draw: draw.normal(3))
    assert "disagrees with finite differences" in skips(pair)["gradcheck"]


def test_a_surrogate_with_a_by_product():
    def fired(x: Tensor) -> tuple[Tensor, Tensor]:
        return Spike.apply(x), surrogate(x)

    operator = kit.Operator(
        fired,
        output=kit.like_first,
        by_products={"slope": kit.like_first},
        derivative=lambda saved, grad: {"x": grad * saved.slope},
    )
    operator.sample(lambda draw: draw.normal(3))
    assert "the reference itself cannot" in skips(operator)["gradgradcheck"]


def test_without_forward_mode_reverse_mode_is_still_checked():
    skipped = skips(operator_of(Arctangent.apply, lambda saved: surrogate(saved.x)))
    assert skipped.keys() == {"gradcheck", "gradgradcheck", "jacobians", "compile_jvp"}
    assert all("the reference itself cannot" in why for why in skipped.values())
    flat = operator_of(Arctangent.apply, lambda saved: surrogate(saved.x.detach()))
    assert "Jacobian mismatch" in fault(flat, "gradgradcheck")


def test_a_gradient_of_nan_is_not_taken_for_a_surrogate():
    trapped = operator_of(lambda x: torch.where(x > 0, x.sqrt(), 0))
    assert "GradcheckError" in fault(trapped, "gradcheck")
