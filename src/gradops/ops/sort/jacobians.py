"""The parts of the fits' derivatives, in plain PyTorch. `reference` describes the blocks."""

import math

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.layout import positions_along
from gradops.ops.sort import gaps as typical
from gradops.ops.sort.reference import block_sum


def spread(values: Tensor, weight: Tensor | None, blocks: Tensor, scale: float, centre: bool) -> Tensor:
    """The Jacobians of the fits, which are linear maps within each block. The result is in the input's order.

    Without `centre`: weight * sum(values) / sum(weight), from operands in sorted order.
    With it: weight * (values - their weighted mean), from operands in the input's order.
    """
    start, end, *order = blocks.long().unbind(-2)
    v = values.to(widest_float(values.device))
    w = torch.ones_like(v) if weight is None else weight.to(v.dtype).expand_as(v)
    if centre and order:
        v, w = v.gather(-1, order[0]), w.gather(-1, order[0])
    pooled = end - start > 1
    alone = 0.0 if centre else v
    v, w = torch.where(pooled, v, 0), torch.where(pooled, w, 1)
    mean = block_sum(w * v if centre else v, start) / block_sum(w, start)
    result = scale * torch.where(pooled, w * (v - mean if centre else mean), alone)
    result = torch.where(end == start, math.nan, result).to(values.dtype)
    return result.scatter(-1, order[0], result) if order else result


def spread_in_gaps(
    grad: Tensor,
    weight: Tensor | None,
    x: Tensor,
    mask: Tensor | None,
    blocks: Tensor,
    gaps: Tensor,
    strength: float,
    descending: bool,
) -> tuple[Tensor, Tensor]:
    """`rank_in_gaps`'s gradients by x and by the strength's logarithm. In kl, `weight` is the ranks."""
    start, end, order = blocks.long().unbind(-2)
    sign, window = -1 if descending else 1, typical.Window(*gaps.detach().split(1, -1)[: typical.GAP])
    s = sign * x.to(gaps.dtype).gather(-1, order)
    gap = typical.typical_gap(s, window)
    scale = (strength * typical.unit(gap, window.length, weight is not None)).clamp(
        min=torch.finfo(gap.dtype).tiny
    )
    pooled = spread(grad.to(gaps.dtype), weight, blocks, 1.0, True).gather(-1, order)
    # Ranks depend only on the offsets within a block over the strength, so the two gradients balance.
    s = torch.where(end - start > 1, s, 0)
    stretch = (pooled * ((s - s.gather(-1, start)) / scale)).sum(-1, keepdim=True)
    by_x = (sign * (pooled / scale - stretch * _slopes(x, window, gap))).to(grad.dtype)
    by_x = by_x.scatter(-1, order, by_x)
    return by_x if mask is None else torch.where(mask, by_x, 0), -stretch


def block_offsets(x: Tensor, blocks: Tensor) -> Tensor:
    """Each x less the first of its block, in the input's order."""
    start, _, order = blocks.long().unbind(-2)
    s = x.to(at_least_float32(x.dtype)).gather(-1, order)
    offsets = torch.where(start < positions_along(x, -1), s - s.gather(-1, start), 0)
    return offsets.scatter(-1, order, offsets)


def gap_slopes(x: Tensor, blocks: Tensor, gaps: Tensor) -> Tensor:
    """The gradient of the typical gap's logarithm, by the values that were sorted, in the input's order."""
    *window, gap = gaps.split(1, -1)
    slopes = torch.where(gap > 0, _slopes(x, typical.Window(*window), gap), 0).to(at_least_float32(x.dtype))
    return slopes.scatter(-1, blocks[..., 2, :].long(), slopes)


def _slopes(x: Tensor, window: typical.Window, gap: Tensor) -> Tensor:
    position = positions_along(x, -1)
    rise = typical.weights(position + 1, window) - typical.weights(position, window)
    return rise / torch.where(gap > 0, gap, 1)
