"""Turns what an operator declares into calls that take tensors alone."""

import pkgutil
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from torch import Tensor

from gradops._core.backends import Backend, backend
from gradops._core.cases import Draw, Function, Recipe, Sample
from gradops._core.conversion import converted
from gradops._core.definition import Definition
from gradops._core.dispatch import RUNNERS
from gradops.kit import Operator
from gradops.testing.compare import run_with_gradients

# Nothing, the size that Triton compiles as a constant, a ragged block, whole vectors, and several blocks.
AWKWARD_SIZES = (0, 1, 37, 320, 2051)
# For all sizes at once, as a grid of several dimensions needs.
UNEQUAL_SIZES = (37, 19, 11, 7, 5)


def family_cases(family: str, kind: str) -> list[Any]:
    return pkgutil.resolve_name(f"gradops.ops.{family}.cases:{kind}")


def declared_cases(kind: str) -> list[Any]:
    families = "dtw", "gather", "histogram", "scan", "softmax", "sort"
    return [case for family in families for case in family_cases(family, kind)]


def operators_used(call: Callable[[], object]) -> list[Definition]:
    """The operators that the call reaches. Each shows itself by looking up its kernel."""
    for runner in RUNNERS:
        runner.kernels.clear()
    call()
    return [runner.definition for runner in RUNNERS if runner.kernels]


def samples_of(operator: Operator) -> Iterator[Sample]:
    """Those declared, each followed by itself with one size at a time made awkward, and then with all."""
    for recipe in operator.definition.samples.values():
        yield as_sample(operator, recipe)
        for name in recipe.sizes:
            for size in AWKWARD_SIZES:
                yield as_sample(operator, recipe.resized(**{name: size}))
        if len(recipe.sizes) > 1:
            yield as_sample(operator, recipe.resized(**dict(zip(recipe.sizes, UNEQUAL_SIZES, strict=False))))


def as_sample(operator: Operator, recipe: Recipe) -> Sample:
    signature, by_products = operator.definition.signature, operator.definition.by_products
    # An argument that is no tensor may depend on a size, but a benchmark's tensors are too large to draw.
    try:
        arguments = recipe.arguments(Draw("meta"), signature.names)
    except Exception:  # it looks at values, or refuses this size: if so, drawing its inputs will say why
        arguments = _on_the_cpu(recipe, signature.names)
    names = [name for name, value in arguments.items() if isinstance(value, Tensor)]
    others = {name: value for name, value in arguments.items() if name not in names}

    def inputs(draw: Draw) -> list[Tensor]:
        drawn = recipe.arguments(draw, signature.names)
        tensors = [drawn[name] for name in names]
        if not any(each.dtype == draw.dtype and each.device.type == draw.device.type for each in tensors):
            raise TypeError(
                f"{recipe.function.__name__} must take its floats from the Draw, for its type and device"
            )
        return tensors

    def of_tensors(function: Function) -> Function:
        def call(*tensors: Tensor) -> Any:
            result = function(**dict(zip(names, tensors, strict=True)), **others)
            return result[: -len(by_products)] if by_products else result

        return call

    def plain_reference(**keywords: Any) -> Any:
        """Torch differentiates this itself, so that it shares no fault with a declared derivative."""
        args = signature.bind((), keywords)
        with backend("reference"):
            return signature.call_reference(*(args if signature.raw else converted(signature, args)))

    expected = of_tensors(plain_reference)
    return Sample(
        recipe.name, of_tensors(operator), inputs, expected=expected, names=names, resized=bool(recipe.chosen)
    )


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
    underived = [each for each in forward if each not in absent and not each.derivative]
    return [
        *[f"{each.name} has no {kernels} kernel, so its reference runs" for each in absent],
        *[f"{each.name} has no derivative, so its reference is differentiated" for each in underived],
    ]
