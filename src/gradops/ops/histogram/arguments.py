"""Checks and conversions of the values to count, and of their nodes."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import (
    FLOATS,
    INTEGERS,
    MOST_DIMENSIONS,
    as_choice,
    as_int,
    as_number,
    as_real_tensor,
    from_any_device,
    from_end,
    is_sequence,
    number_on,
    on_device_of,
    widest_float,
)
from gradops._core.dispatch import is_inspectable
from gradops._core.distributed.sharding import is_dtensor
from gradops._core.hints import wrong_rank
from gradops._core.late_numbers import Real, is_late, number_check
from gradops._core.masks import as_mask
from gradops.ops.histogram.nodes import LEAST_WIDTH, WINDOWS, bad_range

MOST_BINS = 65_536
# For each of two variables.
MOST_JOINT_BINS = 1024


class Range(NamedTuple):
    """An end that is left open is an infinity. If either is a tensor, closed ones are 0 and 1 here."""

    low: Real
    high: Real
    ends: Tensor | None = None
    """Half of each end, if either is a tensor."""

    @property
    def open_ends(self) -> tuple[bool, bool]:
        """A late end is finite."""
        low, high = self.low, self.high
        return type(low) is float and low == -math.inf, type(high) is float and high == math.inf

    @property
    def is_open(self) -> bool:
        return True in self.open_ends

    def ends_beside(self, x: Tensor) -> Tensor:
        """Half of each end, ready to broadcast against the batch of x's rows."""
        ends = self.ends
        if ends is None:
            ends = torch.stack([number_on(x.device, self.low), number_on(x.device, self.high)]) / 2
        return ends.reshape([1] * (x.ndim - 1) + [2])

    def would_round(self, x: Tensor) -> bool:
        """Whether x is of integers that the default float type would round, somewhere in the range."""
        if x.dtype not in INTEGERS:
            return False
        first_gap = 2 / torch.finfo(torch.get_default_dtype()).eps
        is_unknown = self.ends is not None or is_late(self.low) or is_late(self.high)
        may_reach = is_unknown or self.low <= -first_gap or self.high >= first_gap
        return torch.iinfo(x.dtype).max >= first_gap and bool(may_reach)


def as_range(x: Tensor, low: Any, high: Any, *, may_be_open: bool = False) -> Range:
    open_low, open_high = may_be_open and low is None, may_be_open and high is None
    if isinstance(low, Tensor) or isinstance(high, Tensor):
        first = number_on(x.device, -math.inf) if open_low else _as_end(x, "low", low)
        last = number_on(x.device, math.inf) if open_high else _as_end(x, "high", high)
        return Range(
            -math.inf if open_low else 0.0, math.inf if open_high else 1.0, torch.stack([first, last]) / 2
        )
    low = -math.inf if open_low else as_number("low", low, _AN_END)
    high = math.inf if open_high else as_number("high", high, _AN_END)
    return Range(low, high if open_low or open_high else check_range(high, low))


_AN_END = "a number or a 0-d tensor"


def _as_end(x: Tensor, name: str, end: Any) -> Tensor:
    if not isinstance(end, Tensor):
        return number_on(x.device, as_number(name, end, _AN_END))
    if as_real_tensor(name, end).ndim:
        raise TypeError(f"{name} must be {_AN_END}, got Tensor of shape {tuple(end.shape)}")
    if is_dtensor(end):  # inside a pair, where nothing has unwrapped it
        end = end.full_tensor()  # type: ignore[attr-defined]
    if is_inspectable(end):
        as_number(name, end.item())
    return from_any_device(x, name, end, widest_float(x.device))


@number_check("Tensor high, Tensor low")
def check_range(high: float, low: float) -> None:
    if not LEAST_WIDTH < high - low < math.inf:
        raise bad_range(low, high)


def as_bins(value: Any, most: int = MOST_BINS) -> int:
    bins = as_int("bins", value)
    if not 2 <= bins <= most:
        raise ValueError(f"bins must be from 2 to {most}, got {bins}")
    return bins


def as_window(value: Any) -> str:
    return as_choice("window", value, WINDOWS)


def as_pair(name: str, value: Any) -> tuple[Any, Any]:
    """One setting for x and one for y."""
    if isinstance(value, Tensor) and value.dtype in FLOATS:  # its two gradients may nearly cancel
        value = value.to(widest_float(value.device))
    if not (is_sequence(value) or (isinstance(value, Tensor) and value.ndim == 1)):
        return value, value
    if len(value) != 2:
        raise ValueError(f"{name} must be one value or a pair, for x and for y, got {len(value)} values")
    return value[0], value[1]


class Counted:
    """The dimensions of x whose values make one histogram, and how to turn them into one last dimension."""

    def __init__(self, x: Tensor, dim: Any, variables: int = 1) -> None:
        self._x, self._dim, self._dims = x, None, None
        most = MOST_DIMENSIONS + 1 - variables  # each adds one to the result
        if dim is None:
            if x.ndim > 1 and not torch.compiler.is_compiling() and not x.is_contiguous():
                self._dims = _as_stored(x, range(-x.ndim, 0))
        elif is_sequence(dim):
            dims = [from_end(each, x, most) for each in dim]
            if not dims or any(each in dims[:place] for place, each in enumerate(dims)):
                raise ValueError(f"dim must name at least one dimension, and none twice, got {tuple(dim)}")
            self._dims = dims if torch.compiler.is_compiling() else _as_stored(x, dims)
            self._dim = dims[0] if len(dims) == 1 else None
        else:
            self._dim = from_end(dim, x, most)

    def rows(self, tensor: Tensor) -> Tensor:
        """For a tensor that broadcasts against x."""
        if self._dim is not None:
            return tensor if self._dim == -1 else tensor.movedim(self._dim, -1)
        if self._dims is None:
            return (tensor if tensor is self._x else tensor.expand_as(self._x)).flatten()
        sizes = [self._x.shape[dim] if dim in self._dims else -1 for dim in range(-tensor.ndim, 0)]
        return (
            tensor.expand(sizes).movedim(self._dims, [*range(-len(self._dims), 0)]).flatten(-len(self._dims))
        )

    def mask(self, mask: Any) -> Tensor | None:
        mask = as_mask(self._x, mask, self._dim)
        return None if mask is None else self.rows(mask)


def _as_stored(x: Tensor, dims: Sequence[int]) -> list[int]:
    """The order does not matter to a histogram, and in this one flattening seldom copies."""
    return sorted(dims, key=x.stride().__getitem__, reverse=True)


class Joint(NamedTuple):
    """Two variables of one shape and type."""

    x: Tensor
    y: Tensor
    bins: tuple[int, int]
    ranges: tuple[Range, Range]
    dtype: torch.dtype
    """What they promote to, which integers may be wider than."""


def as_joint(x: Any, y: Any, bins: Any, low: Any, high: Any, *, may_be_open: bool = False) -> Joint:
    x = as_real_tensor("x", x)
    y = on_device_of(x, "y", as_real_tensor("y", y))
    if x.shape != y.shape:
        if y.ndim and y.ndim != x.ndim:
            raise ValueError(wrong_rank("y", y.shape, x.shape, None))
        if y.ndim and not all(a == b or a == 1 or b == 1 for a, b in zip(x.shape, y.shape, strict=True)):
            raise ValueError(
                f"y must have sizes equal to x's {tuple(x.shape)} or 1, got shape {tuple(y.shape)}"
            )
    (x_bins, y_bins), lows, highs = as_pair("bins", bins), as_pair("low", low), as_pair("high", high)
    if isinstance(low, (tuple, list)) and isinstance(high, (tuple, list)):
        _refuse_ranges_as_pairs(low, high)
    x_range = as_range(x, lows[0], highs[0], may_be_open=may_be_open)
    y_range = as_range(x, lows[1], highs[1], may_be_open=may_be_open)
    types = [each.dtype if each.is_floating_point() else torch.get_default_dtype() for each in (x, y)]
    dtype = torch.promote_types(types[0], types[1])
    common = widest_float(x.device) if x_range.would_round(x) or y_range.would_round(y) else dtype
    x, y = torch.broadcast_tensors(x.to(common), y.to(common))
    return Joint(
        x, y, (as_bins(x_bins, MOST_JOINT_BINS), as_bins(y_bins, MOST_JOINT_BINS)), (x_range, y_range), dtype
    )


def _refuse_ranges_as_pairs(low: Sequence[Any], high: Sequence[Any]) -> None:
    """NumPy's `histogram2d` takes a (low, high) for each variable."""
    ends = [*low, *high]
    if not all(type(each) in (int, float) and not is_late(each) for each in ends):
        return
    if low[0] < low[1] and high[0] < high[1] and not (low[0] < high[0] and low[1] < high[1]):
        raise ValueError(
            f"high must be above low for each variable, got low={low} and high={high}. "
            "A pair is (for x, for y). If these are x's range and y's, "
            f"pass low={(low[0], high[0])} and high={(low[1], high[1])}"
        )
