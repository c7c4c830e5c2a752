"""Finds unwritten integers and flags. They have no NaN, so any one filler could be the right answer."""

import contextlib
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from gradops._core.dispatch import Runner

_ALLOCATORS = ("empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided")


def is_exact(tensor: Tensor) -> bool:
    """Whether it holds integers or flags."""
    return not (tensor.is_floating_point() or tensor.is_complex())


def holds_poison(tensor: Tensor) -> Tensor:
    """Where integers or flags are as `new_tensors_poisoned` makes them."""
    return (
        tensor if tensor.dtype == torch.bool else tensor == tensor.new_full((), torch.iinfo(tensor.dtype).max)
    )


class _Zeroing(TorchFunctionMode):
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        is_empty = getattr(func, "__name__", None) in _ALLOCATORS
        return result.zero_() if is_empty and is_exact(result) else result


@contextlib.contextmanager
def exact_outputs_zeroed() -> Iterator[None]:
    """The integers and flags that a shape rule leaves empty start as 0. Those that it fills are kept."""
    allocate = Runner._empty_results

    def zeroed(*args: Any) -> Any:
        with _Zeroing():
            return allocate(*args)

    with mock.patch.object(Runner, "_empty_results", zeroed):
        yield
