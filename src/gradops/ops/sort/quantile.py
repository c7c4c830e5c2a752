"""Differentiable quantiles, as weighted sums of sorted values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling

from gradops._core.arguments import (
    as_flag,
    as_float,
    as_number,
    at_least_float32,
    bounded,
    exceeds,
    from_any_device,
    is_sequence,
    number_on,
    widest_float,
)
from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.labels import Call, Labels, per_row, rows
from gradops._core.distributed.sharding import shardable
from gradops._core.late_numbers import Real, is_late, number_check
from gradops.ops.gather.api import gather
from gradops.ops.sort.arguments import Regularization, as_rows, is_kl
from gradops.ops.sort.operator import quantile_window, sort
from gradops.ops.sort.reference import kept_count


def _quantile_dims(call: Call, x: Tensor, _: Tensor | None) -> Labels:
    levels = call["q"].ndim if isinstance(call["q"], Tensor) else int(is_sequence(call["q"]))
    return [*[None] * levels, *(rows if call["keepdim"] else per_row)(call, x, None)]


@shardable(x=rows, q="", strength=rows, mask=rows, out=_quantile_dims)
def soft_quantile(
    x: Tensor,
    q: float | Sequence[float] | Tensor,
    dim: int = -1,
    *,
    strength: float | Tensor | None = None,
    regularization: Regularization = "l2",
    mask: Tensor | None = None,
    keepdim: bool = False,
) -> Tensor:
    """Differentiable quantiles along `dim`.

    By default this is the trimmed Harrell-Davis estimator (Akinshin, 2022). For a row of n kept entries, it
    is a weighted mean of about `sqrt(n)` sorted values near the quantile. They all get a gradient, and no
    value beyond them matters.

    Args:
        x: The values, of any shape.
        q: The level, from 0 for the minimum to 1 for the maximum. It is a number, or a 1-D tensor, array or
            list of several levels. It gets no gradient.
        dim: The dimension to reduce.
        strength: If given, the result is instead `soft_sort` at this strength, interpolated linearly at
            position `q * (n - 1)`. So 0 gives `torch.quantile`. A tensor must be positive, and gets a
            gradient. It is 0-d, or has the shape of `x` with size 1 along `dim`.
        regularization: `"l2"` or `"kl"`, as in `soft_sort`. It matters only at a positive strength.
        mask: True or 1 keeps an entry. A row with no kept entry gives NaN. The mask has as many dimensions as
            `x`, each of the same size or 1, or is 1-D along `dim`.
        keepdim: Whether to leave `dim` in the result, with size 1.

    Returns:
        The quantiles, in the shape of `x` without `dim`. A 1-D `q` adds a first dimension for its levels.

    Examples:
        >>> gradops.soft_quantile(torch.tensor([1.0, 2.0, 3.0, 4.0, 1000.0]), 0.5)
        tensor(3.)
    """
    x, mask, strengths, constant, dim, dtype = as_rows(
        "x", x, dim, 0.0 if strength is None else strength, mask
    )
    levels, keepdim, kl = _as_levels(x, q), as_flag("keepdim", keepdim), is_kl(regularization, constant)
    values = sort(x.to(at_least_float32(x.dtype)), mask, strengths, constant, kl, False)[0]
    estimate = _harrell_davis if strength is None else _interpolated
    result = estimate(values, mask, levels.reshape(-1)).to(dtype)
    result = result.movedim(-1, 0) if levels.ndim else result.squeeze(-1)
    return result.unsqueeze(dim) if keepdim else result


def _harrell_davis(values: Tensor, mask: Tensor | None, levels: Tensor) -> Tensor:
    n = values.shape[-1]

    def windows(counts: Tensor) -> tuple[Tensor, Tensor]:
        weights, places = quantile_window(*torch.broadcast_tensors(levels, counts), torch.sym_int(n**0.5) + 2)
        return weights / weights.sum(-1, keepdim=True), places

    if mask is None:
        weights, places = windows(levels.new_full((), n, dtype=torch.int64))
    elif exceeds(
        math.prod(values.shape[:-1]), n
    ):  # a window for each count is less work than one for each row
        counts, every_count = kept_count(values, mask).squeeze(-1), torch.arange(n + 1, device=values.device)
        weights, places = (gather(each, counts) for each in windows(every_count[:, None]))
    else:
        weights, places = windows(kept_count(values, mask))
    return (gather(values, places, dim=-1, batch_dims=-2, fill_value=0) * weights).sum(-1)


def _interpolated(values: Tensor, mask: Tensor | None, levels: Tensor) -> Tensor:
    count = kept_count(values, mask)
    position, valid = levels * (count - 1), (levels >= 0) & (levels <= 1) & (count > 0)
    below, above = (
        gather(values, torch.where(valid, place, -1).long(), dim=-1, batch_dims=-1, fill_value=math.nan)
        for place in (position.floor(), position.ceil())
    )
    fraction = torch.where(valid, position.frac(), 0).to(values.dtype)
    # Written as two terms, so that an infinite neighbour gives infinity and not NaN.
    return (1 - fraction) * below + fraction * torch.where(fraction > 0, above, 0)


def _as_levels(x: Tensor, q: Any) -> Tensor:
    dtype = widest_float(x.device)
    if not isinstance(q, Tensor) and not is_sequence(q):
        return number_on(x.device, _as_level(q))
    if is_sequence(q) and not (isinstance(q, np.ndarray) and is_dynamo_compiling()):
        numbers = [_as_level(each) for each in q]
        if any(is_late(each) for each in numbers):
            return torch.stack([number_on(x.device, each) for each in numbers])
        return torch.tensor(numbers, dtype=dtype, device="cpu").to(x.device)
    levels = as_float("q", q if isinstance(q, Tensor) else torch.as_tensor(q, device="cpu")).detach()
    if levels.ndim > 1:
        raise ValueError(f"q must be a number, or a 0-d or 1-D tensor, got shape {tuple(q.shape)}")
    if is_inspectable(levels):
        _check_levels(levels.tolist())
    elif levels.is_cpu and is_dynamo_compiling():
        levels = _check_levels(levels)
    return from_any_device(x, "q", levels, dtype)


def _as_level(q: Any) -> Real:
    return bounded("q", as_number("q", q, "a number, or a 1-D tensor or sequence"), 0.0, 1.0, "be in [0, 1]")


@number_check("Tensor levels")
def _check_levels(levels: float | list[float]) -> None:
    for level in levels if isinstance(levels, list) else [levels]:
        if not 0 <= level <= 1:
            raise ValueError(f"q must be in [0, 1], got {level}")
