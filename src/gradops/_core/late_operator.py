"""The twin of an operator that takes late numbers, so that one compiled graph serves all their values.

The twin takes the operator's inputs, and then for each number a 0-d tensor that replaces it, or None. It
reads those when it runs. Its backward pass is one operation too, so that every part gets plain floats.
"""

import dis
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.autograd import Gradients
from gradops._core.definition import Definition, ShapeRule
from gradops._core.guards import shares_memory
from gradops._core.late_numbers import TAGS, as_late, is_late, is_tracing, not_mappable
from gradops._core.operation import Argument, Operation
from gradops._core.private.torch import is_tracing_with_fakes
from gradops._core.registration import Registration
from gradops._core.saved import Saved


class LateOperator:
    """Takes the registered operator's inputs, and calls the twin only if a number is late."""

    def __init__(self, definition: Definition, gradients: Gradients, registration: Registration) -> None:
        self._gradients, self._registration, self._op = gradients, registration, registration.call
        self._signature = signature = definition.signature
        self._names = [signature.names[place] for place in signature.number_places]
        self._compiled_in = _compiled_in(definition)

        own, results = registration.arguments, registration.results
        numbers = zip(self._names, signature.number_places, strict=True)
        arguments = own + [Argument(f"Tensor? _late_{name}", own[place].added) for name, place in numbers]
        late = self._define("late", arguments, results)
        late.implement(self._choose, "CompositeImplicitAutograd")
        late.register_vmap(self._vmap)

        forward = self._define("late_forward", arguments, results)
        forward.implement(self._run_forward, "CompositeExplicitAutograd")
        forward.register_fake(self._fake_forward)
        forward.register_autograd(self._trace_backward, self._save)

        given = [*map(Argument, ("Tensor[] _results", "Tensor?[] _grads", "int[] _wanted"))]
        backward = self._define("late_backward", given + arguments, "Tensor[]")
        backward.implement(self._run_backward, "CompositeExplicitAutograd")
        backward.register_fake(_fake_backward)
        self._late, self._forward, self._backward = late.call, forward.call, backward.call

    def __call__(self, *inputs: Any) -> Any:
        filled, numbers = list(inputs), []
        for place, name in zip(self._signature.number_places, self._names, strict=True):
            number = None
            if name not in self._compiled_in and is_late(inputs[place]):
                number, filled[place] = as_late(inputs[place]), False
            elif isinstance(inputs[place], Tensor):
                if is_tracing():
                    raise TypeError(f"{name} must be a Python number while tracing: a shape rule reads it")
                filled[place] = inputs[place].item()
            numbers.append(number)
        if all(number is None for number in numbers):
            return self._op(*filled)
        return self._late(*filled, *numbers)

    def _define(self, suffix: str, arguments: Sequence[Argument], results: str) -> Operation:
        name = f"{self._registration.name}_{suffix}"
        return Operation(self._registration.library, name, arguments, results, TAGS)

    def _split(self, inputs: Sequence[Any]) -> tuple[list[Any], Sequence[Tensor | None]]:
        """The operator's own inputs, and the numbers."""
        return [*inputs[: -len(self._names)]], inputs[-len(self._names) :]

    def _read(self, inputs: Sequence[Any]) -> list[Any]:
        own, numbers = self._split(inputs)
        for place, number in zip(self._signature.number_places, numbers, strict=True):
            if number is not None:
                own[place] = number.item()
        return own

    def _choose(self, *inputs: Any) -> Any:
        """A saved program has values to read, and so gets all the derivatives of the operator itself."""
        return self._forward(*inputs) if is_tracing_with_fakes() else self._op(*self._read(inputs))

    def _vmap(self, info: Any, in_dims: tuple[int | None, ...], *inputs: Any) -> Any:
        own, numbers = self._split(inputs)
        for name, dim in zip(self._names, in_dims[len(own) :], strict=True):
            if dim is not None:
                raise not_mappable(name)
        return self._registration.vmap(
            lambda *each: self._late(*each, *numbers), info, in_dims[: len(own)], *own
        )

    def _run_forward(self, *inputs: Any) -> Any:
        return self._registration.run(*self._read(inputs))

    def _fake_forward(self, *inputs: Any) -> Any:
        return self._registration.run_fake(*self._split(inputs)[0])

    def _save(self, ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        results = output if isinstance(output, tuple) else (output,)
        ctx.wanted = [
            place for place, each in enumerate(inputs) if isinstance(each, Tensor) and each.requires_grad
        ]
        dropped = self._unneeded(inputs, ctx.wanted)
        names = [*self._signature.names, *[None] * (1 + len(self._names)), *self._gradients.result_names]
        values = [
            _stand_in(each) if name in dropped and isinstance(each, Tensor) else each
            for name, each in zip(names, (*inputs, *results), strict=True)
        ]
        ctx.constants = [None if isinstance(each, Tensor) else each for each in values]
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in values])
        ctx.set_materialize_grads(False)

    def _unneeded(self, inputs: Sequence[Any], wanted: Sequence[int]) -> list[str]:
        own, numbers = self._split(inputs)
        call = self._call(own, wanted)
        for name, number in zip(self._names, numbers, strict=True):
            if number is not None:
                delattr(call, name)
        try:
            needs = self._gradients.saves(call) if self._gradients.saves else {}
        except AttributeError:  # the answer depends on a late number
            return []
        return [name for name, is_needed in needs.items() if not is_needed]

    def _call(self, own: Sequence[Any], wanted: Sequence[int]) -> Saved:
        names = self._signature.names
        arguments = dict(zip(names, own[:-1], strict=True))
        shapes = {name: each.shape for name, each in arguments.items() if isinstance(each, Tensor)}
        return Saved(**arguments, shapes=shapes, wanted=[names[place] for place in wanted])

    def _trace_backward(self, ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        values = [constant if tensor is None else tensor for tensor, constant in pairs]
        inputs, results = values[: -len(grads)], values[-len(grads) :]
        found = dict(zip(ctx.wanted, self._backward(results, grads, ctx.wanted, *inputs), strict=True))
        return tuple(map(found.get, range(len(inputs))))

    def _run_backward(
        self, results: list[Tensor], grads: list[Tensor | None], wanted: list[int], *inputs: Any
    ) -> list[Tensor]:
        own = self._read(inputs)
        saved = self._call(own, wanted)
        vars(saved).update(zip(self._gradients.result_names, results, strict=True))
        layouts = [(each.shape, each.dtype) for each in results[: len(self._gradients.output_names)]]
        with torch.no_grad():
            found = self._gradients.differentiate(saved, own[-1], layouts, tuple(grads))
        outputs: list[Tensor] = []
        for name, place in zip(saved.wanted, wanted, strict=True):
            outputs.append(_as_declared(found.get(name), own[place], [*own, *results, *grads, *outputs]))
        return outputs


def _fake_backward(results: Any, grads: Any, wanted: list[int], *inputs: Any) -> list[Tensor]:
    return [inputs[place].new_empty(inputs[place].shape) for place in wanted]


def _as_declared(grad: Tensor | None, like: Tensor, others: Sequence[Any]) -> Tensor:
    """The compiler was promised new, contiguous memory of the argument's shape and type."""
    if grad is None:
        return like.new_zeros(like.shape)
    grad = grad.sum_to_size(like.shape).to(like.dtype)
    if grad.is_contiguous() and not grad.storage_offset() and not shares_memory(grad, others):
        return grad
    return grad.clone(memory_format=torch.contiguous_format)


def _stand_in(tensor: Tensor) -> Tensor:
    """Its shape and type, without its memory."""
    return torch.zeros((), dtype=tensor.dtype, device=tensor.device).expand(tensor.shape)


def _compiled_in(definition: Definition) -> list[str]:
    """The numbers that a shape rule may need while compiling. The built-in rules only unpack theirs."""
    if definition.namespace == "gradops":
        return []
    signature, rules = definition.signature, [*definition.rules, *definition.by_products.values()]
    return [signature.names[n] for n in signature.number_places if any(_reads(rule, n) for rule in rules)]


def _reads(rule: ShapeRule, place: int) -> bool:
    """Whether the rule may look at its argument in this place."""
    if not inspect.isfunction(rule):
        return True
    code = rule.__code__
    is_named = place < code.co_argcount
    name = code.co_varnames[place if is_named else code.co_argcount + code.co_kwonlyargcount]
    used = [step.argval for step in dis.get_instructions(code) if step.opcode in dis.haslocal + dis.hasfree]
    return any(name in (each if isinstance(each, tuple) else (each,)) for each in used)
