"""The sorting primitives. Given its blocks a fit is smooth, and its Jacobian is one `spread`."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import like_first
from gradops._core.layout import positions_along
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort import gaps, quantile_weights, reference
from gradops.ops.sort.arguments import check_k, check_strengths, require
from gradops.ops.sort.reference import ORDER, START
from gradops.ops.sort.spreading import (
    block_means,
    centred,
    deviations,
    dot,
    in_sorted_order,
    masked,
    over,
    planes,
    spread,
    spread_in_gaps,
    tangent_in_gaps,
    wide_per_row,
    widened_like,
)


def _window_of(dtype: torch.dtype | None) -> Callable[..., Tensor]:
    return lambda levels, counts, width: levels.new_empty((*levels.shape, width), dtype=dtype)


def _rank_spread(saved: Saved, values: Tensor) -> Tensor:
    """The ranks' Jacobian, which is symmetric, times the values."""
    scale = (-1 if saved.descending else 1) / saved.strength if saved.strength else 0.0
    moved = spread(values, saved.out if saved.kl else None, saved.blocks, scale, True)
    return masked(moved if saved.strengths is None else moved / saved.strengths, saved.mask)


def _rank_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = {"x": _rank_spread(saved, grad)}
    if "strengths" in saved.wanted:  # ranks depend on x / strength alone
        offsets = centred(saved.x, saved.blocks).to(widest_float(grad.device))
        found["strengths"] = -dot(masked(grad, saved.mask), _rank_spread(saved, offsets)) / saved.strengths
    return found


def _rank_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    moved: Any = tangents["x"].to(saved.out.dtype) if "x" in tangents else 0
    if "strengths" in tangents:
        moved = moved - centred(saved.x, saved.blocks) * (tangents["strengths"] / saved.strengths)
    return _rank_spread(saved, moved)


def _rank_in_gaps_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    weight, strengths = saved.out if saved.kl else None, saved.strengths
    by_x, by_logarithm = spread_in_gaps(
        grad, weight, saved.x, saved.mask, saved.blocks, saved.gaps, saved.strength, saved.descending
    )
    if strengths is None:
        return {"x": by_x}
    by_logarithm = by_logarithm / strengths  # it was taken at a strength of 1
    return {"x": masked(by_x / strengths, saved.mask), "strengths": by_logarithm / strengths}


def _rank_in_gaps_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    strengths, of_x = saved.strengths, tangents["x"] if "x" in tangents else torch.zeros_like(saved.out)
    of_logarithm = tangents["strengths"] / strengths if "strengths" in tangents else None
    moved = tangent_in_gaps(saved, saved.out if saved.kl else None, of_x, of_logarithm)
    return moved if strengths is None else masked(moved / strengths, saved.mask)


def _sort_weights(saved: Saved) -> Tensor | None:
    """In sorted order, how much each value counts in its block."""
    if not saved.kl:
        return None
    offsets = in_sorted_order(centred(saved.x, saved.blocks), saved.blocks)
    return (offsets if saved.descending else -offsets).exp()


def _by_strength(saved: Saved, like: Tensor) -> Tensor:
    """Within a block a sort is a ramp of slope 1 / strength, about its (for kl, weighted) middle."""
    strengths, position = saved.strengths.to(like.dtype), positions_along(like, -1)
    ramp, bounds = (position - saved.blocks[..., START, :]).to(like.dtype), saved.blocks[..., :ORDER, :]
    ramp = ramp - block_means(ramp, (-ramp / strengths).exp() if saved.kl else None, bounds)
    return ramp * ((1 if saved.descending else -1) / strengths.square())


def _of_kept(values: Tensor, mask: Tensor | None) -> Tensor:
    """For a sort's results, where the kept entries come first."""
    if mask is None:
        return values
    return masked(values, positions_along(values, -1) < reference.kept_count(values, mask))


def _sort_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    found = {"x": masked(spread(grad, _sort_weights(saved), saved.blocks, 1.0, False), saved.mask)}
    if "strengths" in saved.wanted:
        grad = _of_kept(grad.to(at_least_float32(grad.dtype)), saved.mask)
        found["strengths"] = dot(grad, _of_kept(_by_strength(saved, grad), saved.mask))
    return found


def _sort_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    moved: Any = 0
    if "x" in tangents:
        moved = block_means(in_sorted_order(tangents["x"], saved.blocks), _sort_weights(saved), saved.blocks)
    if "strengths" in tangents:
        like = saved.out.to(at_least_float32(saved.out.dtype))
        moved = moved + _by_strength(saved, like) * tangents["strengths"]
    return _of_kept(moved, saved.mask)


def _residuals(saved: Saved, weight: Tensor) -> Tensor:
    """The saved fit is rounded at y's own size, so they are formed afresh."""
    y = masked(saved.y.to(widest_float(weight.device)), weight != 0)
    return deviations(y, weight, saved.blocks).to(weight.dtype)


def _isotonic_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if saved.weight is None:
        return {"y": spread(grad, None, saved.blocks, 1.0, False)}
    if "weight" not in saved.wanted:
        return {"y": masked(spread(grad, saved.weight, saved.blocks, 1.0, False), saved.weight != 0)}
    dtype = at_least_float32(grad.dtype)
    weight = saved.weight.to(at_least_float32(saved.weight.dtype))
    by_y = masked(spread(grad.to(dtype), weight, saved.blocks, 1.0, False), weight != 0)
    return {"y": by_y, "weight": masked(over(by_y, weight) * _residuals(saved, weight), weight != 0)}


def _isotonic_tangent(saved: Saved, tangents: Mapping[str, Tensor]) -> Tensor:
    if saved.weight is None:
        return block_means(tangents["y"], None, saved.blocks)
    weight = saved.weight.to(at_least_float32(saved.weight.dtype))
    moved: Any = tangents.get("y", 0)
    if "weight" in tangents:
        moved = moved + over(tangents["weight"] * _residuals(saved, weight), weight)
    return block_means(masked(moved, weight != 0), weight, saved.blocks)


def _check_strengths(x: Tensor, mask: Any, strengths: Tensor | None, *others: Any) -> None:
    check_strengths(strengths)


def _check_weight(y: Tensor, weight: Tensor | None, increasing: bool) -> None:
    require("weight", weight, "at least 0 and finite", lambda each: (each >= 0) & (each < math.inf))


def _check_rank(x: Tensor, mask: Any, k: Tensor | None, strengths: Tensor | None, *others: Any) -> None:
    check_k(k)
    check_strengths(strengths)


rank: Operator = primitive(
    reference.rank,
    output=widened_like,
    by_products={"blocks": planes(3)},
    derivative=_rank_derivative,
    saves=lambda call: {"out": call.kl, "x": "strengths" in call.wanted},
    tangent=_rank_tangent,
    check_values=_check_rank,
)

rank_in_gaps: Operator = primitive(
    reference.rank_in_gaps,
    output=widened_like,
    by_products={"blocks": planes(3), "gaps": wide_per_row(gaps.FIELDS)},
    derivative=_rank_in_gaps_derivative,
    saves=lambda call: {"out": call.kl},
    tangent=_rank_in_gaps_tangent,
    check_values=_check_strengths,
)

sort: Operator = primitive(
    reference.sort,
    output=like_first,
    by_products={"blocks": planes(3)},
    derivative=_sort_derivative,
    saves=lambda call: {"out": False, "x": call.kl},
    tangent=_sort_tangent,
    check_values=_check_strengths,
)

isotonic: Operator = primitive(
    reference.isotonic,
    output=like_first,
    by_products={"blocks": planes(2)},
    derivative=_isotonic_derivative,
    saves=lambda call: {"out": False, "y": "weight" in call.wanted},
    tangent=_isotonic_tangent,
    check_values=_check_weight,
)

quantile_window = primitive(
    quantile_weights.quantile_window,
    output={"weights": _window_of(None), "places": _window_of(torch.int64)},
    cpu="gradops.ops.sort.cpu.quantile:quantile_window",
    gpu="gradops.ops.sort.gpu.quantile:quantile_window",
)
