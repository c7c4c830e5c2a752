"""Runs a call forward and backward, and compares the results with the same call in float64."""

import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.backends import backend
from gradops._core.cases import Draw, Function
from gradops._core.faults import Mismatch, Skip, new_tensors_poisoned
from gradops._core.private.torch import DispatchMode
from gradops._core.tolerance import CONTRACT, Tolerance
from gradops.testing.kinks import REMEDY, jumps_within_rounding
from gradops.testing.unwritten import exact_outputs_zeroed, holds_poison, is_exact

# Results whose elements are typically smaller than this are judged as if they were this large.
FLOOR = 1e-3


def operations_of(call: Callable[[], object]) -> list[tuple[Any, Any]]:
    """Each of torch's operations that the call runs, with its arguments."""
    if DispatchMode is None:
        raise Skip("this torch does not show its operations")
    seen = []

    class Watching(DispatchMode):
        def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            seen.append((op, args))
            return op(*args, **kwargs or {})

    with Watching():
        call()
    return seen


def first_lines(error: Exception, count: int) -> str:
    lines = [line for line in str(error).splitlines() if line.strip()]
    return f"{type(error).__name__}: " + "\n".join(lines[:count])


def beyond_the_reference(its_error: Exception) -> Skip:
    return Skip(f"the reference itself cannot do this ({first_lines(its_error, 1)[:100]})")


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
    if is_exact(actual) and is_exact(expected):
        assert_same(f"{what} must equal the reference's exactly", actual, expected)
    elif (error := relative_error(actual, expected)) > tolerance:
        raise Mismatch(
            f"{what} has relative error {error:.3g}, above {tolerance:g}; {_worst(actual, expected)}"
        )


def assert_same(complaint: str, actual: Tensor, expected: Tensor) -> None:
    if is_exact(actual) and is_exact(expected):  # not through float64, which ends at 2^53
        if (differs := actual.to(expected.device, torch.int64) != expected.long()).any():
            at = _first(differs)
            raise Mismatch(f"{complaint}; at {at} it is {actual[at].item()}, not {expected[at].item()}")
    elif relative_error(actual, expected):
        raise Mismatch(f"{complaint}; {_worst(actual, expected)}")


def _first(flags: Tensor) -> tuple[int, ...]:
    return tuple(flags.nonzero()[0].tolist())


def _worst(actual: Tensor, expected: Tensor) -> str:
    digits = 17 if actual.dtype == torch.float64 else 9
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    distance = torch.where(actual.isnan() != expected.isnan(), math.inf, (actual - expected).abs())
    worst = tuple(map(int, torch.unravel_index(distance.nan_to_num(0).argmax(), actual.shape)))
    hint = " (output that is never written is left NaN)" if actual[worst].isnan() else ""
    return (
        f"at {worst} it is {actual[worst].item():.{digits}g}, not {expected[worst].item():.{digits}g}{hint}"
    )


def differentiable(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().requires_grad_(each.is_floating_point()) for each in inputs]


def results_of(result: Tensor | Sequence[Tensor]) -> Sequence[Tensor]:
    return [result] if isinstance(result, Tensor) else result


def floating_values(function: Function, *inputs: Tensor) -> Tensor:
    """All the floating results as one tensor."""
    result = function(*inputs)
    if isinstance(result, Tensor):
        return result
    return torch.cat([each.flatten() for each in result if each.is_floating_point()])


def output_gradient(out: Tensor, seed: int = 1) -> Tensor:
    """Random values that are exact in every type, so that all types are asked the same question."""
    return Draw(out.device, torch.bfloat16, seed).normal(*out.shape).mul(128).round().div(128).to(out.dtype)


def run_with_gradients(function: Function, inputs: Sequence[Tensor]) -> list[Tensor]:
    """The results, then each floating input's gradient for random output gradients."""
    inputs = differentiable(inputs)
    outs = results_of(function(*inputs))
    wanted = [each for each in inputs if each.requires_grad]
    seeds = {seed: out for seed, out in enumerate(outs, 1) if out.requires_grad}
    if seeds and wanted:
        grads = [output_gradient(out, seed) for seed, out in seeds.items()]
        found = torch.autograd.grad([*seeds.values()], wanted, grads, materialize_grads=True)
        if not all(
            torch.equal(grad, output_gradient(grad, seed)) for seed, grad in zip(seeds, grads, strict=True)
        ):
            raise Mismatch("the backward pass wrote to the gradient that it was given")
    elif wanted and all(each.numel() for each in wanted) and not all(map(is_exact, outs)):
        raise Mismatch("no result has a gradient")
    else:
        found = tuple(map(torch.zeros_like, wanted))
    return [*[out.detach() for out in outs], *found]


def check_against_reference(
    function: Function,
    inputs: Sequence[Tensor],
    expected: Function | None = None,
    names: Sequence[str] = (),
    tolerance: Tolerance = CONTRACT,
) -> list[Tensor]:
    """The results and gradients. Raises `Mismatch` unless they match the float64 reference, or `expected`."""
    actual = run_with_gradients(function, inputs)
    _compare_with_reference(actual, function, inputs, expected, names, tolerance)
    return actual


def _compare_with_reference(
    actual: Sequence[Tensor],
    function: Function,
    inputs: Sequence[Tensor],
    expected: Function | None,
    names: Sequence[str],
    tolerance: Tolerance,
) -> None:
    def truth_at(point: Sequence[Tensor]) -> list[Tensor]:
        with contextlib.nullcontext() if expected else backend("reference"):
            return run_with_gradients(expected or function, point)

    has_float64 = inputs[0].device.type != "mps"
    wide = [each if has_float64 else each.cpu() for each in inputs]
    wide = [each.double() if each.is_floating_point() else each for each in wide]
    compared = zip(_labels(len(actual), inputs, names), actual, truth_at(wide), strict=True)
    for place, (what, ours, right) in enumerate(compared):
        is_gradient = "gradient of" in what
        bound = tolerance.bound(ours.dtype, is_gradient)
        try:
            assert_close(what, ours, right, bound)
        except Mismatch as fault:
            if is_gradient and _is_due_to_a_kink(ours, right, bound, truth_at, wide, place):
                raise Mismatch(f"{fault}\n{_advice_at_a_kink(ours.dtype)}") from None
            raise


def _is_due_to_a_kink(
    ours: Tensor,
    right: Tensor,
    bound: float,
    truth_at: Callable[[Sequence[Tensor]], list[Tensor]],
    inputs: Sequence[Tensor],
    place: int,
) -> bool:
    """Whether a gradient is wrong only where the reference's jumps, and by about as much."""
    try:
        jumps = jumps_within_rounding(lambda point: truth_at(point)[place], inputs, ours.dtype)
    except Exception:  # the reference refuses the moved inputs, or memory runs out: there is no evidence
        return False
    ours = ours.to(right.device).double()
    return relative_error(torch.where((ours - right).abs() <= 2 * jumps, right, ours), right) <= bound


def _advice_at_a_kink(dtype: torch.dtype) -> str:
    advice = (
        "the sample lies within rounding of a kink: the reference's own gradient jumps there when the inputs "
        f"move by a rounding error; {REMEDY}, or take the reference's side of it"
    )
    if dtype == torch.float64:
        return advice
    return f"{advice}\nif the backward pass branches on a rounded output, save the branch with `by_products`"


def _labels(count: int, inputs: Sequence[Tensor], names: Sequence[str]) -> list[str]:
    """What to call each of the tensors that `run_with_gradients` returns."""
    places = [place for place, each in enumerate(inputs) if each.is_floating_point()]
    gradients = [
        f"the gradient of {names[place] if names else f'floating input {number}'}"
        for number, place in enumerate(places, 1)
    ]
    results = count - len(places)
    return [*(["the result"] if results == 1 else [f"result {n}" for n in range(results)]), *gradients]


def check_call(
    function: Function,
    inputs: Sequence[Tensor],
    expected: Function | None = None,
    names: Sequence[str] = (),
    twice: bool = True,
    tolerance: Tolerance = CONTRACT,
) -> None:
    """Also looks for unwritten output, modified input and, by running `twice`, bits that vary."""
    originals = [each.clone() for each in inputs]
    with new_tensors_poisoned():
        try:
            first = second = run_with_gradients(function, inputs)
            _assert_written(first, function, inputs, names)
            _compare_with_reference(first, function, inputs, expected, names, tolerance)
            if twice:
                with exact_outputs_zeroed():  # so that an unwritten by-product shows in the gradients
                    second = run_with_gradients(function, inputs)
        finally:  # a modified input would be the cause of any other mismatch
            for place, (each, original) in enumerate(zip(inputs, originals, strict=True)):
                assert_same(f"an input was written to: {names[place] if names else place}", each, original)
    for what, once, again in zip(_labels(len(first), inputs, names), first, second, strict=True):
        assert_same(f"a second run gave different bits in {what}", again, once)


def _assert_written(
    first: Sequence[Tensor], function: Function, inputs: Sequence[Tensor], names: Sequence[str]
) -> None:
    """An integer or a flag is unwritten if it keeps each of two fillers."""
    if any(is_exact(each) and holds_poison(each).any() for each in first):
        with exact_outputs_zeroed():
            second = run_with_gradients(function, inputs)
        for what, once, again in zip(_labels(len(first), inputs, names), first, second, strict=True):
            if is_exact(once) and (unwritten := holds_poison(once) & (again == 0)).any():
                raise Mismatch(f"{what} is never written at {_first(unwritten)}")
