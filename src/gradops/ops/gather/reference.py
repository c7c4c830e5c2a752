"""Gather and its adjoint in plain PyTorch. `middle`, `trailing` and `picks` count dimensions."""

import torch
from torch import Tensor
from torch.types import Number

from gradops.kit.arguments import widest_float
from gradops.ops.gather.shapes import Shapes


def take(x: Tensor, index: Tensor, middle: int, trailing: int, fill: Number | None) -> Tensor:
    shapes = Shapes.of_source(x.shape, index.shape, middle, trailing)
    p, m, z, s = shapes.flat()
    source = x.reshape(p, m, shapes.choices, s)
    if fill is None:
        slot = index.long().reshape(p, 1, z, 1).expand(p, m, z, s)
    else:
        source, slot = torch.cat([source, source.new_full((p, m, 1, s), fill)], 2), _slots(index, shapes)
    return source.gather(2, slot).reshape(shapes.result)


def segment_sum(
    values: Tensor, index: Tensor, middle: int, trailing: int, picks: int, choices: int
) -> Tensor:
    """Adds each slice to the place that `take` would read it from, if there is one."""
    shapes = Shapes.of_result(values.shape, index.shape, middle, trailing, picks, choices)
    p, m, z, s = shapes.flat()
    addends = values.reshape(p, m, z, s).to(widest_float(values.device))
    sums = addends.new_zeros(p, m, choices + 1, s).scatter_add(2, _slots(index, shapes), addends)
    return sums[:, :, :choices].reshape(shapes.source).to(values.dtype)


def _slots(index: Tensor, shapes: Shapes) -> Tensor:
    """The index in the result's flat shape, with everything out of range sent to one spare slot."""
    p, m, z, s = shapes.flat()
    index = index.long()
    slot = torch.where((index >= 0) & (index < shapes.choices), index, shapes.choices)
    return slot.reshape(p, 1, z, 1).expand(p, m, z, s)
