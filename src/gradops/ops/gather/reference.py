"""Gather and its adjoint in plain PyTorch. `middle`, `trailing` and `picks` count dimensions."""

import torch
from torch import Tensor
from torch.types import Number

from gradops._core.arguments import widest_float
from gradops._core.late_numbers import filled_with
from gradops.ops.gather.shapes import Shapes


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None) -> Tensor:
    shapes = Shapes.of_source(x.shape, index.shape, middle, trailing)
    p, m, _, s = shapes.flat()
    source = x.reshape(p, m, shapes.choices, s)
    if fill is not None:
        source = torch.cat([source, filled_with(fill, (p, m, 1, s), x.dtype, x.device)], 2)
    items = torch.arange(p, device=x.device)[:, None]
    return source.transpose(1, 2)[items, _slots(index, shapes)].transpose(1, 2).reshape(shapes.result)


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int
) -> Tensor:
    """Adds each slice to the place that `take` would read it from, if there is one."""
    shapes = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices)
    p, m, z, s = shapes.flat()
    addends = values.reshape(p, m, z, s).to(widest_float(values.device))
    slots = _slots(index, shapes)[:, None, :, None].expand_as(addends)
    sums = addends.new_zeros(p, m, choices + 1, s).scatter_add(2, slots, addends)
    return sums[:, :, :choices].reshape(shapes.source).to(values.dtype)


def _slots(index: Tensor, shapes: Shapes) -> Tensor:
    """The index as (p, z), with everything out of range sent to one slot past the end."""
    p, _, z, _ = shapes.flat()
    index = index.long().reshape(p, z)
    return torch.where((index >= 0) & (index < shapes.choices), index, shapes.choices)
