"""What a derivative is given."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor


class Saved(SimpleNamespace):
    """What a derivative knows of its forward pass, as attributes.

    These are the arguments, the output as `out` (several are `out0`, `out1` and so on, unless named),
    `shapes` (of every tensor argument, by name) and `wanted` (the names that need a gradient).
    """

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} was not saved; there are {', '.join(vars(self))}")


Derivative = Callable[..., Mapping[str, Tensor]]
Tangent = Callable[[Saved, Mapping[str, Tensor]], Tensor | tuple[Tensor | None, ...]]
Saves = Callable[[Saved], Mapping[str, bool]]
