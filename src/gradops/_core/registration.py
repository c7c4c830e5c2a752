"""Makes an operator known to the dispatcher, for torch.compile, torch.export and torch.func.

`torch.library.register_autograd` alone is not enough: under it `torch.func.grad` raises and
`torch.func.jvp` silently returns zeros. So the autograd kernel is written here, the way that
torch's own operators work: it records one level of differentiation and hands the call on.
"""

import contextlib
import itertools
import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradops._core.autograd import Gradients
from gradops._core.backends import Choice, Forcing
from gradops._core.compile_cache import add_to_cache_key
from gradops._core.definition import Definition
from gradops._core.fingerprint import describe_code, fingerprint
from gradops._core.onnx_export import is_exporting_to_onnx
from gradops._core.operation import Argument, Operation
from gradops._core.private import torch as private

_SHARED_NAMESPACE = "gradops_users"
_AUTOGRAD_KEYS = [f"Autograd{device}" for device in ("CPU", "CUDA", "MPS", "XPU", "XLA", "PrivateUse1")]


@cache
def library_of(namespace: str) -> torch.library.Library:
    return torch.library.Library(namespace, "FRAGMENT")


def _unique_name(name: str, digest: str | None) -> str:
    """A name that no operator has, and that a later process gives only for the same digest."""
    stem = f"{re.sub('[^A-Za-z0-9]', '_', name)}_{(digest or uuid.uuid4().hex)[:10]}"
    names = (f"{stem}_{number}" for number in itertools.count())
    return next(each for each in names if not hasattr(getattr(torch.ops, _SHARED_NAMESPACE), each))


class Registration:
    """Defines `op` in `torch.ops`. `call` takes the operator's arguments, and then the forced backend.

    Passing the backend writes it into a compiled graph, so that the backward graph keeps it.
    """

    def __init__(
        self,
        definition: Definition,
        gradients: Gradients,
        run: Callable[[tuple[Any, ...], Choice], Any],
        empty_results: Callable[[tuple[Any, ...]], Any],
    ) -> None:
        self._definition, self._gradients, self._empty_results = definition, gradients, empty_results
        digest = None if definition.namespace else fingerprint(definition, describe_code, repeats=False)
        name = self.name = definition.name if definition.namespace else _unique_name(definition.name, digest)
        library = self.library = library_of(definition.namespace or _SHARED_NAMESPACE)
        arguments, self.results = definition.signature.schema(grows=definition.namespace == "gradops")
        self.arguments = [*arguments, Argument("str? backend")]
        operation = Operation(library, name, self.arguments, self.results, torch.Tag.pt2_compliant_tag)
        self.op, self.call = operation.op, operation.call
        self._lasting_name = str(self.op) if definition.namespace or digest else None
        self.run = lambda *inputs: run(inputs[:-1], inputs[-1])
        self.vmap = _vmap_at_once if definition.batched else _vmap_by_item
        operation.implement(self.run, "CompositeExplicitAutograd")
        operation.register_fake(self.run_fake)
        operation.register_vmap(partial(self.vmap, self.call))
        if private.MISSING:
            self._register_public_autograd(operation)
        else:
            operation.implement(self._autograd_kernel(), "Autograd")

    def run_fake(self, *inputs: Any) -> Any:
        add_to_cache_key(self._definition, self._lasting_name)
        return self._empty_results(inputs[:-1])

    def _run_forward_mode(self, inputs: tuple[Any, ...]) -> Any:
        definition = self._definition
        add_to_cache_key(definition, self._lasting_name)
        for rule in () if definition.signature.raw else definition.rules:
            rule(*inputs[:-1])  # for the shapes that it refuses
        with Forcing(inputs[-1]):
            return (definition.forward_mode or definition.signature.call_reference)(*inputs[:-1])

    def _autograd_kernel(self) -> Callable[..., Any]:
        def hand_on(args: tuple[Any, ...], forced: Choice) -> Any:
            with handing_on():
                return self.call(*args, forced)

        function = self._gradients.function(private.SingleLevelFunction, hand_on)
        rule = self._definition.tangent
        dual_function = rule and self._gradients.with_tangent(function, rule)

        def kernel(*inputs: Any) -> Any:
            if is_exporting_to_onnx():  # of a program that holds the operator already
                return self._definition.call_for_onnx(*inputs[:-1])
            if carries_tangent(inputs):
                if not dual_function:
                    return self._run_forward_mode(inputs)
                with private.allow_single_level_function():
                    return dual_function.apply(*inputs)
            if torch.is_grad_enabled() and any(isinstance(x, Tensor) and x.requires_grad for x in inputs):
                with private.allow_single_level_function():
                    return function.apply(*inputs)
            with private.below_autograd():
                return self.call(*inputs)

        return kernel

    def _register_public_autograd(self, operation: Operation) -> None:
        """Without private names. Reverse-mode torch.func raises on it; nothing is silently wrong."""
        operation.register_autograd(self._gradients.backward, self._gradients.save)

        def kernel(inputs: tuple[Any, ...], reverse_mode: Callable[[], Any]) -> Any:
            return self._run_forward_mode(inputs) if carries_tangent(inputs) else reverse_mode()

        # Only a kernel meets every level of nested transforms, so only there can each tangent be seen.
        for key in _AUTOGRAD_KEYS:
            operation.wrap_kernel(kernel, key)


@contextlib.contextmanager
def handing_on() -> Iterator[None]:
    """An autograd function turns both modes off, but outer torch.func levels still have to record."""
    with torch.enable_grad(), private.set_forward_grad_enabled(True), private.below_autograd():
        yield


def batch_first(arg: Any, dim: int | None, batch_size: int) -> Any:
    if not isinstance(arg, Tensor):
        return arg
    return arg.expand(batch_size, *arg.shape) if dim is None else arg.movedim(dim, 0)


def _vmap_at_once(op: Any, info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> tuple[Any, Any]:
    result = op(*map(batch_first, inputs, in_dims, itertools.repeat(info.batch_size)))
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


def carries_tangent(inputs: Sequence[Any]) -> bool:
    # There is only ever level 0. A compiled graph enters it without telling `forward_ad`, so we name it.
    return any(
        isinstance(arg, Tensor)
        and not arg.is_inference()
        and forward_ad.unpack_dual(arg, level=0).tangent is not None
        for arg in inputs
    )
