"""The two primitives that serve every recurrence.

Each takes the traced step as text, so a saved program needs none of the user's code.
"""

import functools
import importlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core import threads
from gradops._core.backends import Backend, Choice, is_jit_disabled, resolve
from gradops._core.layout import Ints, cdiv, resized, without_dim
from gradops._core.private import torch as private
from gradops._core.vjp import vjp
from gradops.recurrence.loop import loop, stored_type, whole_shape
from gradops.recurrence.primitive import Compute, ListPrimitive, Tensors
from gradops.recurrence.step import read
from gradops.recurrence.tracing.tracer import function_of
from gradops.recurrence.walks import Operands, Places, Walk, backward_walk, chunk_length, forward_walk

KERNELS: dict[Backend, str] = {"numba": "gradops.recurrence.cpu", "triton": "gradops.recurrence.gpu"}


class Options(NamedTuple):
    step: str
    dim: int
    reverse: bool
    dtype: torch.dtype
    """Of the floating outputs."""
    keeps: bool
    """Whether the results end with the states that the backward pass replays from."""
    backend: Choice


class BackwardOptions(NamedTuple):
    step: str
    dim: int
    reverse: bool
    dtype: torch.dtype
    given: Places
    wanted: Places
    backend: Choice


class Forward(ListPrimitive):
    """From the step's inputs to the last states and the outputs. States have size 1 along `dim`."""

    def empty(self, tensors: Tensors, options: Options) -> list[Tensor]:
        return self._allocate(tensors[0], whole_shape(tensors), options)

    def _allocate(self, like: Tensor, shape: Ints, options: Options) -> list[Tensor]:
        step, dim = read(options.step), options.dim
        states = [each.dtype for each in step.results[: step.state_count]]
        outputs = [stored_type(each, options.dtype) for each in step.results[step.state_count :]]
        chunks = cdiv(shape[dim], chunk_length(step)), *without_dim(shape, dim)
        return [
            *[like.new_empty(resized(shape, dim, 1), dtype=each) for each in states],
            *[like.new_empty(shape, dtype=each) for each in outputs],
            *[like.new_empty(chunks, dtype=each).movedim(0, dim) for each in states if options.keeps],
        ]

    def run(self, tensors: Tensors, options: Options) -> list[Tensor]:
        shape = whole_shape(tensors)
        results = self._allocate(tensors[0], shape, options)
        if not ((kernels := _kernels(options.backend, tensors[0].device)) and all(shape)):
            return _filled(results, self.reference, tensors, options)
        sequences = sequences_in(tensors, options.dim)
        walk = forward_walk(read(options.step), sequences, options.reverse, options.keeps)
        kernels.run(walk, _operands(walk, tensors, results), shape, options.dim)
        return results

    def reference(self, tensors: Tensors, options: Options) -> list[Tensor]:
        text, dim, reverse, dtype, keeps, _ = options
        return loop(function_of(text), read(text), tensors, dim, reverse, dtype, keeps)

    def forward(self, ctx: Any, compute: Compute, tensors: Tensors, options: Options) -> Tensors:
        step, sequences = read(options.step), sequences_in(tensors, options.dim)
        if step.no_derivative:
            raise ValueError(f"{step.name} has no backward pass, so detach its inputs: {step.no_derivative}")
        count = len(step.results)
        slots = backward_walk(step, sequences, options.reverse, tuple(range(count)), ctx.wanted).slots
        results = compute(tensors, options._replace(keeps=options.keeps or bool(slots.replayed)))
        unread = {*sequences} - {each.place for each in slots.sequences}
        if private.is_differentiating():  # an outer level may differentiate by other inputs, and need these
            unread.clear()
        ctx.unread = {place: (tensors[place].shape, tensors[place].dtype) for place in unread}
        needed = [None if place in unread else each for place, each in enumerate(tensors)]
        ctx.save_for_backward(*needed, *results[count:])
        if options.keeps:
            ctx.mark_non_differentiable(*results[count:])
        return results if options.keeps else results[:count]

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> dict[int, Tensor | None]:
        saved, options = [*ctx.saved_tensors], ctx.options
        for place, (shape, dtype) in ctx.unread.items():
            saved[place] = saved[0].new_ones((), dtype=dtype).expand(shape)
        given = {place: each for place, each in enumerate(grads) if each is not None}
        tensors = [*saved[: ctx.count], *given.values(), *saved[ctx.count :]]
        # Tangents need the reference. It calls torch.func, which cannot be done from inside the dispatcher.
        run = backward.reference if private.is_in_forward_mode() else backward
        step, dim, reverse, dtype, _, forced = options
        found = run(tensors, BackwardOptions(step, dim, reverse, dtype, tuple(given), ctx.wanted, forced))
        return dict(zip(ctx.wanted, found, strict=True))


class Backward(ListPrimitive):
    """From the step's inputs, the gradients of the results at `given` and any states that were kept, to the
    gradients of the inputs at `wanted`."""

    def empty(self, tensors: Tensors, options: BackwardOptions) -> list[Tensor]:
        return [tensors[place].new_empty(tensors[place].shape) for place in options.wanted]

    def run(self, tensors: Tensors, options: BackwardOptions) -> list[Tensor]:
        step, dim, (inputs, grads, kept) = read(options.step), options.dim, _parts(tensors, options)
        shape, like = whole_shape(inputs), inputs[0]
        if not ((kernels := _kernels(options.backend, like.device)) and all(shape)):
            return _filled(self.empty(tensors, options), self.reference, tensors, options)
        walk = backward_walk(step, sequences_in(inputs, dim), options.reverse, options.given, options.wanted)
        arriving, found = dict(zip(options.given, grads, strict=True)), {}
        for _, value, place in walk.slots.lasts:
            found[place] = like.new_empty(resized(shape, dim, 1), dtype=value.dtype)
            arriving.setdefault(place, found[place])  # it is not read
        for _, value, place in walk.slots.outputs:
            is_final = inputs[place].shape == shape  # else it is yet to be summed
            found[place] = like.new_empty(shape, dtype=inputs[place].dtype if is_final else value.dtype)
        if found or walk.slots.sums:
            readable = [*inputs, *map(arriving.get, range(len(step.results))), *kept]
            sums = kernels.run(walk, _operands(walk, readable, found), shape, dim)
            found |= {slot.place: each for slot, each in zip(walk.slots.sums, sums, strict=True)}
        return [_summed_like(inputs[place], found.get(place)) for place in options.wanted]

    def reference(self, tensors: Tensors, options: BackwardOptions) -> list[Tensor]:
        inputs, grads, _ = _parts(tensors, options)

        def results(inputs: Tensors) -> Tensors:
            every = forward.reference(inputs, Options(*options[:4], False, options.backend))
            return [every[place] for place in options.given]

        return vjp(results, inputs, options.wanted, grads)

    def forward(self, ctx: Any, compute: Compute, tensors: Tensors, options: BackwardOptions) -> Tensors:
        ctx.save_for_backward(*tensors)
        return compute(tensors, options)

    def backward(self, ctx: Any, grads: Sequence[Tensor | None]) -> dict[int, Tensor | None]:
        given = {place: each for place, each in enumerate(grads) if each is not None}
        used = tuple(ctx.options.wanted[place] for place in given)
        reference = functools.partial(self.reference, options=ctx.options._replace(wanted=used))
        found = vjp(reference, ctx.saved_tensors, ctx.wanted, [*given.values()])
        return dict(zip(ctx.wanted, found, strict=True))


_SCHEMA = "str step, int dim, bool reverse, ScalarType dtype, {}, str? backend"
forward = Forward("recurrence", Options, _SCHEMA.format("bool keeps"))
backward = Backward("recurrence_backward", BackwardOptions, _SCHEMA.format("int[] given, int[] wanted"))


def sequences_in(inputs: Tensors, dim: int) -> Places:
    return tuple(place for place, each in enumerate(inputs) if each.shape[dim] != 1)


@functools.cache
def _kernels(forced: Choice, device: torch.device) -> Any:
    """The backend's module, or None for the reference."""
    with threads.loading:
        backend = resolve(forced, device)
        if backend == "reference" or (backend == "numba" and is_jit_disabled()):
            return None
        return importlib.import_module(KERNELS[backend])


def _operands(walk: Walk, read_from: Any, written_to: Any) -> Operands[Tensor]:
    """All but the sums, which the backend makes."""
    sources = [read_from] * 4 + [written_to] * 4
    groups = zip(walk.slots._replace(sums=()), sources, strict=True)
    return Operands(*[[source[each.place] for each in group] for group, source in groups])


def _parts(tensors: Tensors, options: BackwardOptions) -> tuple[Tensors, Tensors, Tensors]:
    start = len(read(options.step).inputs)
    end = start + len(options.given)
    return tensors[:start], tensors[start:end], tensors[end:]


def _summed_like(tensor: Tensor, grad: Tensor | None) -> Tensor:
    return tensor.new_zeros(tensor.shape) if grad is None else grad.sum_to_size(tensor.shape).to(tensor.dtype)


def _filled(results: list[Tensor], reference: Compute, tensors: Tensors, options: Any) -> list[Tensor]:
    with torch.no_grad():
        return [out.copy_(each) for out, each in zip(results, reference(tensors, options), strict=True)]
