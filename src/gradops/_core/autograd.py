"""Turns a declared derivative into what torch's autograd expects."""

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, repeat
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gradops._core.backends import Choice, Forcing
from gradops._core.definition import Definition
from gradops._core.guards import guarded_derivative
from gradops._core.private.torch import set_forward_grad_enabled
from gradops._core.saved import Derivative, Saved, Tangent
from gradops._core.vjp import vjp

# Telling that something is no tensor is slow, so the usual others are ruled out first.
_NOT_TENSORS = frozenset({type(None), bool, int, float})


class Gradients:
    """The two halves of the backward pass as now defined. Their `inputs` end with the forced backend."""

    def __init__(self, definition: Definition) -> None:
        self.signature, self.raw = definition.signature, definition.signature.raw
        self.output_names, self.result_names = definition.output_names, definition.result_names
        self.derivative, self.saves = definition.derivative, definition.saves
        if not self.derivative:
            without_results = dict.fromkeys(self.result_names, False)
            self.saves = lambda call: without_results
        elif not self.raw:
            self.derivative = guarded_derivative(f"the derivative of {definition.name}", self.derivative)

    def save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        call = ctx.call = Saved(shapes={}, wanted=[])
        known, tensors = vars(call), {}
        for name, arg in zip(self.signature.names, inputs):  # noqa: B905 (a keyword makes zip slow)
            if type(arg) in _NOT_TENSORS or not isinstance(arg, Tensor):
                known[name] = arg
            else:
                tensors[name], call.shapes[name] = arg, arg.shape
                if arg.requires_grad:
                    call.wanted.append(name)
        for place, name in enumerate(self.result_names):
            tensors[name] = output[place] if type(output) is tuple else output
        for name, is_needed in self.saves(call).items() if self.saves else ():
            if not is_needed:
                tensors.pop(name, None)
        ctx.forced, ctx.saved_names = inputs[-1], [*tensors]
        ctx.save_for_backward(*tensors.values())
        ctx.set_materialize_grads(False)
        if not self.raw:
            several = output[: len(self.output_names)] if type(output) is tuple else ()
            ctx.layouts = [(each.shape, each.dtype) for each in several]

    def backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        saved = Saved(**vars(ctx.call))
        vars(saved).update(zip(ctx.saved_names, ctx.saved_tensors))  # noqa: B905
        found = self.differentiate(saved, ctx.forced, () if self.raw else ctx.layouts, grads)
        return (*map(found.get, self.signature.names), None)

    def differentiate(
        self, saved: Saved, forced: Choice, layouts: Sequence[Any], grads: tuple[Tensor | None, ...]
    ) -> Mapping[str, Tensor]:
        """`layouts` are the outputs' shapes and types."""
        if self.raw:  # an unused output's gradient stays None, and a by-product's is dropped
            grads = grads[: len(self.output_names)]
        if grads[0] is None and all(grad is None for grad in grads):
            return {}
        with Forcing(forced):
            if self.derivative and len(grads) > 1 and not self.raw:
                return self._differentiate_several(self.derivative, saved, layouts, grads)
            return (self.derivative or self._differentiate_reference)(saved, *grads)

    def function(self, base: type, run: Callable[[tuple[Any, ...], Choice], Any]) -> Any:
        """An autograd function around `run`, which shows in `grad_fn` under the operator's name."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = run(inputs[:-1], inputs[-1])
            self.save(ctx, inputs, output)
            return output

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self.backward)}
        return type(self.signature.name.title().replace("_", ""), (base,), methods)

    def with_tangent(self, function: Any, rule: Tangent) -> Any:
        """The autograd function, for inputs that carry tangents."""
        names = self.signature.names

        def forward(ctx: Any, *inputs: Any) -> Any:
            output = function.forward(ctx, *inputs)
            results = output if type(output) is tuple else (output,)
            known = dict(zip((*names, *self.result_names), (*inputs[:-1], *results), strict=True))
            ctx.names_for_tangent = [name for name, each in known.items() if isinstance(each, Tensor)]
            ctx.save_for_forward(*map(known.get, ctx.names_for_tangent))
            return output

        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            given = {name: each for name, each in zip(names, tangents[:-1], strict=True) if each is not None}
            # Torch turns forward mode off here, which would drop the tangents of outer torch.func levels.
            with set_forward_grad_enabled(True), Forcing(ctx.forced):
                primals = dict(zip(ctx.names_for_tangent, map(_primal, ctx.saved_tensors), strict=True))
                found = rule(Saved(**vars(ctx.call), **primals), given)
            moved = chain(found if isinstance(found, tuple) else [found], repeat(None))
            return tuple(map(_filled, map(primals.get, self.result_names), moved))

        methods = {"forward": staticmethod(forward), "jvp": staticmethod(jvp)}
        return type(function.__name__, (function,), methods)

    def _differentiate_several(
        self, derivative: Derivative, saved: Saved, layouts: Sequence[Any], grads: tuple[Tensor | None, ...]
    ) -> Mapping[str, Tensor]:
        # The derivative takes no gradient for a by-product. One arrives in a second derivative.
        if any(grad is not None for grad in grads[len(layouts) :]):
            return self._differentiate_reference(saved, *grads)
        device = next(grad.device for grad in grads if grad is not None)
        filled = [
            torch.zeros(shape, dtype=dtype, device=device) if grad is None else grad
            for grad, (shape, dtype) in zip(grads, layouts, strict=False)
        ]
        return derivative(saved, *filled)

    def _differentiate_reference(self, saved: Saved, *grads: Tensor | None) -> Mapping[str, Tensor]:
        names = self.signature.names
        given = {place: grad for place, grad in enumerate(grads) if grad is not None}

        def used_outputs(arguments: Sequence[Any]) -> list[Tensor]:
            result = self.signature.call_reference(*arguments)
            return [result[place] for place in given] if isinstance(result, tuple) else [result]

        arguments, wanted = [getattr(saved, name) for name in names], [*map(names.index, saved.wanted)]
        return dict(zip(saved.wanted, vjp(used_outputs, arguments, wanted, [*given.values()]), strict=True))


def _primal(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_inference() else forward_ad.unpack_dual(tensor, level=0).primal


def _filled(result: Any, tangent: Tensor | None) -> Tensor | None:
    """Torch wants a tangent of each floating or complex result's own type."""
    if not (result.is_floating_point() or result.is_complex()):
        return None
    return torch.zeros_like(result) if tangent is None else tangent.to(result.dtype)
