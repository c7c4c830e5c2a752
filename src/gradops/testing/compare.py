"""Runs a call forward and backward, and compares the results with the same call in float64."""

import contextlib
import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from gradops.kit.backends import backend
from gradops.kit.cases import Draw, Function

# The most relative L2 error that the contract allows in values and in gradients.
TOLERANCES = {
    torch.float64: (1e-11, 1e-10),
    torch.float32: (1e-5, 1e-4),
    torch.float16: (2e-3, 2e-3),
    torch.bfloat16: (1.6e-2, 1.6e-2),
}
# Results whose elements are typically smaller than this are judged as if they were this large.
FLOOR = 1e-3


class Mismatch(AssertionError):
    """A result that breaks the contract."""


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The relative L2 error. It is infinite unless both have the same NaNs and infinities."""
    actual, expected = actual.detach().to(expected.device).double(), expected.detach().double()
    agree = (actual == expected) | (actual.isnan() & expected.isnan())
    error = torch.where(agree, 0, actual - expected).norm().item()
    size = max(expected.nan_to_num(0, 0, 0).norm().item(), FLOOR * math.sqrt(max(expected.numel(), 1)))
    return math.inf if math.isnan(error) else error / size


def assert_close(what: str, actual: Tensor, expected: Tensor, tolerance: float) -> None:
    if actual.shape != expected.shape:
        raise Mismatch(f"{what} has shape {tuple(actual.shape)}, not {tuple(expected.shape)}")
    if (error := relative_error(actual, expected)) > tolerance:
        actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
        distance = torch.where(actual.isnan() != expected.isnan(), math.inf, (actual - expected).abs())
        worst = tuple(map(int, torch.unravel_index(distance.nan_to_num(0).argmax(), actual.shape)))
        raise Mismatch(
            f"{what} has relative error {error:.3g}, above {tolerance:g}; "
            f"at {worst} it is {actual[worst].item():.9g}, not {expected[worst].item():.9g}"
        )


def differentiable(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]


def run_with_gradients(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The result, then each floating input's gradient for a random output gradient."""
    inputs = differentiable(inputs)
    out = function(*inputs)
    # These values are exact in every type, so that all types are asked the same question.
    grad = Draw(out.device, torch.bfloat16, seed=1).normal(*out.shape).mul(128).round().div(128).to(out.dtype)
    wanted = [each for each in inputs if each.requires_grad]
    return [out.detach(), *torch.autograd.grad(out, wanted, grad, materialize_grads=True)]


def check_against_reference(
    function: Function, inputs: Sequence[Tensor], expected: Function | None = None
) -> list[Tensor]:
    """The result and gradients. Raises `Mismatch` unless they match the float64 reference, or `expected`."""
    actual = run_with_gradients(function, inputs)
    has_float64 = inputs[0].device.type != "mps"
    wide = [each if has_float64 else each.cpu() for each in inputs]
    with contextlib.nullcontext() if expected else backend("reference"):
        truth = run_with_gradients(
            expected or function, [each.double() if each.is_floating_point() else each for each in wide]
        )
    for number, (ours, right) in enumerate(zip(actual, truth, strict=True)):
        what = f"the gradient of floating input {number}" if number else "the result"
        assert_close(what, ours, right, TOLERANCES[ours.dtype][number > 0])
    return actual


def check_call(function: Function, inputs: Sequence[Tensor]) -> None:
    """Also looks for unwritten output, modified input and bits that vary."""
    originals = [each.clone() for each in inputs]
    with _new_tensors_poisoned():
        first = check_against_reference(function, inputs)
        second = run_with_gradients(function, inputs)
    if any(relative_error(*pair) for pair in zip(inputs, originals, strict=True)):
        raise Mismatch("an input was written to")
    if any(relative_error(*pair) for pair in zip(first, second, strict=True)):
        raise Mismatch("a second run gave different bits")


@contextlib.contextmanager
def _new_tensors_poisoned() -> Iterator[None]:
    """In deterministic mode `torch.empty` fills with NaN, or with the largest integer."""
    enabled, warn_only = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(enabled, warn_only=warn_only)
