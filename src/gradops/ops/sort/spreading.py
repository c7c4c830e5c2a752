"""The Jacobians of the fits, as primitives. Their own derivatives are made of each other."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import ShapeRule, like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort import gaps as typical
from gradops.ops.sort import jacobians
from gradops.ops.sort.reference import ORDER


def widened_like(x: Tensor, *others: Any) -> Tensor:
    return like_first(x) if x.itemsize >= 4 else x.new_empty(x.shape, dtype=torch.float32)


def planes(count: int) -> ShapeRule:
    """So many int32 for each entry, in the shape (..., count, n)."""
    return lambda x, *others: x.new_empty((*x.shape[:-1], count, x.shape[-1]), dtype=torch.int32)


def wide_per_row(count: int) -> ShapeRule:
    return lambda x, *others: x.new_empty((*x.shape[:-1], count), dtype=widest_float(x.device))


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else torch.where(mask, values, 0)


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def over(values: Tensor, weight: Tensor) -> Tensor:
    """For values that are 0 wherever their weight is."""
    return values / torch.where(weight == 0, 1, weight)


def in_sorted_order(values: Tensor, blocks: Tensor) -> Tensor:
    return values.gather(-1, blocks[..., ORDER, :].long()) if blocks.shape[-2] > ORDER else values


def block_means(values: Tensor, weight: Tensor | None, blocks: Tensor) -> Tensor:
    """Each position's block's weighted mean, all in sorted order."""
    if weight is None:
        return spread(values, None, blocks[..., :ORDER, :], 1.0, False)
    return _per_weight(weight * values, weight, blocks)


def _per_weight(values: Tensor, weight: Tensor, blocks: Tensor) -> Tensor:
    """Each position's block's sum over its weight."""
    bounds = blocks[..., :ORDER, :].contiguous()
    return over(block_means(values, None, bounds), block_means(weight.expand_as(values), None, bounds))


def deviations(values: Tensor, weight: Tensor, blocks: Tensor) -> Tensor:
    """From the weighted mean of their block, in the input's order. They are 0 where the weight is."""
    return over(spread(values, weight, blocks, 1.0, True), weight)


def centred(x: Tensor, blocks: Tensor) -> Tensor:
    """x less a constant in each block, which a centring `spread` takes no notice of. It has no infinities."""
    return block_offsets(x.detach(), blocks) + _moved(x)


def _moved(x: Tensor) -> Tensor:
    """Zeros with the derivative of x."""
    return masked(x - x.detach(), x.isfinite())


def _spread_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    weight, blocks, scale = saved.weight, saved.blocks, saved.scale
    if saved.centre:
        found = {"values": spread(grad, weight, blocks, scale, True)}
        if "weight" in saved.wanted:
            found["weight"] = over(found["values"], weight) * deviations(saved.values, weight, blocks)
        return found
    grad = in_sorted_order(grad, blocks).to(at_least_float32(grad.dtype))
    means = block_means(grad, weight, blocks)
    found = {"values": means if scale == 1 else scale * means}
    if "weight" in saved.wanted:
        found["weight"] = scale * _per_weight(saved.values.to(grad.dtype), weight, blocks) * (grad - means)
    return found


def _spread_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    values, weight, blocks, scale = saved.values, saved.weight, saved.blocks, saved.scale
    if "weight" not in tangents:
        return spread(tangents["values"], weight, blocks, scale, saved.centre)
    if saved.centre:
        moved = _through_weights(tangents["weight"], values, weight, blocks)
        return spread(moved + tangents.get("values", 0), weight, blocks, scale, True)
    own = tangents["weight"] * _per_weight(values.to(at_least_float32(values.dtype)), weight, blocks)
    shared = spread(tangents.get("values", 0) - own, weight, blocks, scale, False)
    if blocks.shape[-2] > ORDER:
        own = own.scatter(-1, blocks[..., ORDER, :].long(), own)
    return shared + scale * own


def _through_weights(tangent: Tensor, values: Tensor, weight: Tensor, blocks: Tensor) -> Tensor:
    """The change of the values that moves a centring `spread` as this tangent of its weights does."""
    return over(tangent * deviations(values, weight, blocks), weight)


def _gap_terms(saved: Saved, kl: bool) -> tuple[Tensor, Tensor]:
    """The gradient of the typical gap's logarithm, and the signed rate at which x moves the ranks."""
    gap, length = saved.gaps[..., typical.GAP, None], saved.gaps[..., typical.LENGTH, None]
    slopes = gap_slopes(saved.x.detach(), saved.blocks, saved.gaps.detach())
    rate = (-1 if saved.descending else 1) / (saved.strength * typical.unit(gap, length, kl))
    slopes = -slopes if saved.descending else slopes
    growth = 1 + _along(slopes, _moved(saved.x))  # the gap is linear in x
    return slopes / growth, (rate.detach() / growth).to(slopes.dtype)


def _along(slopes: Tensor, change: Tensor) -> Tensor:
    """What is dropped has no slope, and may be NaN."""
    return dot(slopes, masked(change, slopes != 0))


def tangent_in_gaps(saved: Saved, weight: Tensor | None, of_x: Tensor, of_logarithm: Tensor | None) -> Tensor:
    """How `rank_in_gaps` moves with x and its strength's logarithm. It is `spread_in_gaps`, transposed."""
    slopes, rate = _gap_terms(saved, weight is not None)
    stretch = _along(slopes, of_x) + (0 if of_logarithm is None else of_logarithm.to(slopes.dtype))
    return _stretched(saved, weight, of_x, stretch, rate)


def _stretched(saved: Saved, weight: Tensor | None, of_x: Tensor, stretch: Tensor, rate: Tensor) -> Tensor:
    moved = torch.addcmul(of_x, centred(saved.x, saved.blocks), -stretch)
    return masked(spread(moved, weight, saved.blocks, 1.0, True) * rate, saved.mask)


def _spread_in_gaps_derivative(
    saved: Saved, of_x: Tensor | None, of_logarithm: Tensor | None
) -> dict[str, Tensor]:
    weight, by_x = saved.weight, saved.by_x
    slopes, rate = _gap_terms(saved, weight is not None)
    of_x = torch.zeros_like(by_x) if of_x is None else masked(of_x, saved.mask)
    stretch = dot(slopes, of_x) + (0 if of_logarithm is None else of_logarithm.to(slopes.dtype))
    found = {"x": masked(torch.addcmul(by_x * -stretch, slopes, -dot(by_x, of_x)), saved.mask)}
    if saved.wanted != ["x"]:
        found["grad"] = _stretched(saved, weight, of_x, stretch, rate)
    if "weight" in saved.wanted:
        found["weight"] = over(found["grad"], weight) * deviations(saved.grad, weight, saved.blocks)
    return found


def _spread_in_gaps_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
    grad, weight, x, blocks = tangents.get("grad"), saved.weight, saved.x, saved.blocks
    if "weight" in tangents:
        grad = _through_weights(tangents["weight"], saved.grad, weight, blocks) + tangents.get("grad", 0)
    others = weight, x, saved.mask, blocks, saved.gaps, saved.strength, saved.descending
    moved: Any = (0, 0) if grad is None else spread_in_gaps(grad, *others)
    by_x, by_logarithm = moved
    if "x" in tangents:
        slopes, change = _gap_terms(saved, weight is not None)[0], masked(tangents["x"], saved.mask)
        shrink = dot(saved.by_x, change)
        by_x = by_x - masked(dot(slopes, change) * saved.by_x + shrink * slopes, saved.mask)
        by_logarithm = by_logarithm - shrink
    return by_x, by_logarithm


spread: Operator = primitive(
    jacobians.spread,
    output=like_first,
    derivative=_spread_derivative,
    tangent=_spread_tangent,
    saves=lambda call: {"out": False, "values": "weight" in call.wanted},
)

spread_in_gaps: Operator = primitive(
    jacobians.spread_in_gaps,
    output={"by_x": like_first, "by_logarithm": wide_per_row(1)},
    derivative=_spread_in_gaps_derivative,
    tangent=_spread_in_gaps_tangent,
    saves=lambda call: {"by_logarithm": False, "grad": "weight" in call.wanted},
)

block_offsets = primitive(jacobians.block_offsets, output=widened_like)

gap_slopes = primitive(jacobians.gap_slopes, output=widened_like)
