"""Timed calls of four recurrences. benchmarks/peers.py adds the peers that cannot be in the package."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.benchmarks import COPY, Benchmark, Limit, Peer, tiny_call, via_cpu
from gradops._core.cases import Draw, Function, Sample
from gradops.recurrence.api import Recurrence, recurrence

NAME = "recurrence"
# Steps and lanes.
Size = tuple[int, int]
WIDE, LONG, SHORT, ON_CPU = (1024, 65_536), (48_000, 64), (32, 65_536), (1024, 512)
# Each lane has its own parameters. Their values repeat, for a peer that has one for each channel.
CHANNELS = 64


class Spike(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, v: Tensor) -> Tensor:
        ctx.save_for_backward(v)
        return (v > 0).to(v.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (v,) = ctx.saved_tensors
        spread = 1 + 10 * v.abs()
        return grad / (spread * spread)  # for `** 2`, FlexSN would call the slow general power


@recurrence
def cell(h: Tensor, x: Tensor, w: Tensor) -> tuple[Tensor, Tensor]:
    h = torch.tanh(w * h + x)
    return h, h


@recurrence
def envelope(level: Tensor, x: Tensor, attack: Tensor, release: Tensor) -> tuple[Tensor, Tensor]:
    size = x.abs()
    level = level + torch.where(size > level, attack, release) * (size - level)
    return level, level


@recurrence
def lif(v: Tensor, x: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    v = decay * v + x
    spike = Spike.apply(v - 1)
    return v - spike.detach(), spike


@recurrence
def smooth(level: Tensor, x: Tensor, alpha: Tensor) -> tuple[Tensor, Tensor]:
    level = level + alpha * (x - level)
    return level, level


@dataclass(frozen=True)
class Model:
    name: str
    recurrence: Recurrence
    ranges: list[tuple[float, float]]
    """Of its parameters."""
    compares: bool = False

    def label(self, size: Size) -> str:
        return f"{self.name}, {size[0]:,} x {size[1]:,}"

    def inputs(self, size: Size, dim: int, draw: Draw) -> list[Tensor]:
        values = [draw.uniform(CHANNELS, low=low, high=high) for low, high in self.ranges]
        parameters = [each.repeat(size[1] // CHANNELS).unsqueeze(dim) for each in values]
        return [draw.normal(*(size[::-1] if dim else size)), *parameters]

    def outputs(self, *inputs: Tensor, dim: int = -1) -> Tensor:
        return self.recurrence(0.0, *inputs, dim=dim)[1]

    def loop(self, x: Tensor, *parameters: Tensor, dim: int) -> Tensor:
        state, outputs = torch.zeros_like(x.select(dim, 0)), []
        fixed = [each.squeeze(dim) for each in parameters]
        for x_t in x.unbind(dim):
            state, output = self.recurrence.step(state, x_t, *fixed)
            outputs.append(output)
        return torch.stack(outputs, dim)


CELL = Model("tanh cell", cell, [(-1, 1)])
ENVELOPE = Model("envelope", envelope, [(0.1, 0.5), (0.001, 0.01)], compares=True)
NEURON = Model("spiking neuron", lif, [(0.5, 0.95)], compares=True)
SMOOTHER = Model("smoother", smooth, [(0.01, 0.5)])
NONLINEAR = CELL, ENVELOPE, NEURON


def _in_float32(function: Function) -> Function:
    """Among millions of comparisons, some fall the other way in float64. In float32 none does, since a step
    that only adds, multiplies and compares gives the same bits in the loop and in both backends."""
    return lambda *inputs: function(*[each.float() for each in inputs])


def _timed(model: Model, size: Size, dim: int, *peers: Peer, limit: Limit = COPY) -> Benchmark:
    function, loop = partial(model.outputs, dim=dim), partial(model.loop, dim=dim)
    expected = via_cpu(function) if size == LONG else loop
    return Benchmark(
        NAME,
        f"{model.label(size)}, time {'last' if dim else 'first'}",
        function,
        partial(model.inputs, size, dim),
        limit,
        peers if size in (LONG, SHORT) else (Peer("loop", loop), *peers),
        ("cpu",) if size == ON_CPU else ("cuda",),
        _in_float32(expected) if model.compares else expected,
        backward_alone=True,
    )


@cache
def _flexsn_neuron() -> Any:
    from spikingjelly.activation_based.neuron.flexsn import FlexSN

    def core(x: Tensor, v: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
        v, spike = lif.step(v, x, decay)
        return spike, v

    return FlexSN(core, num_states=1, static_inputs=(torch.ones(1),))  # each call passes the true decays


def _flexsn(x: Tensor, decay: Tensor) -> Tensor:
    run = _flexsn_neuron().multi_step_functional_forward
    (spikes,), _ = run((x,), (torch.zeros_like(x[0]),), static_inputs=(decay.squeeze(0),))
    return spikes


def benchmarks(linear_scan: Function) -> list[Benchmark]:
    """The smoother's limit is passed in, because this layer does not import the built-in operators."""

    def scan_of(dim: int, x: Tensor, alpha: Tensor) -> Callable[[], object]:
        return partial(linear_scan, 1 - alpha, alpha * x, dim)

    scans = {dim: Limit("linear_scan", partial(scan_of, dim), as_graph=True) for dim in (0, -1)}
    tiny = tiny_call(NAME, CELL.outputs, lambda draw: [draw.normal(8, 128), draw.uniform(8, 1)])
    return [
        *[_timed(model, size, dim) for size in (WIDE, ON_CPU) for model in NONLINEAR for dim in (0, -1)],
        *[_timed(model, LONG, -1) for model in NONLINEAR],
        *[_timed(SMOOTHER, LONG, dim, limit=scan) for dim, scan in scans.items()],
        _timed(NEURON, SHORT, 0, Peer("FlexSN", _flexsn, "spikingjelly")),  # it unrolls time
        replace(tiny, devices=("cpu", "cuda")),
    ]


def first_call_samples(device: torch.device) -> dict[str, Sample]:
    """By name. On a GPU the long ones compile more kernels, to run in parallel in time."""
    samples = [
        Sample(f"{NAME}, {model.label(size)}", model.outputs, partial(model.inputs, size, -1))
        for size in (WIDE if device.type == "cuda" else ON_CPU, LONG)
        for model in NONLINEAR
    ]
    return {each.name: each for each in samples}
