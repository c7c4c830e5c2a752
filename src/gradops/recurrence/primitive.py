"""Registers a primitive on a list of tensors. `_core/registration.py` explains the autograd kernel."""

import abc
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core.backends import Forcing
from gradops._core.compile_cache import add_to_cache_key
from gradops._core.onnx_export import is_exporting_to_onnx, refuse
from gradops._core.private import torch as private
from gradops._core.registration import batch_first, carries_tangent, handing_on, library_of

Tensors = Sequence[Tensor]
Compute = Callable[[Tensors, Any], Tensors]


class ListPrimitive(abc.ABC):
    """Its tensors have one rank, and one more leading dimension on them all makes a batch of calls."""

    def __init__(self, name: str, options: Any, schema: str) -> None:
        """`options` is the named tuple of the arguments in the schema, which end with the forced backend."""
        self._options = options
        library = library_of("gradops")
        library.define(f"{name}(Tensor[] tensors, {schema}) -> Tensor[]", tags=torch.Tag.pt2_compliant_tag)
        op = self.op = getattr(torch.ops.gradops, name).default
        library.impl(op, self._on_options(self.run), "CompositeExplicitAutograd")
        library.impl(op, self._on_options(self._autograd_kernel), "Autograd")
        # `is_grads_batched` uses torch's older vmap, which takes no rule for a list.
        library.impl(op, self._on_options(self.reference), "Batched")
        torch.library.register_fake(op, self._on_options(self._run_fake), lib=library)
        torch.library.register_vmap(op, self._vmap, lib=library)
        if not private.MISSING:
            self._apply = private.direct_apply(self._function(name, torch.autograd.Function, self.run))
            self._apply_one_level = self._function(name, private.SingleLevelFunction, self._hand_on).apply

    @abc.abstractmethod
    def empty(self, tensors: Tensors, options: Any) -> list[Tensor]: ...

    @abc.abstractmethod
    def run(self, tensors: Tensors, options: Any) -> list[Tensor]: ...

    @abc.abstractmethod
    def reference(self, tensors: Tensors, options: Any) -> list[Tensor]: ...

    @abc.abstractmethod
    def forward(self, ctx: Any, compute: Compute, tensors: Tensors, options: Any) -> Tensors:
        """Computes the results, and saves what `backward` needs."""

    @abc.abstractmethod
    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> dict[int, Tensor | None]:
        """The gradients at the places in `ctx.wanted`."""

    def __call__(self, tensors: Tensors, options: Any) -> Tensors:
        if (
            is_dynamo_compiling()
            or not private.is_plain_eager()
            or not all(map(private.is_plain_tensor, tensors))
        ):
            return self.op([*tensors], *options)
        return self._apply(options, *tensors) if _wants_gradient(tensors) else self.run(tensors, options)

    def _on_options(self, method: Compute) -> Callable[..., list[Tensor]]:
        def call(tensors: Tensors, *options: Any) -> list[Tensor]:
            hashable = [tuple(each) if isinstance(each, list) else each for each in options]
            return [*method(tensors, self._options(*hashable))]

        return call

    def _run_fake(self, tensors: Tensors, options: Any) -> Tensors:
        add_to_cache_key()
        return self.empty(tensors, options)

    def _autograd_kernel(self, tensors: Tensors, options: Any) -> Tensors:
        if is_exporting_to_onnx():
            refuse("a recurrence")
        if carries_tangent(tensors):
            add_to_cache_key()
            with Forcing(options.backend):
                return self.reference(tensors, options)
        if _wants_gradient(tensors):
            with private.allow_single_level_function():
                return self._apply_one_level(options, *tensors)
        with private.below_autograd():
            return self.op(tensors, *options)

    def _hand_on(self, tensors: Tensors, options: Any) -> Tensors:
        with handing_on():
            return self.op([*tensors], *options)

    def _vmap(self, info: Any, in_dims: Any, tensors: Tensors, *options: Any) -> tuple[Tensors, list[int]]:
        batched = [
            batch_first(each, dim, info.batch_size) for each, dim in zip(tensors, in_dims[0], strict=True)
        ]
        results = self.op(batched, *options)
        return results, [0] * len(results)

    def _function(self, name: str, base: type, compute: Compute) -> Any:
        def forward(ctx: Any, options: Any, *tensors: Tensor) -> tuple[Tensor, ...]:
            ctx.set_materialize_grads(False)
            ctx.options, ctx.count = options, len(tensors)
            ctx.wanted = tuple(place for place, each in enumerate(tensors) if each.requires_grad)
            return tuple(self.forward(ctx, compute, tensors, options))

        def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
            found = self.backward(ctx, grads) if any(each is not None for each in grads) else {}
            return None, *map(found.get, range(ctx.count))

        methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
        return type(name.title().replace("_", ""), (base,), methods)


def _wants_gradient(tensors: Tensors) -> bool:
    return torch.is_grad_enabled() and any(each.requires_grad for each in tensors)
