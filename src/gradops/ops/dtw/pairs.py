"""Checks the arguments that the public functions share, and composes their results from the primitives."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    INTEGERS,
    as_choice,
    as_flag,
    as_float,
    as_int,
    as_integers,
    as_number,
    as_real_tensor,
    as_tensor,
    at_least_float32,
    bounded,
    exceeds,
    from_any_device,
    from_host,
    number_on,
    on_device_of,
    widest_float,
)
from gradops._core.dispatch import is_inspectable
from gradops._core.late_numbers import Real
from gradops.ops.dtw.operator import dtw, dtw_alignment, dtw_path
from gradops.ops.dtw.problem import LONGEST_ON_GPU, Problem, matrix_shape
from gradops.ops.dtw.shapes import check_lengths
from gradops.ops.sphere.operator import unit_vectors

Metric = Literal["sqeuclidean", "manhattan", "cosine"]
Steps = Literal["dtw", "monotonic"]
Lengths = Tensor | Sequence[int] | None
# Shared by all pairs, or one for each.
Count = int | Tensor

NO_BAND = 2**40


class Paths(NamedTuple):
    """Which paths count, and how, as the caller gave it."""

    gamma: Any
    band: Any = None
    steps: Any = "dtw"
    warp_penalty: Any = 0.0
    subsequence: Any = False


class Pairs(NamedTuple):
    """Series, or costs if y is None, whose paths keep to the diagonals -below <= j - i <= above."""

    x: Tensor
    y: Tensor | None
    rows: Count
    columns: Count
    metric: Metric
    dtype: torch.dtype
    """Of the results."""
    below: Count
    above: Count
    form: str
    gamma: Any
    penalty: Any
    settings: Tensor | None

    def value(self) -> Tensor:
        return self._value(self._problem())

    def divergence(self) -> Tensor:
        if "monotonic" in self.form or "subsequence" in self.form:
            given = "steps='monotonic'" if "monotonic" in self.form else "subsequence=True"
            raise ValueError(
                f"a divergence must treat x and y alike, which {given} does not; use the plain value, "
                "from soft_dtw or with divergence=False"
            )
        band = _larger(self.below, self.above)
        x_extents, y_extents = (self._extents(each, each, band, band) for each in (self.rows, self.columns))
        return self._value(self._problem(" divergence", x_extents, y_extents))

    def alignment(self) -> Tensor:
        return dtw_alignment(*self._problem()).to(self.dtype)

    def path(self, stays: bool = False) -> Tensor:
        settings = None if self.settings is None else self.settings.detach()
        return dtw_path(*self._replace(x=self.x.detach(), settings=settings)._problem(" stays" * stays))

    def _value(self, problem: Problem) -> Tensor:
        value = dtw(*problem.for_dtw(self._prepares()))[0]
        value = value / 2 if self.metric == "cosine" else value
        return value if value.dtype == self.dtype else value.to(self.dtype)

    def _prepares(self) -> bool:
        """Each pair's own gradients must fit, or else they wait for the backward pass."""
        x, y = self.x, self.y
        if not (x.requires_grad or (y is not None and y.requires_grad)) or not torch.is_grad_enabled():
            return False
        if y is None or x.ndim > 3:
            return y is None
        for shared, own in (x, y), (y, x):
            if shared.shape[0] == 1 and own.shape[0] != 1:  # an exported program may meet any lengths
                return not torch.compiler.is_exporting() and shared.shape[1] <= 2 * own.shape[1]
        return True

    def _problem(self, form: str = "", *self_extents: Tensor | None) -> Problem:
        rows, columns = matrix_shape(self.x, self.y)
        gamma, penalty, settings, form = self.gamma, self.penalty, self.settings, self.form + form
        if self.metric == "cosine":  # the squared distances of unit vectors are twice the costs
            gamma, penalty, form = 2 * gamma, 2 * penalty, form + " cosine"
            settings = None if settings is None else 2 * settings
        return Problem(
            self.x,
            self.y,
            self._extents(self.rows, self.columns, self.below, self.above),
            _widest(self.below, rows),
            _widest(self.above, columns),
            gamma,
            self.metric == "manhattan",
            form,
            penalty,
            settings,
            *self_extents,
        )

    def _extents(self, *counts: Count) -> Tensor | None:
        tensors = [each for each in counts if isinstance(each, Tensor)]
        if not tensors:
            return None
        filled = [each if isinstance(each, Tensor) else tensors[0].new_full((), each) for each in counts]
        return torch.stack(torch.broadcast_tensors(*filled), -1).to(self.x.device)


def pairs_of_series(
    x: Any, y: Any, metric: Any, x_lengths: Any, y_lengths: Any, paths: Paths, crossed: bool = False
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
        # 1 - cosine is half the squared distance of unit vectors, which keeps its digits at small angles.
        x, y = unit_vectors(_zero_padded(x, rows)), unit_vectors(_zero_padded(y, columns))
    if crossed:
        x, y = x.unsqueeze(1), y.unsqueeze(0)
        rows = rows.unsqueeze(1) if isinstance(rows, Tensor) else rows
        columns = columns.unsqueeze(0) if isinstance(columns, Tensor) else columns
    dtype = torch.float64 if torch.float64 in (x_type, y_type) else torch.float32
    return _pairs(x, y, rows, columns, metric, dtype, paths)


def pairs_of_costs(cost: Any, x_lengths: Any, y_lengths: Any, paths: Paths) -> Pairs:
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
    return _pairs(cost, None, rows, columns, "sqeuclidean", dtype, paths)


def _pairs(
    x: Tensor, y: Tensor | None, rows: Count, columns: Count, metric: Metric, dtype: torch.dtype, paths: Paths
) -> Pairs:
    if isinstance(rows, Tensor) and isinstance(columns, Tensor) and rows.device != columns.device:
        rows, columns = rows.to(x.device), columns.to(x.device)
    band = None if paths.band is None else as_int("band", paths.band)
    if band is not None and band < 0:
        raise ValueError(f"band must be None or at least 0, got {band}")
    is_monotonic = as_choice("steps", paths.steps, ("dtw", "monotonic")) == "monotonic"
    if is_subsequence := as_flag("subsequence", paths.subsequence):
        if band is not None:
            raise ValueError(f"band must be None for a subsequence, which may lie anywhere in y, got {band}")
    elif is_monotonic:
        band = 0  # which holds just the cells that its paths can visit
    form = " monotonic" * is_monotonic + " subsequence" * is_subsequence
    below, above = _diagonals(band, rows, columns)
    return Pairs(x, y, rows, columns, metric, dtype, below, above, form, *_settings(x, paths))


def _zero_padded(series: Tensor, lengths: Count) -> Tensor:
    """NaN in the padding would reach its own gradient through the scaling to length 1."""
    if not isinstance(lengths, Tensor):
        return series
    is_frame = torch.arange(series.shape[1], device=series.device) < lengths.to(series.device).unsqueeze(-1)
    return torch.where(is_frame.unsqueeze(-1), series, 0)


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


def _settings(x: Tensor, paths: Paths) -> tuple[Real, Real, Tensor | None]:
    """gamma and the penalty as numbers, or if either is a tensor, both in one."""
    gamma, penalty = paths.gamma, paths.warp_penalty
    if not isinstance(gamma, Tensor) and not isinstance(penalty, Tensor):
        return _as_gamma(gamma), as_number("warp_penalty", penalty), None
    if isinstance(gamma, Tensor):
        gamma = _as_setting(x, "gamma", gamma)
    else:
        gamma = number_on(x.device, _as_gamma(gamma))
    if isinstance(penalty, Tensor):
        penalty = _as_setting(x, "warp_penalty", penalty)
    else:
        penalty = number_on(x.device, as_number("warp_penalty", penalty))
    return 0.0, 0.0, torch.stack([gamma, penalty]).view(*[1] * (x.ndim - 2), 2)


def _as_gamma(value: Any) -> Real:
    return bounded("gamma", as_number("gamma", value), 0.0, math.inf, "be at least 0")


def _as_setting(x: Tensor, name: str, value: Tensor) -> Tensor:
    if as_real_tensor(name, value).ndim:
        raise TypeError(f"{name} must be a number or a 0-d tensor, got shape {tuple(value.shape)}")
    return from_host(x, name, value).to(widest_float(x.device))


def _as_lengths(name: str, value: Any, like: Tensor, padded: int, items: int) -> Count:
    """Those that the host can read stay there for now, since they tell how wide a band gets."""
    if value is None:
        return padded
    lengths = as_integers(name, value)
    if lengths.ndim > 1 or (lengths.numel() != items and lengths.numel() != 1):
        raise ValueError(f"{name} must have shape ({items},), one for each item, got {tuple(lengths.shape)}")
    if not is_inspectable(lengths):
        lengths = from_any_device(like, name, lengths)
    elif not like.is_cpu:  # on the CPU the primitives look for themselves
        check_lengths(name, lengths, padded)
    return lengths.reshape(-1).long()


def _diagonals(band: int | None, rows: Count, columns: Count) -> tuple[Count, Count]:
    if band is None:
        return NO_BAND, NO_BAND
    width = min(band, NO_BAND)
    return width + _larger(rows - columns, 0), width + _larger(columns - rows, 0)


def _larger(first: Count, second: Any) -> Count:
    """The second is a tensor only if the first is."""
    return first.clamp(min=second) if isinstance(first, Tensor) else max(first, second)


def _widest(diagonals: Count, size: int) -> int:
    """How many diagonals all pairs together may use on one side. Only with no band is it the whole size."""
    if not isinstance(diagonals, Tensor):
        return min(diagonals, size)
    return (
        min(int(diagonals.max()), size - 1) if is_inspectable(diagonals) and diagonals.numel() else size - 1
    )
