"""Wraps the functions that make up an operator, so that a mistake in one is an error that explains itself."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops.kit.autograd import Derivative, Saved
from gradops.kit.signature import as_results


def require_parameters(role: str, function: Any, names: Sequence[str]) -> None:
    """Refuses a function that cannot be called with these arguments, in order."""
    if hasattr(function, "arg_names"):
        raise TypeError(f"{role} must be a Python function that launches the Triton kernel, not the kernel")
    try:
        inspect.signature(function).bind(*names)
    except ValueError:  # a function of torch's own, which shows no signature
        pass
    except TypeError as error:
        raise TypeError(f"{role} must be a function of ({', '.join(names)}): {error}") from None


def guarded_rule(role: str, rule: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Its outputs become contiguous, since `empty_like` would copy the strides of a transposed input."""

    def allocate(*args: Any) -> Any:
        outputs = as_results(role, rule(*args), count)
        for place, out in enumerate(outputs):
            if out.device != args[0].device or any(out is other for other in (*args, *outputs[:place])):
                raise ValueError(f"{role} must return new tensors on the input's device, as `new_empty` does")
            if not out.is_contiguous():
                outputs[place] = out.new_empty(out.shape)
        return outputs if count > 1 else outputs[0]

    return allocate


def guarded_derivative(role: str, derivative: Derivative) -> Derivative:
    """Autograd would take a forgotten or misspelt name for a gradient of zero."""

    def differentiate(saved: Saved, *grads: Tensor) -> Mapping[str, Tensor]:
        found = derivative(saved, *grads)
        if not isinstance(found, Mapping):
            raise TypeError(f"{role} must return a dict of gradients by name, got {type(found).__name__}")
        if missing := [name for name in saved.wanted if name not in found]:
            raise ValueError(
                f"{role} gave gradients for {list(found)}, but none for {missing}; "
                "give None for an argument that has none"
            )
        return {name: found[name] for name in saved.wanted}

    return differentiate


def guarded_kernel(role: str, kernel: Callable[..., object]) -> Callable[..., None]:
    """Triton launches on the current device, whichever the tensors are on."""

    def launch(*args: Any) -> None:
        with torch.cuda.device_of(args[0]):
            if kernel(*args) is not None:
                raise TypeError(f"{role} must fill the outputs that it is given, and return nothing")

    return launch
