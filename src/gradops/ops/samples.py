"""What the families' records draw alike."""

import torch
from torch import Tensor

from gradops._core.cases import Draw


def rows(draw: Draw, items: int = 3, length: int = 11) -> Tensor:
    return draw.normal(items, length)


def mask_of(draw: Draw, items: int, length: int) -> Tensor:
    """It keeps each row's first entry, where the tests put odd values."""
    mask = draw.flags(items, length)
    mask[:, :1] = True
    return mask


def zipf_ids(draw: Draw, count: int, choices: int) -> Tensor:
    """Choice k is drawn in proportion to 1 / k, as words are."""
    shares = (1 / torch.arange(1, choices + 1, dtype=torch.float64)).cumsum(0)
    return torch.searchsorted((shares / shares[-1]).float().to(draw.device), draw.uniform(count))


def lengths_of(draw: Draw, items: int, length: int) -> Tensor:
    return draw.integers(items, low=(length + 1) // 2, high=length + 1)
