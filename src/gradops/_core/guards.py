"""Wraps the functions that make up an operator, so that a mistake in one is an error that explains itself."""

import dis
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.saved import Derivative, Saved
from gradops._core.signature import as_results

NO_RESULT = "must fill the outputs that it is given, and return nothing"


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


def require_distinct(operator: str, names: Sequence[str]) -> None:
    """In `Saved`, one tensor would take the place of another."""
    for name in names:
        if [*names, "shapes", "wanted"].count(name) > 1:
            raise TypeError(f"the name {name!r} is taken, so an output of {operator} needs another")


def require_filling(role: str, kernel: Any, input_count: int) -> None:
    """Refuses `out = x * 2`, which leaves the output as it was. `out = out.ravel()` is harmless."""
    if (code := getattr(kernel, "__code__", None)) is None:
        return
    read: set[str] = set()
    replaced: dict[str, bool] = {}  # before being read, and whether on every path
    has_branched = False
    for step in dis.get_instructions(code):
        has_branched |= "JUMP" in step.opname
        if step.opcode in dis.haslocal + dis.hasfree:
            names = step.argval if isinstance(step.argval, tuple) else (step.argval,)  # two steps in one
            if step.opname.startswith("STORE") and names[0] not in read:
                replaced.setdefault(names[0], not has_branched)
            if "LOAD" in step.opname:
                read.update(names[1:] if step.opname.startswith("STORE") else names)
    for name in code.co_varnames[input_count : code.co_argcount]:
        if name in replaced and (replaced[name] or name not in read):
            raise TypeError(
                f"{role} assigns to the name {name!r}, which leaves that argument unwritten; "
                f"to fill it, write `{name}[...] = `"
            )


def require_no_result(role: str, result: object) -> None:
    if result is not None:
        raise TypeError(f"{role} {NO_RESULT}")


def guarded_rule(role: str, rule: Callable[..., Any], count: int) -> Callable[..., Any]:
    """Its outputs become contiguous, since `empty_like` would copy the strides of a transposed input.

    They keep their contents: a kernel may add to the zeros that its rule made.
    """

    def allocate(*args: Any) -> Any:
        outputs = as_results(role, rule(*args), count)
        for place, out in enumerate(outputs):
            if out.device != args[0].device or shares_memory(out, args):
                raise ValueError(f"{role} must return new tensors on the input's device, as `new_empty` does")
            if not out.is_contiguous() or shares_memory(out, outputs[:place]):
                outputs[place] = out.clone(memory_format=torch.contiguous_format)
        return outputs if count > 1 else outputs[0]

    return allocate


def shares_memory(tensor: Tensor, others: Sequence[Any]) -> bool:
    storage = tensor.untyped_storage()
    return any(isinstance(each, Tensor) and each.untyped_storage() is storage for each in others)


def guarded_derivative(role: str, derivative: Derivative) -> Derivative:
    """Autograd would take a forgotten or misspelt name for a gradient of zero."""

    def differentiate(saved: Saved, *grads: Tensor) -> Mapping[str, Tensor]:
        found = derivative(saved, *grads)
        if not isinstance(found, Mapping):
            raise TypeError(f"{role} must return a dict of gradients by name, got {type(found).__name__}")
        if missing := [name for name in saved.wanted if name not in found]:
            raise ValueError(
                f"{role} gave gradients for {list(found)}, but none for {missing}; "
                "check the names' spelling, and give None for an argument that has no gradient"
            )
        return {name: found[name] for name in saved.wanted}

    return differentiate


def guarded_kernel(role: str, kernel: Callable[..., object]) -> Callable[..., None]:
    """Triton launches on the current device, whichever the tensors are on."""

    def launch(*args: Any) -> None:
        with torch.cuda.device_of(args[0]):
            require_no_result(role, kernel(*args))

    return launch
