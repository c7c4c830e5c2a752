"""Train a spiking network on handwritten digits, and time a training step beside the plain loop's.

The digits ship with scikit-learn. Each pixel fires at random, more often the darker it is, and the answer is
the output neuron that fires most. Every setting is fixed below: the held-out images are only ever measured.
"""

import argparse
import statistics
import time
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from training import SEED, Split, batches, split

import gradops

TICKS = 64  # for which the network sees each image
HIDDEN = 128
BATCH_SIZE = 32


class Spike(torch.autograd.Function):
    """A step from 0 to 1. Its true slope of 0 would teach nothing, so a fast sigmoid's stands in."""

    @staticmethod
    def forward(ctx: Any, excess: Tensor) -> Tensor:
        ctx.save_for_backward(excess)
        return (excess > 0).to(excess.dtype)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        (excess,) = ctx.saved_tensors
        return grad / (1 + 5 * excess.abs()) ** 2


@gradops.recurrence
def integrate_and_fire(voltage: Tensor, current: Tensor, decay: Tensor) -> tuple[Tensor, Tensor]:
    voltage = decay * voltage + current
    spike = Spike.apply(voltage - 1)
    return voltage - spike.detach(), spike


class SpikingLayer(nn.Module):
    """Leaky integrate-and-fire neurons, each with a learned decay. Spikes are (ticks, batch, neurons)."""

    def __init__(self, inputs: int, neurons: int, plain_loop: bool) -> None:
        super().__init__()
        self.synapses = nn.Linear(inputs, neurons)
        self.decay_logit = nn.Parameter(torch.full((1, 1, neurons), 2.0))
        self.fire = integrate_and_fire.reference if plain_loop else integrate_and_fire

    def forward(self, spikes: Tensor) -> Tensor:
        _, fired = self.fire(0.0, self.synapses(spikes), self.decay_logit.sigmoid(), dim=0)
        return fired


def network(device: torch.device, plain_loop: bool = False) -> nn.Sequential:
    torch.manual_seed(SEED)
    layers = SpikingLayer(64, HIDDEN, plain_loop), SpikingLayer(HIDDEN, 10, plain_loop)
    return nn.Sequential(*layers).to(device)


def firing_rates(model: nn.Module, images: Tensor) -> Tensor:
    spikes = torch.rand(TICKS, *images.shape, device=images.device) < images
    return model(spikes.float()).mean(0)


def accuracy(model: nn.Module, data: Split) -> float:
    with torch.no_grad():
        return (firing_rates(model, data.test_x).argmax(1) == data.test_y).float().mean().item()


def train(model: nn.Sequential, data: Split, steps: int) -> float:
    """Returns the median seconds of a step, which leaves out the first one's compiling."""
    synapses = [each for layer in model for each in layer.synapses.parameters()]
    decays = [layer.decay_logit for layer in model]
    optimizer, seconds = torch.optim.Adam([{"params": synapses}, {"params": decays, "lr": 3e-2}], lr=3e-3), []
    for rows in batches(data, steps, BATCH_SIZE):
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(10 * firing_rates(model, data.train_x[rows]), data.train_y[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        loss.item()  # waits for the GPU, if there is one
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000, help="how many batches to train on")
    steps = parser.parse_args().steps

    torch.set_num_threads(1)  # with tensors this small, more threads mostly wait for each other
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    pixels, labels = load_digits(return_X_y=True)
    data, model = split(pixels / pixels.max(), labels, device), network(device)

    print(f"{HIDDEN} + 10 neurons for {TICKS} ticks ({len(data.train_x)} train, {len(data.test_x)} held out)")
    print(f"  held-out accuracy before training: {accuracy(model, data):.3f}")
    with_kernels = train(model, data, steps)
    print(f"  held-out accuracy after training:  {accuracy(model, data):.3f}")
    decays = model[0].decay_logit.sigmoid()
    print(f"  the hidden decays began equal, and now span {decays.min():.2f} to {decays.max():.2f}")

    with_loop = train(network(device, plain_loop=True), data, steps=30)
    print(f"One training step of {BATCH_SIZE} images, on {device}")
    print(f"  with the kernels:    {1000 * with_kernels:5.1f} ms")
    print(f"  with the plain loop: {1000 * with_loop:5.1f} ms")


if __name__ == "__main__":
    main()
