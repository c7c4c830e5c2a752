"""Trains on shapes that change at every step, and counts what compiling for them costs on a GPU."""

import random
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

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
    """That second time, with drawing the inputs."""


def shapes() -> Iterator[tuple[int, int]]:
    """Each step's batch size and length."""
    seeded = random.Random(0)
    return ((seeded.randint(*BATCH_SIZES), seeded.randint(*LENGTHS)) for _ in range(STEPS))


def train_step(info: Info, draw: Draw, items: int, length: int) -> None:
    """A backward pass that has no kernels is left out."""
    sample = built_in_sample(info, varied(info.ragged or info.usual, items=items, length=length))
    outs = results_of(sample.function(*differentiable(sample.inputs(draw))))
    if not info.without_kernels:
        torch.autograd.backward(outs, [out.detach() for out in outs])


def measure_ragged(info: Info, device: torch.device) -> RaggedTraining:
    """For a process that has compiled nothing yet."""
    import triton

    draw = Draw(device)
    compiled: list[object] = []
    triton.knobs.compilation.listener = lambda src, **details: compiled.append(src)
    last_stall, cold = 0, 0.0
    for step, sizes in enumerate(shapes(), 1):
        count = len(compiled)
        cold += seconds_of(partial(train_step, info, draw, *sizes), 1, device)
        last_stall = step if len(compiled) > count else last_stall
    warm = sum(seconds_of(partial(train_step, info, draw, *sizes), 1, device) for sizes in shapes())
    return RaggedTraining(info.name, len(compiled), last_stall, cold - warm, warm)
