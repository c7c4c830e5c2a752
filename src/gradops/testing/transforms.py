"""Checks that an operator works with the rest of PyTorch: autograd, torch.func, compilation and export."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from gradops._core.cases import Draw, Function, Sample
from gradops._core.dispatch import RUNNERS
from gradops._core.faults import Mismatch, Skip
from gradops.recurrence.operator import backward, forward
from gradops.testing.accuracy import Check, if_differentiable, why_no_derivative
from gradops.testing.compare import (
    beyond_the_reference,
    differentiable,
    first_lines,
    floating_values,
    operations_of,
    relative_error,
    results_of,
    run_with_gradients,
)
from gradops.testing.differences import against_finite_differences, first_derivatives, second_derivatives

assert_equal = partial(assert_close, rtol=0, atol=0)


def _in_float64(sample: Sample, device: str, seed: int = 0) -> Sequence[Tensor]:
    return sample.inputs(Draw(device, torch.float64, seed))


def _first_float(inputs: Sequence[Tensor]) -> int:
    return next(place for place, each in enumerate(inputs) if each.is_floating_point())


def _assert_agree(sample: Sample, actual: Any, expected: Any) -> None:
    """By torch's bounds, or else by the sample's own."""
    for ours, right in zip(results_of(actual), results_of(expected), strict=True):
        own = sample.tolerance.own.get(ours.dtype)
        is_alike = (ours.shape, ours.dtype) == (right.shape, right.dtype)
        if not (own and is_alike and relative_error(ours, right) <= own):
            assert_close(ours, right)


def _of_one_input(sample: Sample, inputs: Sequence[Tensor]) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The call as a function of its first floating input, and that input."""
    place = _first_float(inputs)
    return lambda x: floating_values(sample.function, *inputs[:place], x, *inputs[place + 1 :]), inputs[place]


def _loss(values: Tensor) -> Tensor:
    return values.nan_to_num().sin().sum()


def jacobians_and_hessians(sample: Sample, device: str) -> None:
    """Reverse mode comes first, so that it is checked even if the reference has no forward mode."""
    for check in _in_reverse_mode, _in_forward_mode:
        _unless_the_reference_cannot(check, sample, device)


def _with_derivatives(sample: Sample, device: str) -> tuple[Function, Function, Tensor, Tensor, Tensor]:
    """The call, a scalar of it, their input, and plain autograd's Jacobian and Hessian."""
    function, x = _of_one_input(sample, _in_float64(sample, device))

    def scalar(x: Tensor) -> Tensor:
        return _loss(function(x))

    jacobian = torch.autograd.functional.jacobian(function, x)
    return function, scalar, x, jacobian, torch.autograd.functional.hessian(scalar, x)


def _in_reverse_mode(sample: Sample, device: str) -> None:
    function, scalar, x, jacobian, hessian = _with_derivatives(sample, device)
    _assert_agree(sample, torch.func.jacrev(function)(x), jacobian)
    _assert_agree(sample, torch.func.jacrev(torch.func.grad(scalar))(x), hessian)


def _in_forward_mode(sample: Sample, device: str) -> None:
    function, scalar, x, jacobian, hessian = _with_derivatives(sample, device)
    _assert_agree(sample, torch.func.jacfwd(function)(x), jacobian)
    _assert_agree(sample, torch.func.hessian(scalar)(x), hessian)
    _assert_agree(sample, torch.func.jacfwd(torch.func.jacfwd(scalar))(x), hessian)


def vmap_over_each_input(sample: Sample, device: str) -> None:
    items = [_in_float64(sample, device, seed) for seed in range(3)]
    first, function = items[0], sample.function
    if not why_no_derivative(sample, device):
        function = torch.func.grad_and_value(
            lambda *inputs: _loss(floating_values(sample.function, *inputs)), _first_float(first)
        )
    for varied in range(len(first)):
        before, after = first[:varied], first[varied + 1 :]
        one_by_one = [results_of(function(*before, item[varied], *after)) for item in items]
        stacked = torch.stack([item[varied] for item in items], -1)
        in_dims = tuple(-1 if place == varied else None for place in range(len(first)))
        _assert_agree(
            sample,
            torch.vmap(function, in_dims)(*before, stacked, *after),
            [torch.stack(each) for each in zip(*one_by_one, strict=True)],
        )


def checkpointing_autocast_and_inference_mode(sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device))
    expected = run_with_gradients(sample.function, inputs)
    assert_equal(
        run_with_gradients(partial(checkpoint, sample.function, use_reentrant=False), inputs), expected
    )
    _assert_agree(
        sample,
        run_with_gradients(torch.autocast(torch.device(device).type)(sample.function), inputs),
        expected,
    )
    with torch.inference_mode():
        results = results_of(sample.function(*[each.clone() for each in inputs]))
    assert_equal(results, expected[: len(results)])


def _compiled(function: Callable[..., Any], dynamic: bool | None = None) -> Callable[..., Any]:
    torch.compiler.reset()
    return torch.compile(function, fullgraph=True, dynamic=dynamic, backend="aot_eager")


def full_graph(dynamic: bool, sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device))
    compiled = run_with_gradients(_compiled(sample.function, dynamic), inputs)
    _assert_agree(sample, compiled, run_with_gradients(sample.function, inputs))


def forward_mode_when_compiled(sample: Sample, device: str) -> None:
    function, x = _of_one_input(sample, sample.inputs(Draw(device)))

    def tangent(x: Tensor) -> Tensor:
        return torch.func.jvp(lambda x: function(x).sum() + x.sum(), (x,), (x.cos(),))[1]

    _assert_agree(sample, _compiled(tangent)(x), tangent(x))


def export(sample: Sample, device: str) -> None:
    class Model(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Any:
            return sample.function(*inputs)

    program = torch.export.export(Model(), tuple(sample.inputs(Draw(device))))
    others = sample.inputs(Draw(device, seed=1))
    _assert_agree(sample, program.module()(*others), sample.function(*others))


def meta_tensors(sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device, torch.float16))
    results = sample.function(*inputs), sample.function(*[each.to("meta") for each in inputs])
    for real, meta in zip(*map(results_of, results), strict=True):
        found = meta.device.type, meta.shape, meta.dtype, meta.stride()
        if found != (wanted := ("meta", real.shape, real.dtype, real.stride())):
            raise Mismatch(f"meta tensors give {found}, not {wanted}")


def _differentiable(arg: Any) -> Any:
    if isinstance(arg, list):
        return [*map(_differentiable, arg)]
    return differentiable([arg])[0] if isinstance(arg, Tensor) else arg


def opcheck(sample: Sample, device: str) -> None:
    registered = {forward.op, backward.op, *[each.op for each in RUNNERS]}
    operations = operations_of(partial(run_with_gradients, sample.function, sample.inputs(Draw(device))))
    calls = {op: args for op, args in operations if op in registered}
    if not calls:
        raise Skip("opcheck needs a shape rule")
    for op, args in calls.items():
        args = tuple(map(_differentiable, args))
        torch.library.opcheck(
            op, args, test_utils=("test_schema", "test_autograd_registration", "test_faketensor")
        )


def _unless_the_reference_cannot(check: Check, sample: Sample, device: str) -> None:
    """Torch cannot trace or batch a reference that branches on values, which is no fault of the operator."""
    try:
        check(sample, device)
    except RuntimeError as error:
        if sample.expected is None:
            raise
        try:
            check(replace(sample, function=sample.expected), device)
        except Exception as its_error:
            # Forward mode always runs the reference. Elsewhere, another error is the operator's own.
            is_the_same = first_lines(its_error, 1) == first_lines(error, 1)
            if is_the_same or check in (_in_forward_mode, forward_mode_when_compiled):
                raise beyond_the_reference(its_error) from None
        raise error


def _traced(**checks: Check) -> dict[str, Check]:
    return {name: partial(_unless_the_reference_cannot, check) for name, check in checks.items()}


def _of_derivatives(**checks: Check) -> dict[str, Check]:
    return {name: partial(if_differentiable, check) for name, check in checks.items()}


CHECKS: dict[str, Check] = {
    **_of_derivatives(
        gradcheck=partial(against_finite_differences, first_derivatives),
        gradgradcheck=partial(against_finite_differences, second_derivatives),
    ),
    "modes": checkpointing_autocast_and_inference_mode,
    "opcheck": opcheck,
    **_of_derivatives(jacobians=jacobians_and_hessians),
    **_traced(
        vmap=vmap_over_each_input,
        compile=partial(full_graph, False),
        compile_dynamic=partial(full_graph, True),
    ),
}
# These trace shapes or the reference, which are the same on every device.
CPU_CHECKS = {
    **_of_derivatives(**_traced(compile_jvp=forward_mode_when_compiled)),
    **_traced(export=export, meta=meta_tensors),
}
