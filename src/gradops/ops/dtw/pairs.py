"""Checks the arguments that the public functions share, and composes their results from the primitives."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gradops.kit.arguments import (
    as_choice,
    as_float,
    as_int,
    as_integers,
    as_number,
    as_tensor,
    at_least_float32,
    exceeds,
    from_any_device,
    on_device_of,
)
from gradops.kit.operator import is_inspectable
from gradops.ops.dtw.operator import check_lengths, dtw, dtw_alignment
from gradops.ops.dtw.shapes import LONGEST_ON_GPU, matrix_shape
from gradops.ops.sphere import directions

Metric = Literal["sqeuclidean", "manhattan", "cosine"]
Lengths = Tensor | Sequence[int] | None
# Shared by all pairs, or one for each.
Count = int | Tensor

NO_BAND = 2**40


class Pairs(NamedTuple):
    """Series, or costs if y is None, whose paths keep to the diagonals -below <= j - i <= above."""

    x: Tensor
    y: Tensor | None
    rows: Count
    columns: Count
    below: Count
    above: Count
    gamma: float
    metric: Metric

    def value(self, wide: bool = False) -> Tensor:
        learns = self.x.requires_grad or (self.y is not None and self.y.requires_grad)
        # The gradients of every pair of a pairwise matrix would not fit, so those wait for the backward pass.
        prepare = learns and torch.is_grad_enabled() and self.x.ndim == 3
        value = dtw(*self._arguments(), wide, prepare)[0]
        return value / 2 if self.metric == "cosine" else value

    def alignment(self) -> Tensor:
        return dtw_alignment(*self._arguments())

    def divergence(self) -> Tensor:
        x, y, rows, columns, below, above, gamma, metric = self
        assert y is not None
        band = _larger(below, above)
        # With a large gamma the terms are far larger than their difference, so they are not rounded yet.
        between = self.value(wide=True)
        of_x = Pairs(x, x, rows, rows, band, band, gamma, metric).value(wide=True)
        of_y = Pairs(y, y, columns, columns, band, band, gamma, metric).value(wide=True)
        return torch.sub(between, of_x + of_y, alpha=0.5).to(x.dtype)

    def _arguments(self) -> tuple[Any, ...]:
        x, y, gamma = self.x, self.y, self.gamma
        if y is not None and self.metric == "cosine":
            x, y, gamma = _apart_if_zero(x, first=True), _apart_if_zero(y, first=False), 2 * gamma
        rows, columns = matrix_shape(x, y)
        below = rows if isinstance(self.below, Tensor) else min(self.below, rows)
        above = columns if isinstance(self.above, Tensor) else min(self.above, columns)
        extents = _extents([self.rows, self.columns, self.below, self.above])
        return x, y, extents, below, above, gamma, self.metric == "manhattan"


def pairs_of_series(
    x: Any, y: Any, gamma: Any, metric: Any, band: Any, x_lengths: Any, y_lengths: Any, crossed: bool = False
) -> Pairs:
    """If `crossed`, every series of x meets every series of y."""
    x = _as_series("x", x)
    y = on_device_of(x, "y", _as_series("y", y))
    if x.shape[2] != y.shape[2]:
        raise ValueError(
            f"x and y must have the same last size, got shapes {tuple(x.shape)} and {tuple(y.shape)}"
        )
    items = y.shape[0] if x.shape[0] == 1 else x.shape[0]
    if not crossed and y.shape[0] != items and y.shape[0] != 1:
        raise ValueError(
            f"x and y must have the same batch size, or 1, got shapes {tuple(x.shape)} and {tuple(y.shape)}; "
            "for all pairs use soft_dtw_pairwise"
        )
    metric = as_choice("metric", metric, ("sqeuclidean", "manhattan", "cosine"))
    rows = _as_lengths("x_lengths", x_lengths, x, x.shape[1], x.shape[0] if crossed else items)
    columns = _as_lengths("y_lengths", y_lengths, x, y.shape[1], y.shape[0] if crossed else items)
    # Half precision widens here, so that the divergence's three gradients are added before they are rounded.
    if x.dtype != y.dtype or x.itemsize < 4:
        dtype = at_least_float32(torch.promote_types(x.dtype, y.dtype))
        x, y = x.to(dtype), y.to(dtype)
    if metric == "cosine":
        x, y = _unit_frames(x, rows), _unit_frames(y, columns)
    if crossed:
        x, y = x.unsqueeze(1), y.unsqueeze(0)
        rows = rows.unsqueeze(1) if isinstance(rows, Tensor) else rows
        columns = columns.unsqueeze(0) if isinstance(columns, Tensor) else columns
    return Pairs(x, y, rows, columns, *_diagonals(band, rows, columns), _as_gamma(gamma), metric)


def pairs_of_costs(cost: Any, gamma: Any, band: Any, x_lengths: Any, y_lengths: Any) -> Pairs:
    cost = as_tensor("cost", cost)
    if cost.ndim != 3:
        hint = "; for one matrix pass cost.unsqueeze(0)" if cost.ndim == 2 else ""
        raise ValueError(f"cost must have shape (B, N, M), got {tuple(cost.shape)}{hint}")
    if cost.shape[1] == 0 or cost.shape[2] == 0:
        raise ValueError(f"cost must have at least one row and one column, got shape {tuple(cost.shape)}")
    _check_frames("cost", cost, cost.shape[1], cost.shape[2])
    cost = as_float("cost", cost)
    rows = _as_lengths("x_lengths", x_lengths, cost, cost.shape[1], cost.shape[0])
    columns = _as_lengths("y_lengths", y_lengths, cost, cost.shape[2], cost.shape[0])
    return Pairs(cost, None, rows, columns, *_diagonals(band, rows, columns), _as_gamma(gamma), "sqeuclidean")


def _as_series(name: str, value: Any) -> Tensor:
    series = as_tensor(name, value)
    if series.ndim != 3:
        hint = (
            f"; pass {name}.unsqueeze(0) for one series of vectors, or {name}.unsqueeze(-1) for a batch of "
            "series of numbers"
        )
        shape = tuple(series.shape)
        raise ValueError(
            f"{name} must have shape (batch, length, features), got {shape}{hint * (len(shape) == 2)}"
        )
    if series.shape[1] == 0:
        raise ValueError(f"{name} must have at least one frame, got shape {tuple(series.shape)}")
    _check_frames(name, series, series.shape[1])
    return as_float(name, series)


def _check_frames(name: str, tensor: Tensor, *counts: int) -> None:
    for frames in counts:
        if tensor.is_cuda and exceeds(frames, LONGEST_ON_GPU):
            raise ValueError(f"on the GPU, {name} must have at most {LONGEST_ON_GPU} frames, got {frames}")


def _as_gamma(value: Any) -> float:
    gamma = as_number("gamma", value)
    if gamma < 0:
        raise ValueError(f"gamma must be at least 0, got {value}")
    return gamma


def _as_lengths(name: str, value: Any, like: Tensor, padded: int, items: int) -> Count:
    if value is None:
        return padded
    lengths = as_integers(name, value)
    if lengths.ndim > 1 or (lengths.numel() != items and lengths.numel() != 1):
        raise ValueError(f"{name} must have shape ({items},), one for each item, got {tuple(lengths.shape)}")
    if not like.is_cpu and is_inspectable(lengths):  # on the CPU the primitives look for themselves
        check_lengths(name, lengths, padded)
    return from_any_device(like, name, lengths).reshape(-1).long()


def _diagonals(band: Any, rows: Count, columns: Count) -> tuple[Count, Count]:
    if band is None:
        return NO_BAND, NO_BAND
    width = as_int("band", band)
    if width < 0:
        raise ValueError(f"band must be None or at least 0, got {band}")
    width = min(width, NO_BAND)
    return width + _larger(rows - columns, 0), width + _larger(columns - rows, 0)


def _larger(first: Count, second: Any) -> Count:
    """The second is a tensor only if the first is."""
    return first.clamp(min=second) if isinstance(first, Tensor) else max(first, second)


def _extents(counts: list[Count]) -> Tensor | None:
    tensors = [each for each in counts if isinstance(each, Tensor)]
    if not tensors:
        return None
    filled = [each if isinstance(each, Tensor) else tensors[0].new_full((), each) for each in counts]
    return torch.stack(torch.broadcast_tensors(*filled), -1)


def _unit_frames(series: Tensor, lengths: Count) -> Tensor:
    """1 - cosine is half the squared distance of unit vectors, which keeps its digits at small angles."""
    if isinstance(lengths, Tensor):  # NaN in the padding would reach its own gradient through the scaling
        is_frame = torch.arange(series.shape[1], device=series.device) < lengths.unsqueeze(-1)
        series = torch.where(is_frame.unsqueeze(-1), series, 0)
    return directions(series)[0].to(series.dtype)


def _apart_if_zero(units: Tensor, first: bool) -> Tensor:
    """Gives each side's zero vectors a direction of their own, at right angles to all else."""
    is_zero = (units == 0).all(-1, keepdim=True).to(units.dtype)
    nothing = torch.zeros_like(is_zero)
    return torch.cat([units, is_zero, nothing] if first else [units, nothing, is_zero], -1)
