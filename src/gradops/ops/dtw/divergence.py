"""The divergence's three terms, and how both kinds of kernel keep the digits of their difference."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gradops.ops.dtw.cosine import apart_if_zero
from gradops.ops.dtw.precision import float32_resolves, float64_rounding
from gradops.ops.dtw.shapes import batch_shape


class Term(NamedTuple):
    """The first arguments of `dtw`."""

    x: Tensor
    y: Tensor
    extents: Tensor | None
    below: int
    above: int


def terms_of(
    x: Tensor, y: Tensor, extents: Sequence[Tensor | None], below: int, above: int, cosine: bool
) -> list[Term]:
    """x with y, x with itself, and y with itself."""
    x_first, x_second, y_first, y_second = (
        apart_if_zero(series, first) if cosine else series for series in (x, y) for first in (True, False)
    )
    x_band, y_band = (min(max(below, above), series.shape[-2]) for series in (x, y))
    return [
        Term(x_first, y_second, extents[0], below, above),
        Term(x_first, x_second, extents[1], x_band, x_band),
        Term(y_first, y_second, extents[2], y_band, y_band),
    ]


def difference(between: Tensor, of_x: Tensor, of_y: Tensor) -> Tensor:
    return torch.sub(between, of_x + of_y, alpha=0.5)


def gradients(
    found: Sequence[Sequence[Tensor]], features: int, outs: Sequence[Tensor | None] = (None, None)
) -> list[Tensor]:
    """From each term's value and two gradients. A self term's are equal, so one is half their sum."""
    (_, by_x, by_y), (_, own_x, _), (_, _, own_y) = found
    return [
        torch.sub(between[..., :features], own[..., :features], out=out)
        for between, own, out in zip((by_x, by_y), (own_x, own_y), outs, strict=True)
    ]


def lifted(divergence: Tensor, gamma: float, frames: int) -> Tensor:
    """0 where only rounding has made it negative."""
    return torch.where(divergence > -float64_rounding(gamma, frames), divergence.clamp(min=0), divergence)


def subtracting_terms(sweep: Callable[..., None]) -> Callable[..., None]:
    """A backend's `dtw_divergence`, from its `sweep`.

    Pairs whose terms nearly cancel are swept again in float64. Which those are never leaves the device.
    """

    def swept(
        term: Term, gamma: float, manhattan: bool, prepare: bool, chosen: Tensor | None
    ) -> list[Tensor]:
        x, y, extents, below, above = term
        batch = batch_shape(x, y, extents)
        outs = [x.new_empty(batch, dtype=torch.float64)]
        outs += [each.new_empty(*batch, *each.shape[-2:]) for each in (x, y) if prepare]
        if chosen is not None and list(chosen.shape) != batch:  # several pairs share a self term
            chosen = chosen.sum_to_size(batch) > 0
        sweep(x, y, extents, (below, above, manhattan), gamma, chosen, *outs)
        return outs

    def dtw_divergence(x: Tensor, y: Tensor, *others: Any) -> None:
        *extents, below, above, gamma, manhattan, cosine, _prepare, value, by_x, by_y = others
        wanted = [by_x, by_y] if by_x is not None and by_x.numel() else []
        frames = x.shape[-2] + y.shape[-2]

        def evaluate(x: Tensor, y: Tensor, chosen: Tensor | None, outs: list[Tensor]) -> Tensor:
            terms = terms_of(x, y, extents, below, above, cosine)
            found = [swept(term, gamma, manhattan, bool(outs), chosen) for term in terms]
            if outs:
                gradients(found, x.shape[-1], outs)
            return difference(*[each[0] for each in found])

        divergence = evaluate(x, y, None, wanted)
        if x.dtype != torch.float64 and gamma:
            cancels = divergence.abs() < float32_resolves(gamma, frames)
            if not x.is_cpu or cancels.any():
                precise = [torch.empty_like(out) for out in wanted]
                divergence = evaluate(x.double(), y.double(), cancels, precise).where(cancels, divergence)
                for out, again in zip(wanted, precise, strict=True):
                    torch.where(cancels[..., None, None], again, out, out=out)
        value.copy_(lifted(divergence, gamma, frames))

    return dtw_divergence
