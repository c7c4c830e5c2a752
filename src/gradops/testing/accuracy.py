"""Checks of a kernel's numbers. Each takes a sample and a device, and raises if it finds a fault."""

import contextlib
import importlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gradops._core.cases import Draw, Function, Sample
from gradops._core.faults import Mismatch, Skip
from gradops._core.tolerance import TOLERANCES
from gradops.testing.compare import (
    assert_close,
    assert_same,
    check_call,
    differentiable,
    results_of,
    run_with_gradients,
)

Check = Callable[[Sample, str], None]
Rearrange = Callable[[Tensor], Tensor]


def why_no_derivative(sample: Sample, device: str) -> str | None:
    inputs = sample.inputs(Draw(device))
    if not any(each.is_floating_point() for each in inputs):
        return "no input is floating, so there is no derivative"
    if not any(each.is_floating_point() for each in results_of(sample.function(*inputs))):
        return "no result is floating, so there is no derivative"
    return None


def if_differentiable(check: Check, sample: Sample, device: str) -> None:
    if reason := why_no_derivative(sample, device):
        raise Skip(reason)
    check(sample, device)


def inputs_in_type(dtype: torch.dtype, sample: Sample, device: str) -> Sequence[Tensor]:
    inputs = sample.inputs(Draw(device, dtype))
    if dtype != torch.float32 and not any(each.is_floating_point() for each in inputs):
        raise Skip("no input is floating, so the float32 case stands for every type")
    return inputs


def _check_on(sample: Sample, inputs: Sequence[Tensor], twice: bool) -> None:
    check_call(sample.function, inputs, sample.expected, sample.names, twice, sample.tolerance)


def in_type(dtype: torch.dtype, sample: Sample, device: str, twice: bool = True) -> None:
    _check_on(sample, inputs_in_type(dtype, sample, device), twice)


def in_layout(of_inputs: Rearrange, of_gradients: Rearrange, sample: Sample, device: str) -> None:
    def with_strided_gradients(function: Function, *inputs: Tensor) -> Any:
        result = function(*inputs)
        for out in results_of(result):
            if out.requires_grad:
                out.register_hook(of_gradients)
        return result

    check_call(
        partial(with_strided_gradients, sample.function),
        [of_inputs(each) for each in sample.inputs(Draw(device))],
        sample.expected and partial(with_strided_gradients, sample.expected),
        sample.names,
        tolerance=sample.tolerance,
    )


def one_input_strided(sample: Sample, device: str) -> None:
    """Finds a kernel that reads one tensor by another's strides."""
    inputs = sample.inputs(Draw(device))
    for place in range(len(inputs)):
        with _noting(f"when only {_name(sample, place)} is strided"):
            mixed = _replaced(inputs, place, sliced(inputs[place]))
            _check_on(sample, mixed, twice=False)


def one_gradient_wanted(sample: Sample, device: str) -> None:
    """Finds a derivative that goes wrong, or lacks a saved tensor, when some inputs are constants."""
    inputs = sample.inputs(Draw(device))
    floats = [place for place, each in enumerate(inputs) if each.is_floating_point()]
    together = run_with_gradients(sample.function, inputs)[-len(floats) :]
    for place, expected in zip(floats, together, strict=True):

        def of_one(one: Tensor, place: int = place) -> list[Tensor]:
            # Adding an empty sum lets an input that rightly has no gradient be differentiated too.
            outs = results_of(sample.function(*_replaced(inputs, place, one)))
            return [out + one.flatten()[:0].sum() if out.is_floating_point() else out for out in outs]

        alone = run_with_gradients(of_one, [inputs[place]])[-1]
        what = f"the gradient of {_name(sample, place)}, when no other is wanted,"
        assert_close(what, alone, expected, sample.tolerance.bound(alone.dtype, of_gradient=True))


def broadcast_inputs(sample: Sample, device: str) -> None:
    """Where a size of 1 broadcasts in the reference, the operator must agree or raise ValueError."""
    inputs = sample.inputs(Draw(device))
    assert sample.expected
    for place, each in enumerate(inputs):
        for dim in range(each.ndim):
            narrowed = _replaced(inputs, place, each.narrow(dim, 0, min(each.shape[dim], 1)).clone())
            try:
                sample.expected(*narrowed)
            except Exception:
                continue
            shape = tuple(narrowed[place].shape)
            hint = (
                f"when {_name(sample, place)} has shape {shape}; refuse that in the shape rule, or support it"
            )
            with _noting(hint), contextlib.suppress(ValueError):
                _check_on(sample, narrowed, twice=False)


def _replaced(inputs: Sequence[Tensor], place: int, tensor: Tensor) -> list[Tensor]:
    return [*inputs[:place], tensor, *inputs[place + 1 :]]


def _name(sample: Sample, place: int) -> str:
    return sample.names[place] if sample.names else f"input {place + 1}"


@contextlib.contextmanager
def _noting(circumstance: str) -> Iterator[None]:
    try:
        yield
    except (Mismatch, IndexError) as fault:
        raise Mismatch(f"{fault}, {circumstance}") from fault


def transposed(tensor: Tensor) -> Tensor:
    order = tuple(reversed(range(tensor.ndim)))
    return tensor.permute(order).contiguous().permute(order)


def sliced(tensor: Tensor) -> Tensor:
    """Every other element of a larger tensor, from an unaligned start."""
    larger = tensor.new_full([2 * size + 1 for size in tensor.shape], 77)
    view = larger[(slice(1, None, 2),) * tensor.ndim]
    return view.copy_(tensor)


def expanded(tensor: Tensor) -> Tensor:
    """Along the first dimension, if that is short. A long one is likely the operator's own, and would tie."""
    return tensor[:1].expand_as(tensor) if tensor.ndim > 1 and len(tensor) < 5 else tensor


def without_gradients(sample: Sample, device: str) -> None:
    inputs = sample.inputs(Draw(device))
    if sample.expected and any(out.requires_grad for out in results_of(sample.expected(*inputs))):
        raise Mismatch(
            "the reference reads a tensor that needs a gradient but is no argument, so it gets none"
        )
    inference, training = sample.function(*inputs), sample.function(*differentiable(inputs))
    for pair in zip(results_of(inference), results_of(training), strict=True):
        assert_same("the result changes when no gradient is wanted", *pair)


def on_threads(sample: Sample, device: str) -> None:
    """However small the sample, Numba's kernels run in parallel."""
    cpu, threads = importlib.import_module("gradops._core.cpu"), torch.get_num_threads()
    torch.set_num_threads(max(threads, 2))
    try:
        with mock.patch.multiple(cpu, PARALLEL_WORK=0, CHECK_BOUNDS=False):
            in_type(torch.float32, sample, device)
    except Mismatch as fault:
        raise Mismatch(
            f"{fault}\nif only this check fails, iterations of prange race, or Numba has rewritten "
            "that loop wrongly: move its body into a numba.njit helper"
        ) from None
    finally:
        torch.set_num_threads(threads)


TYPES: dict[str, Check] = {str(dtype).removeprefix("torch."): partial(in_type, dtype) for dtype in TOLERANCES}
CHECKS: dict[str, Check] = {
    **TYPES,
    "transposed": partial(in_layout, transposed, transposed),
    "sliced": partial(in_layout, sliced, sliced),
    "expanded": partial(in_layout, expanded, lambda grad: expanded(transposed(grad))),
    "no_grad": without_gradients,
}
# Each of these runs once for every input.
BY_INPUT: dict[str, Check] = {
    "one_strided": one_input_strided,
    "one_gradient": partial(if_differentiable, one_gradient_wanted),
}
