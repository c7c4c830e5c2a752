"""Sorted rows as differentiable functions of their keys, for the reference and the higher derivatives."""

from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.layout import positions_along
from gradops.ops.sort import gaps


class Row(NamedTuple):
    keys: Tensor
    """Sorted, with 0 for those that cannot move."""
    kept: Tensor
    moves: Tensor
    """Whether each key is kept and finite."""
    rate: Tensor
    """0 at strength 0, where a window holds only ties and nothing has a gradient."""
    slopes: Tensor
    """The strength's derivative by each sorted key."""

    def distance(self, first: Tensor, second: Tensor) -> Tensor:
        """From one place's key to another's, if they share a window."""
        first, second = (rows_at(self.keys[..., None], each)[..., 0] for each in (first, second))
        return (second - first) * self.rate


def sorted_row(keys: Tensor, strengths: Tensor | None, order: Tensor, notes: Tensor) -> Row:
    first, length, trimmed, rate, count = notes.split(1, -1)
    s, kept = keys.gather(-1, order), positions_along(keys, -1) < count
    moves = kept & s.isfinite()
    s, rate = torch.where(moves, s, 0).to(notes.dtype), torch.where(rate.isinf(), 0, rate)
    # The strength is linear in its source. `change` is 0, and gives the noted rate that derivative.
    if strengths is None:
        places = torch.arange(keys.shape[-1] + 1, device=keys.device)
        slopes = -rate.sign() * gaps.weights(places, gaps.Window(first, length, trimmed)).diff()
        change = (slopes * (s - s.detach())).sum(-1, keepdim=True)
    else:
        slopes, change = torch.zeros_like(rate), strengths - strengths.detach()
    return Row(s, kept, moves, rate / (1 + rate.abs() * change), slopes)


def rows_at(values: Tensor, places: Tensor) -> Tensor:
    """Each place's features. A place past either end reads that end."""
    places = places.clamp(0, values.shape[-2] - 1)
    return values.gather(-2, places[..., None].expand(*places.shape, values.shape[-1]))


def unsorted(values: Tensor, order: Tensor) -> Tensor:
    return values.scatter(-2, order[..., None].expand_as(values), values)
