"""Gives a shape a kernel of its own only if the shape is likely to last."""

from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor

# More than the layers of a model, which all meet one shape in a step.
LASTING_CALLS = 100

_newest: dict[Hashable, "IfLasting"] = {}


class IfLasting:
    """A launch that runs a shared kernel until its shape has lasted, and then one fitted to the shape.

    Make one for each shape, under `plan`, and call it as you would either launch. A shape has lasted after
    100 calls, or after one on a side stream, which is where CUDA graphs are warmed up.

    A new shape is taken on trust if the last new one of its kind has lasted. So a program with fixed shapes
    never compiles `shared`, and one with ragged shapes compiles only one `own`.

    Args:
        own: The launch that is fitted to this shape.
        shared: A launch whose kernel serves many shapes. It must give the same bits as `own`.
        kind: Any hashable value that names the kernel and its flags.
    """

    has_lasted: bool

    def __init__(self, own: Callable[..., None], shared: Callable[..., None], kind: Hashable) -> None:
        is_trusted = kind not in _newest or _newest[kind].has_lasted
        self._own, self._launch = own, own if is_trusted else shared
        self._calls, self.has_lasted = 0, False
        _newest[kind] = self

    def __call__(self, first: Tensor, *others: Any) -> None:
        """Launch whichever of the two is due, with these arguments."""
        if not (self.has_lasted and self._launch is self._own):
            self._calls += 1
            self.has_lasted |= self._calls >= LASTING_CALLS or _is_for_a_graph(first)
            # A kernel cannot be loaded during a capture.
            if self.has_lasted and not (first.is_cuda and torch.cuda.is_current_stream_capturing()):
                self._launch = self._own
        self._launch(first, *others)


def _is_for_a_graph(tensor: Tensor) -> bool:
    """CUDA graphs are warmed up and captured on side streams."""
    device = tensor.device
    return tensor.is_cuda and torch.cuda.current_stream(device) != torch.cuda.default_stream(device)
