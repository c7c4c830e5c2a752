"""Trains on shapes that change at every step, and counts what compiling for them costs on a GPU."""

import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch

from gradops._core.cases import Draw
from gradops._core.info import Info, varied
from gradops.bench.timing import seconds_of
from gradops.testing.compare import differentiable, results_of
from gradops.testing.samples import built_in_sample

STEPS = 300
BATCH_SIZES = 8, 32
LENGTHS = 50, 900


@dataclass
class RaggedTraining:
    name: str
    compiles: int
    last_stall: int
    """The last step that compiled, counted from 1."""
    seconds_lost: float
    """How much longer the steps took than they did a second time."""
    seconds: float
    """That second time."""


def training_steps(info: Info, draw: Draw) -> Iterator[Callable[[], None]]:
    """Each has its inputs drawn already."""

    def step_at(items: int, length: int) -> Callable[[], None]:
        sample = built_in_sample(info, varied(info.ragged or info.usual, items=items, length=length))
        inputs = differentiable(sample.inputs(draw))

        def step() -> None:
            outs = results_of(sample.function(*inputs))
            torch.autograd.backward(outs, [out.detach() for out in outs])

        return step

    seeded = random.Random(0)
    return (step_at(seeded.randint(*BATCH_SIZES), seeded.randint(*LENGTHS)) for _ in range(STEPS))


def measure_ragged(info: Info, device: torch.device) -> RaggedTraining:
    """For a process that has compiled nothing yet."""
    import triton

    ones = torch.ones(2, device=device, requires_grad=True)
    ones.neg().backward(ones.detach())  # torch's own first backward pass is slow
    compiled: list[object] = []
    triton.knobs.compilation.listener = lambda src, **details: compiled.append(src)
    last_stall, cold = 0, 0.0
    for number, step in enumerate(training_steps(info, Draw(device)), 1):
        count = len(compiled)
        cold += seconds_of(step, 1, device)
        last_stall = number if len(compiled) > count else last_stall
    warm = sum(seconds_of(step, 1, device) for step in training_steps(info, Draw(device)))
    return RaggedTraining(info.name, len(compiled), last_stall, cold - warm, warm)
