"""How a sort by keys changes as its keys and strength move. Forward mode and second derivatives use it.

Within its windows the result is linear in u, the keys over the strength. So all of this is sums over windows
and over spans, which are each other's transposes.
"""

import torch
from torch import Tensor

from gradops._core.definition import like_first
from gradops._core.saved import Saved
from gradops.kit import Operator
from gradops.ops.primitive import primitive
from gradops.ops.sort.permutation import reference
from gradops.ops.sort.permutation.rows import sorted_row, unsorted

range_sums: Operator = primitive(
    reference.range_sums,
    output=like_first,
    derivative=lambda saved, grad: {"values": range_sums(grad, saved.transposed, saved.ranges)},
    saves=lambda call: {"out": False, "values": False},
    tangent=lambda saved, tangents: range_sums(tangents["values"], saved.ranges, saved.transposed),
)


class Motion:
    """For a call of `sort_by` or of its backward pass, and tangents of the keys or of the strength."""

    def __init__(self, saved: Saved, d_keys: Tensor | None, d_strength: Tensor | None) -> None:
        self._windows, self._spans = saved.windows[..., :2, :].contiguous(), saved.spans
        start, end, _ = saved.windows.unbind(-2)
        self._order, self._is_open = saved.windows[..., 2, :].long(), (start < end)[..., None]
        row = self._row = sorted_row(saved.keys, saved.strengths, self._order, saved.notes)
        self._d_keys = (
            torch.zeros_like(row.keys) if d_keys is None else self._sorted(d_keys[..., None])[..., 0]
        )
        self._d_strength = (row.slopes * self._d_keys).sum(-1, keepdim=True)
        if d_strength is not None:
            self._d_strength = self._d_strength + d_strength
        # Moving a run of linked keys together changes nothing, so each is measured from its run's first.
        half = row.keys / 2  # whose differences cannot overflow
        u = (half - half.gather(-1, _run_starts(start == end))) * (2 * row.rate)
        d_u = torch.addcmul(row.rate * self._d_keys, u, -row.rate.abs() * self._d_strength)
        self._d_u = torch.where(row.moves, d_u, 0)[..., None]
        self._d_thresholds = self._over_windows(self._d_u) / (end - start).clamp(min=1)[..., None]

    def of_result(self, values: Tensor) -> Tensor:
        v = self._sorted(values)
        fall = self._over_windows(v * self._d_u).addcmul(self._over_windows(v), self._d_thresholds, value=-1)
        return (fall - fall.roll(-1, -2)).to(values.dtype)  # window 0 is empty, as window n would be

    def of_values_gradient(self, grad: Tensor) -> Tensor:
        """The transpose of `of_result`."""
        g = grad.to(self._d_u.dtype)
        step = torch.where(self._is_open, g - g.roll(1, -2), 0)
        change = self._over_spans(step) * self._d_u - self._over_spans(step * self._d_thresholds)
        return unsorted(change.to(grad.dtype), self._order)

    def of_keys_gradients(self, by_keys: Tensor, by_strength: Tensor) -> tuple[Tensor, Tensor]:
        """The gradient by u stays as it is, but u is not linear in the strength."""
        row, rate = self._row, self._row.rate.abs()
        direct = self._sorted(by_keys[..., None])[..., 0] - by_strength * row.slopes
        moved = (direct * self._d_keys).sum(-1, keepdim=True)
        d_by_strength = -rate * (moved + 2 * self._d_strength * by_strength)
        d_by_keys = torch.where(row.moves, d_by_strength * row.slopes - rate * self._d_strength * direct, 0)
        return unsorted(d_by_keys.to(by_keys.dtype)[..., None], self._order)[..., 0], d_by_strength

    def _sorted(self, values: Tensor) -> Tensor:
        ordered = values.gather(-2, self._order[..., None].expand_as(values))
        return torch.where(self._row.moves[..., None], ordered, 0).to(self._row.keys.dtype)

    def _over_windows(self, values: Tensor) -> Tensor:
        return range_sums(values, self._windows, self._spans)

    def _over_spans(self, values: Tensor) -> Tensor:
        return range_sums(values, self._spans, self._windows)


def _run_starts(opens: Tensor) -> Tensor:
    """For each place, the last one up to it that opens a run. `cummax` is slow on a GPU for long rows."""
    runs = opens.flatten().cumsum(0).view(opens.shape)
    return torch.searchsorted(runs, runs)
