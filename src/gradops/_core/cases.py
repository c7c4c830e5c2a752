"""The forms in which operators list their inputs, for the checker, the tests and the benchmark."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.tolerance import CONTRACT, Tolerance

# Larger tensors, as for benchmarks, would take too long to draw on the host.
MOST_ON_HOST = 1 << 20


class Draw:
    """Draws the seeded random tensors of a sample. The checker makes one for each type and device.

    A draw of up to 2^20 elements is the same on every device, so a case that fails on a GPU has the same
    inputs without one.

    Args:
        device: Where the tensors go.
        dtype: The type of the floats.
        seed: The generator's seed.
    """

    def __init__(self, device: torch.device | str, dtype: torch.dtype = torch.float32, seed: int = 0) -> None:
        self.device = torch.device(device)
        """The device under test."""
        self.dtype = dtype
        """The float type under test."""
        self._for_small = self._for_large = torch.Generator("cpu").manual_seed(seed)
        if self.device.type == "cuda":
            self._for_large = torch.Generator(self.device).manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        """Floats of this shape, from the standard normal distribution."""
        return self._drawn(torch.randn, shape).to(self.device, self.dtype)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Floats of this shape, spread evenly from `low` to `high`."""
        return (low + (high - low) * self._drawn(torch.rand, shape)).to(self.device, self.dtype)

    def flags(self, *shape: int, true: float = 0.7) -> Tensor:
        """Bools of this shape, each of which is True with the probability `true`."""
        return (self._drawn(torch.rand, shape) < true).to(self.device)

    def integers(self, *shape: int, low: int = 0, high: int) -> Tensor:
        """int64 values of this shape, which are at least `low` and less than `high`."""
        return self._drawn(partial(torch.randint, low, high), shape).to(self.device)

    def _drawn(self, sampler: Callable[..., Tensor], shape: Sequence[int]) -> Tensor:
        if self.device.type == "meta":
            return sampler(shape, device=self.device)
        generator = self._for_small if math.prod(shape) <= MOST_ON_HOST else self._for_large
        return sampler(shape, generator=generator, device=generator.device)


Function = Callable[..., Any]
Arguments = Tensor | Sequence[Any] | Mapping[str, Any]
Inputs = Callable[[Draw], Sequence[Tensor]]


@dataclass(frozen=True)
class Sample:
    """A valid call. `name` starts with the public function's; `large` ones reach the multi-block kernels."""

    name: str
    function: Function
    inputs: Inputs
    _: KW_ONLY
    large: bool = False
    expected: Function | None = None
    """What to compare it with. By default, the same call on the reference backend."""
    names: Sequence[str] = ()
    """What messages call the inputs."""
    resized: bool = False
    """Whether the checker chose its sizes, which the operator is free to refuse."""
    tolerance: Tolerance = CONTRACT
    is_detached: bool = False
    """Whether its gradients are 0 by design, and so are not those of its values."""

    @property
    def function_name(self) -> str:
        return self.name.partition("-")[0]


@dataclass(frozen=True)
class Recipe:
    """A function that draws an operator's arguments, the sizes that it takes, and those chosen for it."""

    function: Callable[..., Arguments]
    sizes: tuple[str, ...]
    chosen: Mapping[str, int] = field(default_factory=dict)
    changes: Mapping[str, Any] = field(default_factory=dict)
    """Other defaults for its sizes, and arguments in the place of those that it gives. `...` omits one."""
    tolerance: Tolerance = CONTRACT
    is_detached: bool = False
    """Whether the call's results carry no gradient."""

    @classmethod
    def of(cls, function: Callable[..., Arguments]) -> "Recipe":
        parameters = list(inspect.signature(function).parameters.values())
        if not parameters or any(type(each.default) is not int for each in parameters[1:]):
            raise TypeError(
                f"{function.__name__} must take a Draw and then only sizes with int defaults, "
                f"as in `def {function.__name__}(draw, rows=3, length=5)`"
            )
        return cls(function, tuple(each.name for each in parameters[1:]))

    @property
    def name(self) -> str:
        changes = [f"no_{name}" if new is ... else f"{name}={new}" for name, new in self.changes.items()]
        declared = "-".join([self.function.__name__, *changes])
        return ",".join([declared, *(f"{name}={size}" for name, size in self.chosen.items())])

    def resized(self, **sizes: int) -> "Recipe":
        if unknown := [name for name in sizes if name not in self.sizes]:
            raise TypeError(f"{self.function.__name__} has the sizes {list(self.sizes)}, not {unknown}")
        return replace(self, chosen=sizes)

    def arguments(self, draw: Draw, names: Sequence[str]) -> dict[str, Any]:
        """By name, for an operator with these parameters."""
        settings = {**self.changes, **self.chosen}
        given = self.function(draw, **{name: settings.pop(name) for name in self.sizes if name in settings})
        if not isinstance(given, Mapping):
            values = given if isinstance(given, (tuple, list)) else [given]
            if len(values) > len(names):
                raise TypeError(
                    f"{self.function.__name__} gave {len(values)} arguments for ({', '.join(names)})"
                )
            given = dict(zip(names, values, strict=False))
        return {name: value for name, value in {**given, **settings}.items() if value is not ...}
