"""The reference: a plain loop over the step. Forward mode and second derivatives run on it too."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gradops._core.layout import resized
from gradops.recurrence.arguments import widens
from gradops.recurrence.step import Step
from gradops.recurrence.values import Value, in_order
from gradops.recurrence.walks import chunk_length


def whole_shape(operands: Sequence[Tensor]) -> tuple[int, ...]:
    """A trace or a saved program comes here without the call's own checks."""
    shape = [*operands[0].shape]
    if not all(each.ndim == len(shape) and widens(shape, each.shape) for each in operands):
        shapes = [tuple(each.shape) for each in operands]
        raise ValueError(f"a recurrence's tensors must have one rank and sizes equal or 1, got {shapes}")
    return tuple(shape)


def stored_type(output: Value | Tensor, floats: torch.dtype) -> torch.dtype:
    return floats if output.dtype.is_floating_point else output.dtype


def loop(
    function: Callable[..., Sequence[Tensor]],
    step: Step,
    operands: Sequence[Tensor],
    dim: int,
    reverse: bool,
    dtype: torch.dtype,
    keeps: bool = False,
) -> list[Tensor]:
    """The last states, the outputs, and if it `keeps` them, the states where each chunk starts."""
    device = operands[0].device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        with torch.autocast(device, enabled=False):
            return loop(function, step, operands, dim, reverse, dtype, keeps)
    shape, count = whole_shape(operands), step.state_count
    lanes, times = resized(shape, dim, 1), range(shape[dim])
    operands = [each.to(value.dtype) for each, value in zip(operands, step.inputs, strict=True)]
    states = [each.expand(lanes) for each in operands[:count]]
    sequences = [
        each.split(1, dim) if each.shape[dim] > 1 else [each] * len(times) for each in operands[count:]
    ]
    outputs: dict[int, list[Tensor]] = {}
    kept: dict[int, list[Tensor]] = {}
    for time in reversed(times) if reverse else times:
        kept.setdefault(time // chunk_length(step), states)
        results = function(
            *[each.clone() for each in states], *[each[time].expand(lanes) for each in sequences]
        )
        results = [
            each.to(operands[0].device, value.dtype).expand(lanes)
            for each, value in zip(results, step.results, strict=True)
        ]
        states, outputs[time] = results[:count], results[count:]

    def joined(parts: dict[int, list[Tensor]], values: Sequence[Value]) -> list[Tensor]:
        empty = [operands[0].new_empty(resized(shape, dim, 0), dtype=each.dtype) for each in values]
        return [torch.cat(each, dim) for each in zip(empty, *map(parts.get, sorted(parts)), strict=True)]

    return [
        *[each.clone(memory_format=torch.contiguous_format) for each in states],
        *[each.to(stored_type(each, dtype)) for each in joined(outputs, step.results[count:])],
        *[each.detach() for each in (joined(kept, step.inputs[:count]) if keeps else ())],
    ]


@functools.cache
def interpreted(step: Step) -> Callable[..., Sequence[Tensor]]:
    """Stands in for the Python function, which a saved program lacks. It has a first derivative only."""

    class SavedStep(torch.autograd.Function):
        @staticmethod
        def forward(ctx: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
            ctx.save_for_backward(*inputs)
            return _evaluated(step.results, step.inputs, inputs)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, ...]:
            if torch.is_grad_enabled():
                raise RuntimeError(
                    f"higher derivatives of {step.name} need its Python step, which a saved program lacks: "
                    "call the recurrence once in this process"
                )
            return _evaluated(
                step.input_grads, [*step.inputs, *step.result_grads], [*ctx.saved_tensors, *grads]
            )

    return SavedStep.apply


def _evaluated(
    results: Sequence[Value], inputs: Sequence[Value], tensors: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    known = dict(zip(inputs, tensors, strict=True))
    for value in in_order(results):
        operands = [known[each] for each in value.operands]
        if value.number is not None:
            known[value] = tensors[0].new_tensor(value.number, dtype=value.dtype).expand_as(tensors[0])
        elif value.operation == "to":
            known[value] = operands[0].to(value.dtype)
        elif operands:
            known[value] = getattr(torch, value.operation)(*operands)
    return tuple(known[each].clone() for each in results)
