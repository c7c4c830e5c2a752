"""The forms in which a family lists its inputs, for the checker, the tests and the benchmark."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor


class Draw:
    """Seeded random tensors of one type on one device."""

    def __init__(self, device: torch.device | str, dtype: torch.dtype = torch.float32, seed: int = 0) -> None:
        self.device = torch.device(device)
        self.dtype = dtype
        # Benchmark inputs are too large to draw on the host, but not every device has a generator.
        self._generator = torch.Generator(self.device if self.device.type == "cuda" else "cpu")
        self._generator.manual_seed(seed)

    def normal(self, *shape: int) -> Tensor:
        values = torch.randn(shape, generator=self._generator, device=self._generator.device)
        return values.to(self.device, self.dtype)

    def uniform(self, *shape: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        return (low + (high - low) * self._unit(shape)).to(self.device, self.dtype)

    def flags(self, *shape: int, true: float = 0.7) -> Tensor:
        return (self._unit(shape) < true).to(self.device)

    def integers(self, *shape: int, low: int = 0, high: int) -> Tensor:
        values = torch.randint(low, high, shape, generator=self._generator, device=self._generator.device)
        return values.to(self.device)

    def _unit(self, shape: Sequence[int]) -> Tensor:
        return torch.rand(shape, generator=self._generator, device=self._generator.device)


Function = Callable[..., Tensor]
Inputs = Callable[[Draw], Sequence[Tensor]]


@dataclass(frozen=True)
class Sample:
    """A valid call. `name` starts with the public function's; `large` ones reach the multi-block kernels."""

    name: str
    function: Function
    inputs: Inputs
    large: bool = False


@dataclass(frozen=True)
class Refusal:
    """An invalid call on the CPU, with the error that it must raise and a pattern for its message."""

    error: type[Exception]
    message: str
    call: Callable[[], object]


@dataclass(frozen=True)
class Peer:
    """Another way to the same result. `function` may import `package`; it runs only if that is installed."""

    name: str
    function: Function
    package: str = "torch"
    devices: tuple[str, ...] = ("cpu", "cuda")
    same_result: bool = True


@dataclass(frozen=True)
class Limit:
    """The yardstick: `prepare` takes the inputs and returns the call to time."""

    name: str
    prepare: Callable[..., Callable[[], object]]


@dataclass(frozen=True)
class Benchmark:
    """A timed call. `target` is the most that our forward pass may take, as a multiple of the limit."""

    name: str
    case: str
    function: Function
    inputs: Inputs
    limit: Limit
    peers: Sequence[Peer] = ()
    devices: tuple[str, ...] = ("cuda",)
    target: float | None = None
    backward_target: float | None = None
    """The same for what the backward pass adds to the forward."""
    training_target: float | None = None
    """The same for both passes together."""
    expected: Function | None = None
    """What to check the result against, where the reference would take too long."""
    speedup_target: float | None = None
    """How many times faster than the fastest peer both passes together must be."""
    memory_target: int | None = None
    """The most bytes that both passes may hold, beyond their inputs."""
    seconds_target: float | None = None
    """The longest that both passes may take on an H100 or H200."""


COPY = Limit("copy", lambda x, *others: x.clone)
CALL_COST = Limit("torch.cumsum", lambda x, *others: lambda: torch.cumsum(x, -1))


def tiny_call(
    name: str, function: Function, inputs: Inputs = lambda draw: [draw.normal(8, 128)]
) -> Benchmark:
    """A call so small that its time is the host's."""
    return Benchmark(name, "tiny call, 8 x 128", function, inputs, CALL_COST, target=2.5)
