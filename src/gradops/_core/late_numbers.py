"""Numbers that a graph learns only when it runs: annealed ones, NumPy scalars and 0-d tensors.

Handed to an operator as a float, such a *late* number would be compiled in. So it travels as a 0-d tensor on
the CPU, which keeps its digits and can be read without waiting for a GPU. `late_operator.py` hands it to the
kernels. On the way there, code may do arithmetic on it, but must not branch on it.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from gradops._core.onnx_export import exact_constant, is_exporting_to_onnx
from gradops._core.private import torch as private

Real = float | Tensor
"""A number, which is a tensor only if it is late."""

# A CUDA graph would replay the number that it was recorded with.
TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe)

_library = torch.library.Library("gradops", "FRAGMENT")


def is_tracing() -> bool:
    return is_compiling() or private.is_jit_tracing()


def is_late(number: Any) -> bool:
    if not is_dynamo_compiling():
        return type(number) not in (float, int) and isinstance(number, (Tensor, torch.SymFloat, torch.SymInt))
    if type(number) not in (float, int):
        return isinstance(number, Tensor)
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import without the compiler

    return not has_static_value(number) and not private.is_differentiating()


def as_late(number: Any) -> Tensor:
    if isinstance(number, Tensor):
        return number
    if is_dynamo_compiling():
        _forgo_autograd_cache()
    return _as_tensor(number)


def _as_tensor(number: float) -> Tensor:
    """A product, since that is one of the few uses for which the compiler keeps a float symbolic."""
    dtype = torch.int64 if isinstance(number, (int, torch.SymInt)) else torch.float64
    return torch.ones((), dtype=dtype, device="cpu") * number


@private.asked_while_tracing
def _forgo_autograd_cache() -> None:
    """AOTAutograd's disk cache skips a graph with a function that it does not know. Inductor's still serves.

    Where a graph also compiles the same float in, as `clamp` does, that cache would replay the old value.
    """
    torch.compiler.allow_in_graph(_as_tensor)


def number_in(name: str, tensor: Tensor) -> Any:
    """What a 0-d tensor holds, which is late while tracing."""
    if tensor.requires_grad:
        raise _not_differentiable(name)
    if not is_tracing():
        return (tensor if private.is_plain_eager() else _Constant.apply(tensor, name)).item()
    if private.is_differentiating():
        raise TypeError(f"{name} must be a Python number in a derivative that torch.func takes while tracing")
    return tensor.cpu()


def _not_differentiable(name: str) -> TypeError:
    return TypeError(
        f"{name} must not require a gradient, since it is read as a number; "
        f"to use its value, pass `{name}.detach()`"
    )


def not_mappable(name: str) -> TypeError:
    return TypeError(f"{name} must be one number, so vmap cannot map over it")


class _Constant(torch.autograd.Function):
    """Meets every level of torch.func, of which `requires_grad` shows only the innermost."""

    @staticmethod
    def forward(tensor: Tensor, name: str) -> Tensor:
        return tensor.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Tensor, str], output: Tensor) -> None:
        tensor, ctx.argument = inputs
        if tensor.requires_grad:
            raise _not_differentiable(ctx.argument)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> None:
        raise _not_differentiable(ctx.argument)

    @staticmethod
    def vmap(info: Any, in_dims: Any, tensor: Tensor, name: str) -> None:
        raise not_mappable(name)


def number_check(schema: str) -> Callable[[Callable[..., None]], Callable[..., Any]]:
    """Makes a check return its first argument, and wait until the graph runs if any number is late.

    The schema lists the check's parameters, with the numbers as tensors. Use what the check returns: the
    compiler drops one whose result is unused.
    """
    are_numbers = [each.startswith("Tensor") for each in schema.split(", ")]

    def decorate(check: Callable[..., None]) -> Callable[..., Any]:
        def run(*args: Any) -> Tensor:
            check(*[each.tolist() if isinstance(each, Tensor) else each for each in args])
            return args[0].clone()

        name = check.__name__.lstrip("_")
        op = _define(name, schema, run, lambda number, *others: torch.empty_like(number))

        @functools.wraps(check)
        def checked(*args: Any) -> Any:
            if is_compiling() or Tensor in map(type, args):
                pairs = list(zip(args, are_numbers, strict=True))
                if any(is_number and is_late(each) for each, is_number in pairs):
                    late = [as_late(each) if is_number else each for each, is_number in pairs]
                    return late[0] if is_exporting_to_onnx() else op(*late)  # ONNX cannot raise
            check(*args)
            return args[0]

        return checked

    return decorate


def _define(name: str, schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    _library.define(f"{name}({schema}) -> Tensor", tags=TAGS)
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gradops::{name}", fake, lib=_library)
    return getattr(torch.ops.gradops, name).default


def filled_with(number: Any, shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """`torch.full`. A late number is not copied to a GPU either, since a copy would wait."""
    if is_compiling() and is_exporting_to_onnx():
        scalar = as_late(number) if is_late(number) else exact_constant(number, dtype, device)
        return scalar.to(device, dtype).expand(shape)
    if is_late(number):
        return _fill_late(as_late(number), dtype, device).expand(shape)
    return torch.full(shape, number, dtype=dtype, device=device)


_fill_late = _define(
    "fill_late",
    "Tensor number, ScalarType dtype, Device device",
    lambda number, dtype, device: torch.full((), number.item(), dtype=dtype, device=device),
    lambda number, dtype, device: torch.empty((), dtype=dtype, device=device),
)
