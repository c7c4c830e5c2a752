"""The sorting primitives. Given its blocks a fit is smooth, and its Jacobian is one `spread`."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort import gaps, quantile_weights, reference


def _ranks_like(x: Tensor, *others: Any) -> Tensor:
    return like_first(x) if x.itemsize >= 4 else x.new_empty(x.shape, dtype=torch.float32)


def _blocks_with(planes: int) -> dict[str, Callable[..., Tensor]]:
    return {"blocks": lambda x, *others: x.new_empty((*x.shape[:-1], planes, x.shape[-1]), dtype=torch.int32)}


def _for_each_row(count: int) -> Callable[..., Tensor]:
    return lambda x, *others: x.new_empty((*x.shape[:-1], count), dtype=widest_float(x.device))


def _window_of(dtype: torch.dtype | None) -> Callable[..., Tensor]:
    return lambda levels, counts, width: levels.new_empty((*levels.shape, width), dtype=dtype)


def masked(values: Tensor, mask: Tensor | None) -> Tensor:
    return values if mask is None else torch.where(mask, values, 0)


def _rank_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    weight, blocks, strengths = saved.out if saved.kl else None, saved.blocks, saved.strengths
    scale = (-1 if saved.descending else 1) / saved.strength if saved.strength else 0.0
    by_x = spread(grad, weight, blocks, scale, True)
    found = {"x": masked(by_x if strengths is None else by_x / strengths, saved.mask)}
    if "strengths" in saved.wanted:
        # Ranks depend on x / strength alone. The offsets within a block are small beside x, hence the width.
        wide = widest_float(grad.device)
        offsets = spread(saved.x.to(wide), weight, blocks, scale, True)
        moved = masked(masked(grad, saved.mask) * offsets, saved.mask).sum(-1, keepdim=True)
        found["strengths"] = -moved / strengths.to(wide).square()
    return found


def _rank_in_gaps_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    weight, strengths = saved.out if saved.kl else None, saved.strengths
    by_x, by_logarithm = spread_in_gaps(
        grad, weight, saved.x, saved.blocks, saved.gaps, saved.strength, saved.descending
    )
    if strengths is None:
        return {"x": masked(by_x, saved.mask)}
    by_logarithm = by_logarithm / strengths  # it was taken at a strength of 1
    return {"x": masked(by_x / strengths, saved.mask), "strengths": by_logarithm / strengths}


def _sort_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    blocks, dtype, weight = saved.blocks, at_least_float32(grad.dtype), None
    if saved.kl:
        start, end, order = blocks.long().unbind(-2)
        x = torch.where(end - start > 1, saved.x.to(dtype).gather(-1, order), 0)
        weight = ((x - x.detach().gather(-1, start)) * (1 if saved.descending else -1)).exp()
    found = {"x": masked(spread(grad, weight, blocks, 1.0, False), saved.mask)}
    if "strengths" in saved.wanted:
        # Within a block the result is a ramp of slope 1 / strength, about its (for kl, weighted) middle.
        strengths = saved.strengths.to(dtype)
        position = torch.arange(grad.shape[-1], device=grad.device)
        ramp = (position - blocks[..., 0, :]).to(dtype)
        grad = grad.to(dtype)
        share = spread(grad, (-ramp / strengths).exp() if saved.kl else None, blocks[..., :2, :], 1.0, False)
        moved = masked((grad - share) * ramp, position < reference.kept_count(grad, saved.mask))
        found["strengths"] = (
            moved.sum(-1, keepdim=True) * (1 if saved.descending else -1) / strengths.square()
        )
    return found


def _isotonic_derivative(saved: Saved, grad: Tensor) -> dict[str, Tensor]:
    if "weight" not in saved.wanted:
        return {"y": spread(grad, saved.weight, saved.blocks, 1.0, False)}
    dtype = at_least_float32(grad.dtype)
    weight = saved.weight.to(dtype)
    by_y = spread(grad.to(dtype), weight, saved.blocks, 1.0, False)
    # The saved fit is rounded at y's own size, so the residual is formed afresh.
    residual = spread(saved.y.to(widest_float(grad.device)), weight, saved.blocks, 1.0, True) / weight
    return {"y": by_y, "weight": by_y / weight * residual}


def _block_starts(operator: Operator, args: tuple[Any, ...]) -> Tensor:
    """For forward mode: the kernel finds the blocks, and the reference differentiates within them."""
    blocks = operator(*[arg.detach() if isinstance(arg, Tensor) else arg for arg in args])[1]
    return blocks[..., 0, :].long()


def _require(name: str, values: Tensor | None, wanted: str, is_valid: Callable[[Tensor], Tensor]) -> None:
    if values is not None and not (valid := is_valid(values) | values.isnan()).all():
        raise ValueError(f"{name} must be {wanted}, got {values[~valid][0].item()}")


def _require_positive(name: str, values: Tensor | None) -> None:
    _require(name, values, "positive and finite", lambda each: (each > 0) & (each < math.inf))


def _check_strengths(x: Tensor, mask: Any, strengths: Tensor | None, *others: Any) -> None:
    _require_positive("a strength tensor", strengths)


def _check_rank(x: Tensor, mask: Any, k: Tensor | None, strengths: Tensor | None, *others: Any) -> None:
    _require("k", k, "at least 0", lambda each: each >= 0)
    _check_strengths(x, mask, strengths)


rank: Operator = primitive(
    reference.rank,
    output=_ranks_like,
    by_products=_blocks_with(3),
    derivative=_rank_derivative,
    saves=lambda call: {"out": call.kl, "x": "strengths" in call.wanted},
    forward_mode=lambda *args: reference.rank_given(_block_starts(rank, args), *args),
    check_values=_check_rank,
)

rank_in_gaps: Operator = primitive(
    reference.rank_in_gaps,
    output=_ranks_like,
    by_products={**_blocks_with(3), "gaps": _for_each_row(gaps.FIELDS)},
    derivative=_rank_in_gaps_derivative,
    saves=lambda call: {"out": call.kl},
    forward_mode=lambda *args: reference.rank_in_gaps_given(_block_starts(rank_in_gaps, args), *args),
    check_values=_check_strengths,
)

sort: Operator = primitive(
    reference.sort,
    output=like_first,
    by_products=_blocks_with(3),
    derivative=_sort_derivative,
    saves=lambda call: {"out": False, "x": call.kl},
    forward_mode=lambda *args: reference.sort_given(_block_starts(sort, args), *args),
    check_values=_check_strengths,
)

isotonic: Operator = primitive(
    reference.isotonic,
    output=like_first,
    by_products=_blocks_with(2),
    derivative=_isotonic_derivative,
    saves=lambda call: {"out": False, "y": "weight" in call.wanted},
    forward_mode=lambda *args: reference.isotonic_given(_block_starts(isotonic, args), *args),
    check_values=lambda y, weight, increasing: _require_positive("weight", weight),
)

spread = primitive(reference.spread, output=like_first)

spread_in_gaps = primitive(
    reference.spread_in_gaps, output={"by_x": like_first, "by_logarithm": _for_each_row(1)}
)

quantile_window = primitive(
    quantile_weights.quantile_window,
    output={"weights": _window_of(None), "places": _window_of(torch.int64)},
    cpu="gradops.ops.sort.cpu.quantile:quantile_window",
    gpu="gradops.ops.sort.gpu.quantile:quantile_window",
)
