"""Makes an operator known to the dispatcher, for torch.compile, torch.export and torch.func.

`torch.library.register_autograd` alone is not enough: under it `torch.func.grad` raises and
`torch.func.jvp` silently returns zeros. So the autograd kernel is written here, the way that
torch's own operators work: it records one level of differentiation and hands the call on.
"""

import itertools
import re
import uuid
from collections.abc import Callable
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradops._core.backends import Choice, Forcing
from gradops._core.compile_cache import add_to_cache_key
from gradops._core.private import torch as private

if TYPE_CHECKING:
    from gradops.kit.operator import Operator

_SHARED_NAMESPACE = "gradops_users"
_AUTOGRAD_KEYS = [f"Autograd{device}" for device in ("CPU", "CUDA", "MPS", "XPU", "XLA", "PrivateUse1")]


@cache
def _library(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def unique_name(name: str, digest: str | None) -> str:
    """A name that no operator has, and that a later process gives only for the same digest."""
    stem = f"{re.sub('[^A-Za-z0-9]', '_', name)}_{(digest or uuid.uuid4().hex)[:10]}"
    names = (f"{stem}_{number}" for number in itertools.count())
    return next(each for each in names if not hasattr(getattr(torch.ops, _SHARED_NAMESPACE), each))


def register(operator: "Operator", namespace: str | None, name: str) -> Callable[..., Any]:
    """Define `torch.ops.<namespace>.<name>`, whose last argument is the forced backend, and return it.

    Passing the backend writes it into a compiled graph, so that the backward graph keeps it.
    """
    library = _library(namespace or _SHARED_NAMESPACE)
    arguments, results = operator._signature.schema().split(") -> ")
    library.define(f"{name}{arguments}, str? backend) -> {results}", tags=torch.Tag.pt2_compliant_tag)
    op = getattr(getattr(torch.ops, library.ns), name).default
    library.impl(op, lambda *inputs: operator._run(inputs[:-1], inputs[-1]), "CompositeExplicitAutograd")
    torch.library.register_fake(op, partial(_run_fake, operator), lib=library)
    torch.library.register_vmap(
        op, partial(_vmap_at_once if operator._batched else _vmap_by_item, op), lib=library
    )
    if private.MISSING:
        _register_public_autograd(operator, op, library)
    else:
        library.impl(op, _autograd_kernel(operator, op), "Autograd")
    return op


def _run_fake(operator: "Operator", *inputs: Any) -> Any:
    add_to_cache_key(operator)
    return operator._empty_outputs(*inputs[:-1])


def _vmap_at_once(op: Any, info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
    def batch_first(arg: Any, dim: int | None) -> Any:
        if not isinstance(arg, Tensor):
            return arg
        return arg.expand(info.batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)

    result = op(*map(batch_first, inputs, in_dims))
    return result, (0,) * len(result) if isinstance(result, tuple) else 0


def _vmap_by_item(op: Any, info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
    def items(arg: Any, dim: int | None) -> Any:
        if dim is None:
            return itertools.repeat(arg)
        # An empty batch runs one item of zeros, to learn the shape of a result.
        return arg.unbind(dim) or [arg.sum(dim, dtype=arg.dtype)]

    results = [op(*item) for item in zip(*map(items, inputs, in_dims), strict=False)]
    if isinstance(results[0], Tensor):
        return torch.stack(results)[: info.batch_size], 0
    stacked = tuple(torch.stack(each)[: info.batch_size] for each in zip(*results, strict=True))
    return stacked, (0,) * len(stacked)


def _carries_tangent(inputs: tuple[Any, ...]) -> bool:
    # There is only ever level 0. A compiled graph enters it without telling `forward_ad`, so we name it.
    return any(
        isinstance(arg, Tensor)
        and not arg.is_inference()
        and forward_ad.unpack_dual(arg, level=0).tangent is not None
        for arg in inputs
    )


def _run_forward_mode(operator: "Operator", inputs: tuple[Any, ...]) -> Any:
    add_to_cache_key(operator)
    for rule in () if operator._raw else operator._rules:
        rule(*inputs[:-1])  # for the shapes that it refuses
    with Forcing(inputs[-1]):
        return (operator._forward_mode or operator._signature.call_reference)(*inputs[:-1])


def _autograd_kernel(operator: "Operator", op: Any) -> Callable[..., Any]:
    def hand_on(args: tuple[Any, ...], forced: Choice) -> Any:
        # An autograd function turns both modes off, but outer torch.func levels still have to record.
        with torch.enable_grad(), private.set_forward_grad_enabled(True), private.below_autograd():
            return op(*args, forced)

    function = operator._gradients.function(private.SingleLevelFunction, hand_on)

    def kernel(*inputs: Any) -> Any:
        if _carries_tangent(inputs):
            return _run_forward_mode(operator, inputs)
        if torch.is_grad_enabled() and any(isinstance(arg, Tensor) and arg.requires_grad for arg in inputs):
            with private.allow_single_level_function():
                return function.apply(*inputs)
        with private.below_autograd():
            return op(*inputs)

    return kernel


def _register_public_autograd(operator: "Operator", op: Any, library: torch.library.Library) -> None:
    """The route without private names. Reverse-mode torch.func raises on it; nothing is silently wrong."""
    gradients = operator._gradients
    torch.library.register_autograd(op, gradients.backward, setup_context=gradients.save, lib=library)

    def kernel(reverse_mode: Any, keys: Any, *inputs: Any) -> Any:
        if _carries_tangent(inputs):
            return _run_forward_mode(operator, inputs)
        return reverse_mode.call_boxed(keys, *inputs)

    # Only a kernel meets every level of nested transforms, so only there can each tangent be seen.
    for key in _AUTOGRAD_KEYS:
        library.impl(op, partial(kernel, torch.library.get_kernel(op, key)), key, with_keyset=True)
