"""Checks the arguments that the public functions share, and composes their results from the primitives."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    INTEGERS,
    as_choice,
    as_float,
    as_int,
    as_integers,
    as_number,
    as_tensor,
    at_least_float32,
    bounded,
    exceeds,
    from_any_device,
    on_device_of,
    widest_float,
)
from gradops._core.dispatch import is_inspectable
from gradops._core.late_numbers import Real
from gradops.ops.dtw.cosine import apart_if_zero, unit_frames
from gradops.ops.dtw.operator import check_lengths, dtw, dtw_alignment, dtw_divergence
from gradops.ops.dtw.shapes import LONGEST_ON_GPU, matrix_shape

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
    gamma: Real
    metric: Metric
    dtype: torch.dtype
    """Of the results."""

    def value(self) -> Tensor:
        return self._as_cost(dtw(*self._arguments(), False, self._prepares())[0])

    def alignment(self) -> Tensor:
        return dtw_alignment(*self._arguments()).to(self.dtype)

    def divergence(self) -> Tensor:
        x, y, rows, columns, below, above, _, metric, _ = self
        band = _larger(below, above)
        extents = (
            _extents([rows, columns, below, above]),
            _extents([rows, rows, band, band]),
            _extents([columns, columns, band, band]),
        )
        return self._as_cost(
            dtw_divergence(x, y, *extents, *self._options(), metric == "cosine", self._prepares())[0]
        )

    def _prepares(self) -> bool:
        learns = self.x.requires_grad or (self.y is not None and self.y.requires_grad)
        # The gradients of every pair of a pairwise matrix would not fit, so those wait for the backward pass.
        return learns and torch.is_grad_enabled() and self.x.ndim == 3

    def _as_cost(self, value: Tensor) -> Tensor:
        value = value / 2 if self.metric == "cosine" else value
        return value if value.dtype == self.dtype else value.to(self.dtype)

    def _arguments(self) -> tuple[Any, ...]:
        x, y = self.x, self.y
        if y is not None and self.metric == "cosine":
            x, y = apart_if_zero(x, first=True), apart_if_zero(y, first=False)
        return x, y, _extents([self.rows, self.columns, self.below, self.above]), *self._options()

    def _options(self) -> tuple[int, int, Real, bool]:
        rows, columns = matrix_shape(self.x, self.y)
        below = rows if isinstance(self.below, Tensor) else min(self.below, rows)
        above = columns if isinstance(self.above, Tensor) else min(self.above, columns)
        return (
            below,
            above,
            2 * self.gamma if self.metric == "cosine" else self.gamma,
            self.metric == "manhattan",
        )


def pairs_of_series(
    x: Any, y: Any, gamma: Any, metric: Any, band: Any, x_lengths: Any, y_lengths: Any, crossed: bool = False
) -> Pairs:
    """If `crossed`, every series of x meets every series of y."""
    (x, x_type), (y, y_type) = _as_series("x", x), _as_series("y", y)
    y = on_device_of(x, "y", y)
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
    if x.dtype != y.dtype or x.itemsize < 4:
        dtype = at_least_float32(torch.promote_types(x.dtype, y.dtype))
        x, y = x.to(dtype), y.to(dtype)
    if metric == "cosine":
        x, y = unit_frames(x, rows), unit_frames(y, columns)
    if crossed:
        x, y = x.unsqueeze(1), y.unsqueeze(0)
        rows = rows.unsqueeze(1) if isinstance(rows, Tensor) else rows
        columns = columns.unsqueeze(0) if isinstance(columns, Tensor) else columns
    dtype = torch.float64 if torch.float64 in (x_type, y_type) else torch.float32
    return Pairs(x, y, rows, columns, *_diagonals(band, rows, columns), _as_gamma(gamma), metric, dtype)


def pairs_of_costs(cost: Any, gamma: Any, band: Any, x_lengths: Any, y_lengths: Any) -> Pairs:
    cost = as_tensor("cost", cost)
    if cost.ndim != 3:
        hint = "; for one matrix pass cost.unsqueeze(0)" if cost.ndim == 2 else ""
        raise ValueError(f"cost must have shape (B, N, M), got {tuple(cost.shape)}{hint}")
    if cost.shape[1] == 0 or cost.shape[2] == 0:
        raise ValueError(f"cost must have at least one row and one column, got shape {tuple(cost.shape)}")
    _check_frames("cost", cost, cost.shape[1], cost.shape[2])
    cost, dtype = _unrounded("cost", cost)
    rows = _as_lengths("x_lengths", x_lengths, cost, cost.shape[1], cost.shape[0])
    columns = _as_lengths("y_lengths", y_lengths, cost, cost.shape[2], cost.shape[0])
    diagonals = _diagonals(band, rows, columns)
    return Pairs(cost, None, rows, columns, *diagonals, _as_gamma(gamma), "sqeuclidean", dtype)


def _as_series(name: str, value: Any) -> tuple[Tensor, torch.dtype]:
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
    return _unrounded(name, series)


def _unrounded(name: str, tensor: Tensor) -> tuple[Tensor, torch.dtype]:
    """The tensor as floats, and its results' type. float32 would round integers such as timestamps."""
    if (dtype := tensor.dtype) == torch.float32:
        return tensor, dtype
    if dtype in INTEGERS and dtype.itemsize >= 4:
        return tensor.to(widest_float(tensor.device)), at_least_float32(torch.get_default_dtype())
    floats = as_float(name, tensor)
    return floats, at_least_float32(floats.dtype)


def _check_frames(name: str, tensor: Tensor, *counts: int) -> None:
    for frames in counts:
        if tensor.is_cuda and exceeds(frames, LONGEST_ON_GPU):
            raise ValueError(f"on the GPU, {name} must have at most {LONGEST_ON_GPU} frames, got {frames}")


def _as_gamma(value: Any) -> Real:
    return bounded("gamma", as_number("gamma", value), 0.0, math.inf, "be at least 0")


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
