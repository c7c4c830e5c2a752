"""Checks that an operator works with the rest of PyTorch: autograd, torch.func, compilation and export."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from gradops._core.cases import Draw, Sample
from gradops._core.dispatch import RUNNERS
from gradops._core.faults import Mismatch, Skip
from gradops.testing.accuracy import Check
from gradops.testing.compare import differentiable, first_lines, operations_of, results_of, run_with_gradients

assert_equal = partial(assert_close, rtol=0, atol=0)


def _in_float64(sample: Sample, device: str, seed: int = 0) -> Sequence[Tensor]:
    return sample.inputs(Draw(device, torch.float64, seed))


def _first_float(inputs: Sequence[Tensor]) -> int:
    return next(place for place, each in enumerate(inputs) if each.is_floating_point())


def _values(sample: Sample, *inputs: Tensor) -> Tensor:
    """All the floating results as one tensor."""
    result = sample.function(*inputs)
    if isinstance(result, Tensor):
        return result
    return torch.cat([each.flatten() for each in result if each.is_floating_point()])


def _of_one_input(sample: Sample, inputs: Sequence[Tensor]) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The call as a function of its first floating input, and that input."""
    place = _first_float(inputs)
    return lambda x: _values(sample, *inputs[:place], x, *inputs[place + 1 :]), inputs[place]


def _loss(values: Tensor) -> Tensor:
    return values.nan_to_num().sin().sum()


def finite_differences(sample: Sample, device: str) -> None:
    inputs = tuple(differentiable(_in_float64(sample, device)))
    torch.autograd.gradcheck(sample.function, inputs, check_forward_ad=True, check_batched_grad=True)


def second_derivatives(sample: Sample, device: str) -> None:
    inputs = tuple(differentiable(_in_float64(sample, device)))
    function = partial(_values, sample)
    grad = Draw(device, torch.float64, seed=1).uniform(*function(*inputs).shape, low=-1).requires_grad_()
    # They may run on the reference, whose GPU sums have no fixed order.
    torch.autograd.gradgradcheck(
        function, inputs, grad, fast_mode=True, check_fwd_over_rev=True, nondet_tol=1e-12
    )


def jacobians_and_hessians(sample: Sample, device: str) -> None:
    function, x = _of_one_input(sample, _in_float64(sample, device))

    def scalar(x: Tensor) -> Tensor:
        return _loss(function(x))

    jacobian = torch.autograd.functional.jacobian(function, x)
    assert_close(torch.func.jacrev(function)(x), jacobian)
    assert_close(torch.func.jacfwd(function)(x), jacobian)
    hessian = torch.autograd.functional.hessian(scalar, x)
    assert_close(torch.func.hessian(scalar)(x), hessian)
    assert_close(torch.func.jacfwd(torch.func.jacfwd(scalar))(x), hessian)
    assert_close(torch.func.jacrev(torch.func.grad(scalar))(x), hessian)


def vmap_over_each_input(sample: Sample, device: str) -> None:
    items = [_in_float64(sample, device, seed) for seed in range(3)]
    first = items[0]
    with_gradient = torch.func.grad_and_value(
        lambda *inputs: _loss(_values(sample, *inputs)), _first_float(first)
    )
    for varied in range(len(first)):
        before, after = first[:varied], first[varied + 1 :]
        one_by_one = [with_gradient(*before, item[varied], *after) for item in items]
        stacked = torch.stack([item[varied] for item in items], -1)
        in_dims = tuple(-1 if place == varied else None for place in range(len(first)))
        assert_close(
            torch.vmap(with_gradient, in_dims)(*before, stacked, *after),
            [torch.stack(each) for each in zip(*one_by_one, strict=True)],
        )


def checkpointing_autocast_and_inference_mode(sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device))
    expected = run_with_gradients(sample.function, inputs)
    assert_equal(
        run_with_gradients(partial(checkpoint, sample.function, use_reentrant=False), inputs), expected
    )
    assert_close(
        run_with_gradients(torch.autocast(torch.device(device).type)(sample.function), inputs), expected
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
    assert_close(compiled, run_with_gradients(sample.function, inputs))


def forward_mode_when_compiled(sample: Sample, device: str) -> None:
    function, x = _of_one_input(sample, sample.inputs(Draw(device)))

    def tangent(x: Tensor) -> Tensor:
        return torch.func.jvp(lambda x: function(x).sum() + x.sum(), (x,), (x.cos(),))[1]

    assert_close(_compiled(tangent)(x), tangent(x))


def export(sample: Sample, device: str) -> None:
    class Model(torch.nn.Module):
        def forward(self, *inputs: Tensor) -> Any:
            return sample.function(*inputs)

    program = torch.export.export(Model(), tuple(sample.inputs(Draw(device))))
    others = sample.inputs(Draw(device, seed=1))
    assert_close(program.module()(*others), sample.function(*others))


def meta_tensors(sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device, torch.float16))
    results = sample.function(*inputs), sample.function(*[each.to("meta") for each in inputs])
    for real, meta in zip(*map(results_of, results), strict=True):
        found = meta.device.type, meta.shape, meta.dtype, meta.stride()
        if found != (wanted := ("meta", real.shape, real.dtype, real.stride())):
            raise Mismatch(f"meta tensors give {found}, not {wanted}")


def opcheck(sample: Sample, device: str) -> None:
    registered = {each.op for each in RUNNERS}
    operations = operations_of(partial(run_with_gradients, sample.function, sample.inputs(Draw(device))))
    calls = {op: args for op, args in operations if op in registered}
    if not calls:
        raise Skip("opcheck needs a shape rule")
    for op, args in calls.items():
        args = tuple(differentiable([arg])[0] if isinstance(arg, Tensor) else arg for arg in args)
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
            reason = first_lines(its_error, 1)
            if check is forward_mode_when_compiled or reason == first_lines(error, 1):
                raise Skip(f"the reference itself cannot do this ({reason[:100]})") from None
        raise error


def _traced(**checks: Check) -> dict[str, Check]:
    return {name: partial(_unless_the_reference_cannot, check) for name, check in checks.items()}


CHECKS: dict[str, Check] = {
    "gradcheck": finite_differences,
    "gradgradcheck": second_derivatives,
    "modes": checkpointing_autocast_and_inference_mode,
    "opcheck": opcheck,
    **_traced(
        jacobians=jacobians_and_hessians,
        vmap=vmap_over_each_input,
        compile=partial(full_graph, False),
        compile_dynamic=partial(full_graph, True),
    ),
}
# These trace shapes or the reference, which are the same on every device.
CPU_CHECKS = _traced(compile_jvp=forward_mode_when_compiled, export=export, meta=meta_tensors)
