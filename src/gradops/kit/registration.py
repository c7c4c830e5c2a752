"""Makes an operator known to the dispatcher, for torch.compile, torch.export and torch.func.

`torch.library.register_autograd` alone is not enough: under it `torch.func.grad` raises and
`torch.func.jvp` silently returns zeros. So the autograd kernel is written here, the way that
torch's own operators work: it records one level of differentiation and hands the call on.
"""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradops.kit import _torch_private as private
from gradops.kit.backends import Backend, Forcing

if TYPE_CHECKING:
    from gradops.kit.operator import Operator

_LIBRARY = torch.library.Library("gradops", "FRAGMENT")
_AUTOGRAD_KEYS = [f"Autograd{device}" for device in ("CPU", "CUDA", "MPS", "XPU", "XLA", "PrivateUse1")]


def register(operator: "Operator") -> Callable[..., Any]:
    """Define `torch.ops.gradops.<name>`, whose last argument is the forced backend, and return it.

    Passing the backend writes it into a compiled graph, so that the backward graph keeps it.
    """
    arguments, results = torch.library.infer_schema(operator.reference, mutates_args=()).split(") -> ")
    _LIBRARY.define(
        f"{operator.name}{arguments}, str? backend) -> {results}", tags=torch.Tag.pt2_compliant_tag
    )
    op = getattr(torch.ops.gradops, operator.name).default
    _LIBRARY.impl(op, lambda *inputs: operator.run(inputs[:-1], inputs[-1]), "CompositeExplicitAutograd")
    torch.library.register_fake(op, lambda *inputs: operator.outputs(*inputs[:-1]), lib=_LIBRARY)
    torch.library.register_vmap(op, _vmap_rule(op), lib=_LIBRARY)
    if private.MISSING:
        _register_public_autograd(operator, op)
    else:
        _LIBRARY.impl(op, _autograd_kernel(operator, op), "Autograd")
    return op


def _vmap_rule(op: Any) -> Callable[..., Any]:
    def rule(info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
        def batch_first(arg: Any, dim: int | None) -> Any:
            if not isinstance(arg, Tensor):
                return arg
            return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

        result = op(*map(batch_first, inputs, in_dims))
        return result, (0,) * len(result) if isinstance(result, tuple) else 0

    return rule


def _carries_tangent(inputs: tuple[Any, ...]) -> bool:
    # There is only ever level 0. A compiled graph enters it without telling `forward_ad`, so we name it.
    return any(
        isinstance(arg, Tensor)
        and not arg.is_inference()
        and forward_ad.unpack_dual(arg, level=0).tangent is not None
        for arg in inputs
    )


def _run_forward_mode(operator: "Operator", inputs: tuple[Any, ...]) -> Any:
    with Forcing(inputs[-1]):
        return operator.forward_mode(*inputs[:-1])


def _autograd_kernel(operator: "Operator", op: Any) -> Callable[..., Any]:
    def hand_on(args: tuple[Any, ...], forced: Backend | None) -> Any:
        # An autograd function turns both modes off, but outer torch.func levels still have to record.
        with torch.enable_grad(), private.set_forward_grad_enabled(True), private.below_autograd():
            return op(*args, forced)

    function = operator.gradients.function(private.SingleLevelFunction, hand_on)

    def kernel(*inputs: Any) -> Any:
        if _carries_tangent(inputs):
            return _run_forward_mode(operator, inputs)
        if torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in inputs):
            with private.allow_single_level_function():
                return function.apply(*inputs)
        with private.below_autograd():
            return op(*inputs)

    return kernel


def _register_public_autograd(operator: "Operator", op: Any) -> None:
    """The route without private names. Reverse-mode torch.func raises on it; nothing is silently wrong."""
    gradients = operator.gradients
    torch.library.register_autograd(op, gradients.backward, setup_context=gradients.save, lib=_LIBRARY)

    def kernel(reverse_mode: Any, keys: Any, *inputs: Any) -> Any:
        if _carries_tangent(inputs):
            return _run_forward_mode(operator, inputs)
        return reverse_mode.call_boxed(keys, *inputs)

    # Only a kernel meets every level of nested transforms, so only there can each tangent be seen.
    for key in _AUTOGRAD_KEYS:
        _LIBRARY.impl(op, partial(kernel, torch.library.get_kernel(op, key)), key, with_keyset=True)
