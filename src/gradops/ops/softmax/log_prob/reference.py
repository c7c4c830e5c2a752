"""A row's log-probability at an index, its entropy, and their derivatives, in plain PyTorch.

A third result, the *log-total*, is the logarithm of the sum of exp(scale · (x - peak)), where the peak is the
likeliest entry's x and counts as a constant. With it the shards of a row can be joined. The *summary* holds
all three and the peak, as constants, and is all that the kernels of the derivatives need besides x.

Numbers for each row lack `dim`. Derivatives are by the scaled scores, times `scale` but not times `scales`.
An entry's *surprise* is -log p less the entropy.
"""

import math

import torch
from torch import Tensor

from gradops.kit import at_least_float32, positions_along
from gradops.ops.softmax.reference import (
    exponents_of,
    factor_of,
    kept_entries,
    kept_scores,
    peak_of,
    weights_of,
)

LOG_PROB, ENTROPY, LOG_TOTAL, PEAK = range(4)
"""The places in a summary's last dimension."""


class _Rows:
    """Its tensors have x's rank, and are 0 for dropped entries. An ignored row keeps none."""

    def __init__(
        self,
        x: Tensor,
        mask: Tensor | None,
        lengths: Tensor | None,
        scales: Tensor | None,
        scale: float,
        index: Tensor | None,
        ignore_index: int,
        dim: int,
    ) -> None:
        self.dim, factor = dim, factor_of(x, scales, scale)
        kept = kept_entries(x, mask, lengths, dim)
        chosen = -1 if index is None else index.long().unsqueeze(dim)
        self.is_counted = torch.zeros_like(self.sum(kept), dtype=torch.bool)
        if index is not None:
            self.is_counted = self.is_counted | (chosen != ignore_index)
            kept = kept & self.is_counted
        self.kept, self.is_chosen = kept, kept & (positions_along(x, dim) == chosen)
        scores, has_any = kept_scores(x, kept), kept.any(dim, keepdim=True)
        peak = peak_of(scores, kept, factor, dim) if x.shape[dim] else self.sum(scores)
        self.peak = torch.where(has_any, peak, 0)
        self.gaps = self.only_kept(scores - self.peak)
        exponents = exponents_of(scores, kept, factor, dim) if x.shape[dim] else scores

        # Without the peak's own 1, the sum keeps the digits of a probability near 1.
        is_top = (kept & (exponents == 0)).to(scores.dtype)
        rest = self.sum(weights_of(exponents, kept) - is_top) + (self.sum(is_top) - 1)
        log_total = torch.where(has_any, rest, 0).log1p()
        self.log_total = torch.where(has_any, log_total, -math.inf)
        self.logs = self.only_kept(exponents - log_total)
        self.p = weights_of(self.logs, kept)
        self.entropy = self.mean(-self.logs)
        self.surprises = self.where_likely(-self.logs - self.entropy)

    def sum(self, values: Tensor) -> Tensor:
        return values.sum(self.dim, keepdim=True)

    def only_kept(self, values: Tensor) -> Tensor:
        return torch.where(self.kept, values, 0)

    def where_likely(self, values: Tensor) -> Tensor:
        return torch.where(self.p != 0, values, 0)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(self.p * self.where_likely(values))

    def chosen(self, values: Tensor) -> Tensor:
        return self.sum(torch.where(self.is_chosen, values, 0))

    def if_chosen(self, numbers: Tensor) -> Tensor:
        return torch.where(self.is_chosen.any(self.dim, keepdim=True), numbers, 0)

    def gradients(self, *grads: Tensor | None) -> list[Tensor]:
        """Of the three results, for each entry. A dropped choice passes on none."""
        first, *others = [
            torch.zeros_like(self.peak) if each is None else each.unsqueeze(self.dim) for each in grads
        ]
        return [self.only_kept(each) for each in (self.if_chosen(first), *others)]

    def without_dim(self, *numbers: Tensor) -> list[Tensor]:
        return [each.squeeze(self.dim) for each in numbers]


def log_prob(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    index: Tensor | None,
    ignore_index: int,
    dim: int,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The log-probability, which is 0 without an index, the entropy, the log-total and the summary."""
    rows = _Rows(x, mask, lengths, scales, scale, index, ignore_index, dim)
    is_dropped = rows.is_counted & ~rows.is_chosen.any(dim, keepdim=True)
    chosen = torch.where(is_dropped, -math.inf, rows.chosen(rows.logs))
    chosen, entropy, log_total, peak = rows.without_dim(chosen, rows.entropy, rows.log_total, rows.peak)
    return chosen, entropy, log_total, torch.stack([chosen, entropy, log_total, peak], -1).detach()


def log_prob_tangent(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    index: Tensor | None,
    ignore_index: int,
    dim: int,
    summary: Tensor,
    direction: Tensor | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """How the three results move. With no direction it is x less the peak, in which the scale moves them."""
    rows = _Rows(x, mask, lengths, scales, scale, index, ignore_index, dim)
    moves = rows.gaps if direction is None else direction.to(at_least_float32(x.dtype))
    mean = rows.mean(moves)
    moved = (
        rows.if_chosen(rows.chosen(moves) - mean),
        rows.mean(rows.where_likely(moves) * rows.surprises),
        mean,
    )
    first, second, third = rows.without_dim(*moved)
    return first * scale, second * scale, third * scale


def log_prob_backward(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    index: Tensor | None,
    ignore_index: int,
    dim: int,
    summary: Tensor,
    by_log_prob: Tensor | None,
    by_entropy: Tensor | None,
    by_log_total: Tensor | None,
) -> Tensor:
    rows = _Rows(x, mask, lengths, scales, scale, index, ignore_index, dim)
    first, second, third = rows.gradients(by_log_prob, by_entropy, by_log_total)
    misses = torch.where(rows.is_chosen, -rows.logs.expm1(), -rows.p)
    return ((first * misses + rows.p * (second * rows.surprises + third)) * scale).to(x.dtype)


def log_prob_hessian(
    x: Tensor,
    mask: Tensor | None,
    lengths: Tensor | None,
    scales: Tensor | None,
    scale: float,
    index: Tensor | None,
    ignore_index: int,
    dim: int,
    summary: Tensor,
    by_log_prob: Tensor | None,
    by_entropy: Tensor | None,
    by_log_total: Tensor | None,
    direction: Tensor,
    moved_entropy: Tensor,
    moved_log_total: Tensor,
) -> Tensor:
    """How `log_prob_backward` moves in a direction. The last two are `log_prob_tangent`'s, as constants."""
    rows = _Rows(x, mask, lengths, scales, scale, index, ignore_index, dim)
    first, second, third = rows.gradients(by_log_prob, by_entropy, by_log_total)
    moves = rows.where_likely(direction).to(at_least_float32(x.dtype)) * scale
    centred, moved = rows.where_likely(moves - rows.mean(moves)), rows.mean(moves * rows.surprises)
    bends = centred * (third - first + second * (rows.surprises - 1)) - second * moved
    return (rows.p * rows.only_kept(bends) * scale).to(x.dtype)
