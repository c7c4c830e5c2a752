"""The form in which a family lists its timed calls."""

import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice

import torch
from torch import Tensor

from gradops._core.cases import Draw, Function, Inputs
from gradops._core.tolerance import CONTRACT, Tolerance

# Tune tiles on another seed's layouts, since this one's are reported.
SWEEP_SEED, SWEEP_LAYOUTS, SWEEP_ELEMENTS = 1, 48, 1 << 26


@dataclass(frozen=True)
class Peer:
    """Another way to the same result. `function` may import `package`; it runs only if that is installed."""

    name: str
    function: Function
    package: str = "torch"
    devices: tuple[str, ...] = ("cpu", "cuda")
    same_result: bool = True
    as_graph: bool = False
    """Whether it is also timed as a CUDA graph."""


@dataclass(frozen=True)
class Limit:
    """The yardstick: `prepare` takes the inputs and returns the call to time."""

    name: str
    prepare: Callable[..., Callable[[], object]]
    trained: Function | None = None
    """The same as a function of the first input, if our two passes are to be held against its two."""
    as_graph: bool = False
    """Whether it is so short that our CUDA graph must be held against a graph of its own."""


@dataclass(frozen=True)
class Benchmark:
    """A timed call, beside its limit and its peers."""

    name: str
    case: str
    function: Function
    inputs: Inputs
    limit: Limit
    peers: Sequence[Peer] = ()
    devices: tuple[str, ...] = ("cuda",)
    expected: Function | None = None
    """What to check the result against, where the reference would take too long."""
    notes: Sequence[str] = ()
    """Where a reference runs in the place of a kernel. It may synchronise, so no CUDA graph is timed."""
    brief: bool = False
    """Whether only the forward pass is timed, and as a CUDA graph only if the limit is."""
    tolerance: Tolerance = CONTRACT
    backward_alone: bool = False
    """Whether our backward pass is also timed by itself, since a difference of two times would be noise."""
    is_derivative: bool = False
    """Whether its result is checked as a gradient is, against `expected`, and has none of its own."""
    is_detached: bool = False
    """Whether its result is meant to have no gradient."""


def copy_kernel(size: int, device: torch.device) -> Callable[[], Tensor]:
    """Reads and writes so many bytes. In a CUDA graph, `clone` takes 1.6 times as long for most sizes."""
    return Draw(device).normal(size // 4).neg


COPY = Limit("copy", lambda x, *others: x.clone)
COPY_KERNEL = Limit("copy", lambda x, *others: copy_kernel(x.nbytes, x.device), as_graph=True)
CALL_COST = Limit(
    "torch.cumsum", lambda x, *others: partial(torch.cumsum, x, -1), lambda x: torch.cumsum(x, -1)
)


def tiny_call(
    name: str, function: Function, inputs: Inputs = lambda draw: [draw.normal(8, 128)]
) -> Benchmark:
    """A call so small that its time is the host's."""
    return Benchmark(name, "tiny call, 8 x 128", function, inputs, CALL_COST)


def in_pytorch(expression: Function) -> list[Peer]:
    """The expression as it is, and on a GPU also compiled."""

    @cache
    def compiled() -> Function:
        torch.compiler.reset()  # past its limit of recompilations a function would run eagerly
        return torch.compile(expression, dynamic=False)

    return [
        Peer("eager PyTorch", expression),
        Peer("torch.compile", lambda *inputs: compiled()(*inputs), devices=("cuda",), as_graph=True),
    ]


def layout_sweep(name: str, function: Function, longest: int, *peers: Peer) -> list[Benchmark]:
    """The forward pass along the middle of random shapes."""

    def swept(shape: tuple[int, int, int], dtype: torch.dtype) -> Benchmark:
        case = f"{' x '.join(f'{size:,}' for size in shape)}, {str(dtype).removeprefix('torch.')}"
        return Benchmark(
            name, case, function, lambda draw: [draw.normal(*shape).to(dtype)], COPY_KERNEL, peers, brief=True
        )

    return [swept(*layout) for layout in islice(_random_layouts(longest), SWEEP_LAYOUTS)]


def _random_layouts(longest: int) -> Iterator[tuple[tuple[int, int, int], torch.dtype]]:
    """Items x length x width. Lengths and widths are log-uniform, and half of the widths are 1."""
    uniform = random.Random(SWEEP_SEED).uniform
    while True:
        length, width = round(2 ** uniform(3, math.log2(longest))), round(2 ** uniform(1, math.log2(2000)))
        width = width if uniform(0, 1) < 0.5 else 1
        dtype = torch.float32 if uniform(0, 1) < 0.5 else torch.bfloat16
        if items := SWEEP_ELEMENTS // (length * width):
            yield (items, length, width), dtype


def higher_derivatives(name: str, case: str, function: Function, inputs: Inputs) -> Iterator[Benchmark]:
    """Forward mode and a Hessian-vector product by the first input, against the two first passes.

    The direction is one more input.
    """

    def with_direction(draw: Draw) -> list[Tensor]:
        x, *others = inputs(draw)
        return [x, *others, draw.normal(*x.shape)]

    def gradient(x: Tensor, others: Sequence[Tensor], create_graph: bool = False) -> Tensor:
        out = function(x, *others)
        return torch.autograd.grad(out, x, out, create_graph=create_graph)[0]  # of half its square

    def first(*given: Tensor) -> Tensor:
        x, *others, _ = map(Tensor.detach, given)
        return gradient(x.requires_grad_(), others)

    def second(*given: Tensor) -> Tensor:
        x, *others, direction = map(Tensor.detach, given)
        return torch.autograd.grad(gradient(x.requires_grad_(), others, create_graph=True), x, direction)[0]

    def tangent(*given: Tensor) -> Tensor:
        x, *others, direction = map(Tensor.detach, given)
        return torch.func.jvp(lambda x: function(x, *others), (x,), (direction,))[1]

    limit = Limit("first passes", lambda *given: partial(first, *given), as_graph=True)
    for kind, call in ("forward mode", tangent), ("second derivative", second):
        yield Benchmark(
            name, f"{case}, {kind}", call, with_direction, limit, expected=via_cpu(call), is_derivative=True
        )


def via_cpu(function: Function) -> Function:
    """For `expected`, where the reference would take too long: the GPU is checked against the CPU kernels."""
    return lambda *inputs: function(*[each.cpu() for each in inputs]).to(inputs[0].device)
