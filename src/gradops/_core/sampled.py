"""What can be checked and timed declares its inputs here."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar, overload

from gradops._core.cases import Arguments, Recipe
from gradops._core.tolerance import Stated, Tolerance

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Sampled:
    """Holds `samples` by name, and `benchmarks` by name and device."""

    def __init__(self) -> None:
        self.samples: dict[str, Recipe] = {}
        self.benchmarks: dict[tuple[str, str | None], Recipe] = {}

    @overload
    def sample(self, inputs: _Function, *, tolerance: Stated = None) -> _Function: ...

    @overload
    def sample(self, *, tolerance: Stated = None) -> Callable[[_Function], _Function]: ...

    def sample(self, inputs: Any = None, *, tolerance: Stated = None) -> Any:
        """Add inputs for the checker. Use it as `@op.sample`, or as `@op.sample(tolerance=...)`.

        Args:
            inputs: Takes a `Draw`, and returns one call's arguments as a tensor, a tuple or a dict. Any
                further parameters are sizes, with small int defaults. The checker tries awkward sizes too.
            tolerance: A bound below 1 on the relative L2 error of values and gradients, or a dict of bounds
                by float type. It replaces the contract's bound wherever it is larger, in every check of this
                sample and in its benchmarks.
        """
        own = Tolerance.of(tolerance)

        def add(function: _Function) -> _Function:
            self.samples[function.__name__] = replace(Recipe.of(function), tolerance=own)
            return function

        return add if inputs is None else add(inputs)

    def benchmark(self, inputs: Callable[..., Arguments], device: str | None = None, /, **sizes: int) -> None:
        """Declare a call for `gradops bench` to time.

        Args:
            inputs: A function that draws the arguments, as for `sample`.
            device: `"cpu"` or `"cuda"`, to time the call only there. By default it is timed on either.
            **sizes: The sizes to draw the arguments at.
        """
        if device not in (None, "cpu", "cuda"):
            raise ValueError(f"device must be 'cpu', 'cuda' or None, got {device!r}")
        declared = (each for each in self.samples.values() if each.function is inputs)
        recipe = next(declared, Recipe.of(inputs)).resized(**sizes)
        self.benchmarks[recipe.name, device] = recipe
