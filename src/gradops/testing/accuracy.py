"""Checks of a kernel's numbers. Each takes a sample and a device, and raises if it finds a fault."""

import importlib
from collections.abc import Callable
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from gradops.kit.cases import Draw, Function, Sample
from gradops.testing.compare import TOLERANCES, Mismatch, assert_same, check_call, differentiable, results_of

Check = Callable[[Sample, str], None]
Rearrange = Callable[[Tensor], Tensor]


def in_type(dtype: torch.dtype, sample: Sample, device: str, twice: bool = True) -> None:
    check_call(sample.function, sample.inputs(Draw(device, dtype)), sample.expected, sample.names, twice)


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
    )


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
    inference, training = sample.function(*inputs), sample.function(*differentiable(inputs))
    for pair in zip(results_of(inference), results_of(training), strict=True):
        assert_same("the result changes when no gradient is wanted", *pair)


def on_threads(sample: Sample, device: str) -> None:
    """However small the sample, Numba's kernels run in parallel."""
    cpu, threads = importlib.import_module("gradops.kit.cpu"), torch.get_num_threads()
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
