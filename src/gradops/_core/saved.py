"""What a derivative is given."""

from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

from torch import Tensor


class Saved(SimpleNamespace):
    """What a derivative knows of its forward pass. Each argument is an attribute, by its parameter's name.

    Attributes:
        out (Tensor): The output. Several are `out0`, `out1` and so on, unless a dict of shape rules names
            them. By-products go by their own names.
        wanted (list[str]): The names of the arguments that need a gradient.
        shapes (dict[str, torch.Size]): The shape of each tensor argument, even of one that was not kept.
    """

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"{name!r} was not saved; there are {', '.join(vars(self))}")


Derivative = Callable[..., Mapping[str, Tensor]]
Tangent = Callable[[Saved, Mapping[str, Tensor]], Tensor | tuple[Tensor | None, ...]]
Saves = Callable[[Saved], Mapping[str, bool]]
