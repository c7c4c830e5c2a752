"""What several examples share: a held-out split, a small model and seeded batches."""

from dataclasses import dataclass

import numpy as np
import torch
from sklearn.model_selection import train_test_split
from torch import Tensor, nn

SEED = 0
HELD_OUT_SHARE = 0.3


@dataclass(frozen=True)
class Split:
    train_x: Tensor
    train_y: Tensor
    test_x: Tensor
    test_y: Tensor


def split(x: np.ndarray, y: np.ndarray, device: torch.device) -> Split:
    parts = train_test_split(x.astype(np.float32), y, test_size=HELD_OUT_SHARE, random_state=SEED)
    train_x, test_x, train_y, test_y = (torch.as_tensor(part, device=device) for part in parts)
    return Split(train_x, train_y, test_x, test_y)


def perceptron(inputs: int, hidden: int, outputs: int, device: torch.device) -> nn.Module:
    # Built on the CPU and then moved, so that every device starts from the same weights.
    torch.manual_seed(SEED)
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, outputs)).to(device)


def batches(data: Split, steps: int, size: int) -> Tensor:
    """The training rows of each step, drawn on the CPU so that every device sees the same ones."""
    generator = torch.Generator().manual_seed(SEED)
    rows = [torch.randperm(len(data.train_x), generator=generator)[:size] for _ in range(steps)]
    return torch.stack(rows).to(data.train_x.device)
