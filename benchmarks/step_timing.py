"""Checks that the four variants of a training step agree, then times them in one run."""

import copy
import warnings
from typing import Any

import torch
from steps import Loss, Step
from torch import Tensor, nn

from gradops._core.cases import Draw
from gradops.bench.measure import OURS, Result, Timing
from gradops.bench.timing import Call, as_graph, median_seconds, peak_bytes
from gradops.testing.compare import assert_close, relative_error

PLAIN, OURS_COMPILED, PLAIN_COMPILED = "PyTorch", "gradops, compiled", "PyTorch, compiled"
COUNTERPARTS = {OURS: PLAIN, OURS_COMPILED: PLAIN_COMPILED}
# Both sides round in float32, and among millions of scores one can fall on the other side of a ReLU's kink.
TOLERANCE = 1e-3
LEARNING_RATE = 1e-4


def variants(step: Step) -> dict[str, Loss]:
    torch.compiler.reset()
    eager = {PLAIN: step.in_pytorch, OURS: step.with_gradops}
    compiled = (torch.compile(each, fullgraph=True, dynamic=False) for each in eager.values())
    return eager | dict(zip((PLAIN_COMPILED, OURS_COMPILED), compiled, strict=True))


def model_and_batch(step: Step, draw: Draw) -> tuple[nn.Module, Any]:
    torch.manual_seed(0)
    model = step.model().to(draw.device, draw.dtype)
    return model, step.batch(model, draw)


def loss_and_gradients(loss: Loss, model: nn.Module, batch: Any) -> tuple[Tensor, Tensor]:
    value = loss(model, batch)
    gradients = torch.autograd.grad(value, [*model.parameters()])
    return value.detach(), torch.cat([each.flatten() for each in gradients])


def checked_errors(losses: dict[str, Loss], model: nn.Module, batch: Any) -> dict[str, float]:
    """How far each variant's gradients are from plain PyTorch's. Raises `Mismatch` if they differ."""
    found = {name: loss_and_gradients(loss, model, batch) for name, loss in losses.items()}
    plain_value, plain = found[PLAIN]
    size = plain.square().mean().sqrt()  # values near 0 would be compared by their absolute error
    for name, (value, gradients) in found.items():
        assert_close(f"the loss of {name}", value, plain_value, TOLERANCE)
        assert_close(f"the gradient of {name}", gradients / size, plain / size, TOLERANCE)
    return {name: relative_error(gradients / size, plain / size) for name, (_, gradients) in found.items()}


def trainer(loss: Loss, model: nn.Module, batch: Any, capturable: bool = False) -> Call:
    """It trains a copy. An autograd graph that is still alive would tie the model's weights to its stream."""
    model = copy.deepcopy(model)
    optimiser = torch.optim.Adam(model.parameters(), LEARNING_RATE, fused=True, capturable=capturable)

    def train() -> None:
        loss(model, batch).backward()
        optimiser.step()
        optimiser.zero_grad()

    return train


def measure_step(step: Step, device: torch.device) -> Result:
    """The step's time is stored as `training`, and eager PyTorch stands as the limit."""
    losses, (model, batch) = variants(step), model_and_batch(step, Draw(device))
    timings = {name: Timing(error=error) for name, error in checked_errors(losses, model, batch).items()}
    calls = {(name, "training"): trainer(loss, model, batch) for name, loss in losses.items()}
    if device.type == "cuda":
        # A graph holds no reference to the weights that it changes, so these outlive its replays.
        captured = {name: trainer(loss, model, batch, capturable=True) for name, loss in losses.items()}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*capturable=True")  # about the one step before the capture
            calls |= {(name, "training_graph"): as_graph(train) for name, train in captured.items()}
    for (name, kind), seconds in median_seconds(calls, device).items():
        setattr(timings[name], kind, seconds)
    for name, timing in timings.items():
        timing.peak_bytes = peak_bytes(calls[name, "training"], device)
    return Result(step.name, step.case, PLAIN, timings)
