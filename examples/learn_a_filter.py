"""Recover the settings of a three-band equaliser from a noisy recording of its input and output.

SciPy plays the equaliser, with settings that the learner never sees. Gradients flow from the samples, through
`sosfilt`, to each band's frequency, gain and Q. Any such settings give a stable filter.
"""

import math

import torch
from scipy import signal
from torch import Tensor

import gradops

RATE, CLIPS, LENGTH, HISS = 16_000, 8, 16_000, 0.05
STEPS, LEARNING_RATE = 400, 0.1
# A row for each band: its frequency in Hz, its gain as a factor, and its Q.
HIDDEN = [[120.0, 3.0, 2.0], [900.0, 0.4, 1.5], [4200.0, 2.0, 4.0]]
FLAT = [[200.0, 1.0, 1.0], [1000.0, 1.0, 1.0], [3000.0, 1.0, 1.0]]


def sections_of(bands: Tensor) -> Tensor:
    """A peaking biquad for each band. Its poles are inside the unit circle below half the sampling rate."""
    frequency, gain, q = bands.unbind(-1)
    angle = 2 * math.pi * frequency / RATE
    width, middle = angle.sin() / (2 * q), -2 * angle.cos()
    above, below = width * gain.sqrt(), width / gain.sqrt()
    sections = torch.stack([1 + above, middle, 1 - above, 1 + below, middle, 1 - below], -1)
    return sections / sections[:, 3:4]  # SciPy insists that a0 is 1


def bands_of(knobs: Tensor) -> Tensor:
    """From any real numbers, valid settings. Knobs at zero give a flat response."""
    frequency, gain, q = (knobs.new_tensor(FLAT) * knobs.exp()).unbind(-1)
    ceiling = RATE / 2
    return torch.stack([ceiling * torch.tanh(frequency / ceiling), gain, q], -1)


def record(seed: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Clips of noise, and what a microphone with some hiss picks up behind the equaliser."""
    x, hiss = torch.randn(2, CLIPS, LENGTH, generator=torch.Generator().manual_seed(seed))
    y = signal.sosfilt(sections_of(torch.tensor(HIDDEN, dtype=torch.float64)).numpy(), x.numpy())
    return x.to(device), (torch.from_numpy(y).float() + HISS * hiss).to(device)


def error_of(bands: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return (gradops.sosfilt(sections_of(bands), x) - y).square().mean().sqrt()


def learn(x: Tensor, y: Tensor, steps: int = STEPS) -> Tensor:
    # In float32, the coefficients of a low band would have too few digits.
    knobs = torch.zeros(len(FLAT), 3, dtype=torch.float64, device=x.device, requires_grad=True)
    optimizer = torch.optim.Adam([knobs], LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        error_of(bands_of(knobs), x, y).backward()
        optimizer.step()
        schedule.step()
    return bands_of(knobs.detach())


def main() -> None:
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    learned, held_out = learn(*record(0, device)), record(1, device)
    print(f"{'':<10}{'Hz':>10}{'gain':>10}{'Q':>10}")
    for bands in zip(HIDDEN, learned.tolist(), strict=True):
        for name, band in zip(("hidden", "learned"), bands, strict=True):
            print(f"{name:<10}" + "".join(f"{each:10.2f}" for each in band))
    before, after = (error_of(each, *held_out) for each in (learned.new_tensor(FLAT), learned))
    print(f"\nheld-out error: {before:.4f} before, {after:.4f} after, {HISS:.4f} from the hiss alone")


if __name__ == "__main__":
    main()
