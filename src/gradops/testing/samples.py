"""Turns what an operator or a built-in record declares into calls that take tensors alone."""

import importlib
import inspect
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops import ops
from gradops._core.arguments import at_least_float32
from gradops._core.backends import Backend, backend
from gradops._core.cases import Draw, Function, Inputs, Recipe, Sample
from gradops._core.conversion import converted
from gradops._core.definition import Definition
from gradops._core.dispatch import RUNNERS
from gradops._core.info import Drawn, Info, Trait, varied
from gradops.kit import Operator
from gradops.recurrence.api import Recurrence
from gradops.testing.accuracy import why_no_derivative
from gradops.testing.compare import results_of, run_with_gradients
from gradops.testing.recurrences import default_recipe, flat_call, flat_recipe

Checkable = Operator | Recurrence

# Nothing, the size that Triton compiles as a constant, a ragged block, whole vectors, and several blocks.
AWKWARD_SIZES = (0, 1, 37, 320, 2051)
# For all sizes at once, as a grid of several dimensions needs.
UNEQUAL_SIZES = (37, 19, 11, 7, 5)


def built_in_infos() -> list[Info]:
    modules = [importlib.import_module(f"gradops.ops.{family}.info") for family in ops.FAMILIES]
    return [info for module in modules for info in module.INFOS]


def built_in_samples() -> list[Sample]:
    """Those declared, with each function's usual one first."""
    return [sample for info in built_in_infos() for sample in declared_samples(info)]


def declared_samples(info: Info) -> list[Sample]:
    small = [built_in_sample(info, each) for each in (info.usual, info.full, *info.others)]
    return [*small, *[replace(built_in_sample(info, each), large=True) for each in info.large]]


def built_in_sample(info: Info, drawn: Drawn) -> Sample:
    """The checks take real tensors, and differentiate every floating one.

    So constants travel as integers, and a complex x as its parts `x` and `x_imag`.
    """
    recipe, parameters = varied(drawn), list(inspect.signature(info.function).parameters)
    names, draw_tensors, call = _of_tensors(recipe, parameters)
    constant = [info.has(name, Trait.CONSTANT) for name in names]
    public = partial(_on_parts, info.function) if is_complex(names) else info.function

    def inputs(draw: Draw) -> list[Tensor]:
        tensors = zip(draw_tensors(draw), constant, strict=True)
        return [(each * 128).long() if is_constant else each for each, is_constant in tensors]

    def function(*tensors: Tensor) -> Any:
        values = [each / 128 if constant[place] else each for place, each in enumerate(tensors)]
        result = call(public, *values)
        return with_zero_gradients(results_of(result), tensors) if recipe.is_detached else result

    name, resized = f"{info.name}-{recipe.name}", bool(recipe.chosen)
    return Sample(name, function, inputs, names=names, resized=resized, is_detached=recipe.is_detached)


def is_complex(names: Sequence[str]) -> bool:
    return any(name.endswith("_imag") for name in names)


def _on_parts(function: Function, /, **arguments: Any) -> tuple[Tensor, ...]:
    for name in [each for each in arguments if f"{each}_imag" in arguments]:
        parts = arguments[name], arguments.pop(f"{name}_imag")
        arguments[name] = torch.complex(*[each.to(at_least_float32(each.dtype)) for each in parts])
    return tuple(torch.view_as_real(each) for each in results_of(function(**arguments)))


def with_zero_gradients(results: Sequence[Tensor], inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Adding empty sums lets a detached call go through the checks that run a backward pass."""
    nothing = sum(torch.atleast_1d(each)[:0].sum() for each in inputs if each.is_floating_point())
    return tuple(each + nothing for each in results)


def operators_used(call: Callable[[], object]) -> list[Definition]:
    """The operators that the call reaches. Each shows itself by looking up its kernel."""
    for runner in RUNNERS:
        runner.kernels.clear()
    call()
    return [runner.definition for runner in RUNNERS if runner.kernels]


def recipes_of(operator: Checkable) -> list[Recipe]:
    if isinstance(operator, Recurrence) and not operator.samples:
        return [default_recipe(operator)]
    return [*operator.samples.values()]


def samples_of(operator: Checkable) -> Iterator[Sample]:
    """Those declared, each followed by itself at awkward sizes."""
    for recipe in recipes_of(operator):
        yield from (as_sample(operator, each) for each in (recipe, *awkward(recipe)))


def awkward(recipe: Recipe) -> Iterator[Recipe]:
    """With one size at a time made awkward, and then with all."""
    for name in recipe.sizes:
        for size in AWKWARD_SIZES:
            yield recipe.resized(**{name: size})
    if len(recipe.sizes) > 1:
        yield recipe.resized(**dict(zip(recipe.sizes, UNEQUAL_SIZES, strict=False)))


def as_sample(operator: Checkable, recipe: Recipe) -> Sample:
    if isinstance(operator, Recurrence):
        names = operator.parameters
        function, expected = (partial(flat_call, each, names[0]) for each in (operator, operator.reference))
        return compared_sample(flat_recipe(operator, recipe), names, function, expected)
    signature, by_products = operator.definition.signature, operator.definition.by_products

    def results(function: Function, /, **keywords: Any) -> Any:
        result = function(**keywords)
        return result[: -len(by_products)] if by_products else result

    def plain_reference(**keywords: Any) -> Any:
        """Torch differentiates this itself, so that it shares no fault with a declared derivative."""
        args = signature.bind((), keywords)
        with backend("reference"):
            return signature.call_reference(*(args if signature.raw else converted(signature, args)))

    kinds = zip(signature.names, signature.kinds, strict=True)
    exact = [name for name, kind in kinds if kind in ("mask", "index")]
    function, expected = partial(results, operator), partial(results, plain_reference)
    return compared_sample(recipe, signature.names, function, expected, exact)


def compared_sample(
    recipe: Recipe,
    parameters: Sequence[str],
    function: Function,
    expected: Function,
    exact: Container[str] = (),
) -> Sample:
    """Both functions take these parameters by name. The `exact` ones take integers or flags."""
    names, inputs, call = _of_tensors(recipe, parameters, exact)
    return Sample(
        recipe.name,
        partial(call, function),
        inputs,
        expected=partial(call, expected),
        names=names,
        resized=bool(recipe.chosen),
        tolerance=recipe.tolerance,
    )


def _of_tensors(
    recipe: Recipe, parameters: Sequence[str], exact: Container[str] = ()
) -> tuple[list[str], Inputs, Function]:
    """The names of its tensors, what draws them, and what calls a function with them and the rest."""
    # An argument that is no tensor may depend on a size, but a benchmark's tensors are too large to draw.
    try:
        arguments = recipe.arguments(Draw("meta"), parameters)
    except Exception:  # it looks at values, or refuses this size: if so, drawing its inputs will say why
        arguments = _on_the_cpu(recipe, parameters)
    names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    others = {name: value for name, value in arguments.items() if name not in names}

    def inputs(draw: Draw) -> list[Tensor]:
        drawn = recipe.arguments(draw, parameters)
        tensors = [drawn[name] for name in names]
        on_device = [each for each in tensors if each.device.type == draw.device.type]
        if all(name in exact for name in names):
            if not on_device:
                raise TypeError(
                    f"{recipe.function.__name__} must take its tensors from the Draw, for its device"
                )
        elif not any(each.dtype == draw.dtype for each in on_device):
            raise TypeError(
                f"{recipe.function.__name__} must take its floats from the Draw, for its type and device"
            )
        return tensors

    def call(function: Function, *tensors: Tensor) -> Any:
        return function(**dict(zip(names, tensors, strict=True)), **others)

    return names, inputs, call


def _on_the_cpu(recipe: Recipe, names: Sequence[str]) -> dict[str, Any]:
    try:
        return recipe.arguments(Draw("cpu"), names)
    except Exception:
        if not recipe.chosen:
            raise
        return recipe.resized().arguments(Draw("cpu"), names)


def operators_behind(sample: Sample) -> tuple[list[Definition], list[Definition]]:
    """The operators that its forward pass reaches, and those that both passes do."""
    inputs = sample.inputs(Draw("cpu"))
    with backend("reference"):
        forward = operators_used(lambda: sample.function(*inputs))
        return forward, operators_used(lambda: run_with_gradients(sample.function, inputs))


def stand_ins(sample: Sample, kernels: Backend) -> list[str]:
    """Says where a reference runs in the place of a kernel."""
    forward, both = operators_behind(sample)
    absent = [each for each in both if kernels not in each.loaders]
    with backend("reference"):
        differentiated = [] if sample.is_detached or why_no_derivative(sample, "cpu") else forward
    underived = [each for each in differentiated if each not in absent and not each.derivative]
    return [
        *[f"{each.name} has no {kernels} kernel, so its reference runs" for each in absent],
        *[f"{each.name} has no derivative, so its reference is differentiated" for each in underived],
    ]
