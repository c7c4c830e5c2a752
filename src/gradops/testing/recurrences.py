"""Puts a recurrence's calls in the form that the checks take: flat arguments and flat results."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import Tensor

from gradops._core.cases import Draw, Recipe, Sample
from gradops.recurrence.api import Recurrence, guessed_initial
from gradops.recurrence.arguments import flattened, rebuilt
from gradops.recurrence.benchmarks import CELL, SMOOTHER

# Neither can be a parameter's name.
_STRUCTURE, _PART = "the structure", "{}[{}]"
DEFAULT_SIZES = {"cpu": {"lanes": 512, "steps": 1024}, "cuda": {"lanes": 16384, "steps": 1024}}
# For `gradops check`. On a GPU the first has long tiles, and the second is split in time.
RECURRENCE_SAMPLES = [
    Sample(
        f"recurrence-{model.name}",
        functools.partial(model.outputs, dim=dim),
        functools.partial(model.inputs, size, dim),
    )
    for model, size, dim in [(CELL, (132, 8256), -1), (SMOOTHER, (301, 64), 0)]
]


def default_recipe(recurrence: Recurrence) -> Recipe:
    """For one that has no sample. Most steps are stable on such values."""
    initial = guessed_initial(recurrence)

    def default(draw: Draw, lanes: int = 3, steps: int = 5) -> tuple[Any, ...]:
        return initial, *[draw.uniform(lanes, steps, low=0.1, high=0.9) for _ in recurrence.parameters[1:]]

    return Recipe.of(default)


def flat_recipe(recurrence: Recurrence, recipe: Recipe) -> Recipe:
    """The state comes last, since the checks and the benchmark take the first tensor as the main one."""
    name = recurrence.parameters[0]

    @functools.wraps(recipe.function)
    def flat(draw: Draw, **sizes: int) -> dict[str, Any]:
        arguments = recipe.resized(**sizes).arguments(draw, recurrence.parameters)
        parts, structure = flattened(arguments.pop(name))
        states = {_PART.format(name, place) if structure else name: each for place, each in enumerate(parts)}
        return arguments | states | {_STRUCTURE: structure}

    return replace(recipe, function=flat)


def flat_call(function: Callable[..., Any], name: str, /, **arguments: Any) -> tuple[Tensor, ...]:
    if structure := arguments.pop(_STRUCTURE):
        parts = [arguments.pop(_PART.format(name, place)) for place in range(structure[1])]
        arguments[name] = rebuilt(structure, parts)
    last, outputs = function(**arguments)
    return *flattened(outputs)[0], *flattened(last)[0]
