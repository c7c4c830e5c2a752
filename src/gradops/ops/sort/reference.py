"""Sorting, ranking and the isotonic fit in plain PyTorch, along the last dimension.

A fit pools neighbours into blocks. Each primitive returns its values and its `blocks`, int32 of shape
(..., 2 or 3, n): where each position's block starts, where it ends, and, after a sort, which input the
position holds. The blocks of a spoiled row are empty.

The strength is `strengths`, or else `strength`.
"""

import itertools
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops._core.layout import positions_along
from gradops.ops.sort import gaps as typical

# The planes of the blocks.
START, END, ORDER = range(3)


def rank(
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    kl: bool,
    descending: bool,
) -> tuple[Tensor, Tensor]:
    """Projects on the permutahedron of (n, ..., 1), or with `k` on that of k ones and n - k zeros.

    Only saved programs pass `k`: it is their `soft_topk_mask`.
    """
    return _ranks(x, _sorted(-x if descending else x, mask, strengths, strength), k, kl, hard=strength == 0)


def rank_in_gaps(
    x: Tensor, mask: Tensor | None, strengths: Tensor | None, strength: float, kl: bool, descending: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """`rank`, with a positive strength that counts in each row's typical gaps. It also returns the `gaps`."""
    row = _sorted(-x if descending else x, mask, strengths, strength)
    gaps = typical.measure(row.values, row.kept)
    scale = row.strength * typical.unit(gaps[..., typical.GAP, None], gaps[..., typical.LENGTH, None], kl)
    row = row._replace(strength=scale.clamp(min=torch.finfo(scale.dtype).tiny))
    return *_ranks(x, row, None, kl, hard=False), gaps


def _ranks(x: Tensor, row: "_Sorted", k: Tensor | None, kl: bool, hard: bool) -> tuple[Tensor, Tensor]:
    """s - iso(s, target), for s = x / strength sorted descending."""
    position, too_far = positions_along(x, -1), x.shape[-1] + 1.0
    gap = row.finite.roll(1, -1) - row.finite
    # No block spans a gap above n, so capping gaps changes nothing but keeps s small enough to be exact.
    if hard:
        walls = (row.values != row.values.roll(1, -1)) | (position >= row.kept) | (position == 0)
        s = -(walls * too_far).to(gap.dtype).cumsum(-1)
    else:
        walls = row.walls
        is_far = walls | (gap > too_far * row.strength) | gap.isinf()
        s = -torch.where(is_far, too_far, torch.where(is_far, 0, gap) / row.strength).cumsum(-1)
    target = (row.kept - position).clamp(min=1) if k is None else (k - position).clamp(0, 1)
    target = target.to(s.dtype).expand_as(s)
    for infinity in math.inf, -math.inf:  # equal ones do not pool, but share their ranks as all ties do
        tied = (row.values == infinity) & (position < row.kept)
        shared = torch.where(tied, target, 0).sum(-1, keepdim=True) / tied.sum(-1, keepdim=True)
        target = torch.where(tied, shared, target)
    target = target.log() if kl else target
    start = _pool(partial(_fit, s, target, kl), walls)
    # Afresh within each block, since the running sum loses digits to every far gap before it.
    half = row.finite / 2
    s = torch.zeros_like(s) if hard else (half - half.gather(-1, start)) / row.strength * 2
    ranks = s - _fit(s, target, kl, start)
    spoiled = row.spoiled if k is None else row.spoiled | ~(k >= 0)
    ranks = _finished(ranks.exp() if kl else ranks, spoiled, row.kept).to(at_least_float32(x.dtype))
    return ranks.scatter(-1, row.order, ranks), _blocks(start, spoiled, row.order)


def sort(
    x: Tensor, mask: Tensor | None, strengths: Tensor | None, strength: float, kl: bool, descending: bool
) -> tuple[Tensor, Tensor]:
    """iso(w, s) - w, for s = -x sorted descending and w = (n, ..., 1) / strength."""
    row = _sorted(x if descending else -x, mask, strengths, strength)
    position = positions_along(x, -1).to(row.finite.dtype)
    w = (-position / row.strength).expand_as(x)
    start = _pool(partial(_fit, w, row.finite, kl), row.walls | (strength == 0))
    # A shift of w within a block cancels, so counting from the block's start avoids huge numbers.
    w = (start - position) / row.strength
    values = torch.where(row.values.isfinite(), _fit(w, row.finite, kl, start) - w, -row.values)
    values = _finished(-values if descending else values, row.spoiled, row.kept)
    return values.to(x.dtype), _blocks(start, row.spoiled, row.order)


def isotonic(y: Tensor, weight: Tensor | None, increasing: bool) -> tuple[Tensor, Tensor]:
    """An entry of weight 0 joins the block before it, or else the first."""
    a = (-y if increasing else y).to(widest_float(y.device))
    w = torch.ones_like(a) if weight is None else weight.to(a.dtype).expand_as(a)
    present, is_empty = w != 0, (w == 0).all(-1, keepdim=True)
    a, w = torch.where(present, a, 0), torch.where(present, w, is_empty)
    spoiled = ~(a.isfinite() & w.isfinite() & (w >= 0)).all(-1, keepdim=True)
    walls = (positions_along(y, -1) == 0) | spoiled | is_empty
    start = _pool(partial(_mean, a, w), walls, walls | present & (present.cumsum(-1) > 1))
    fit = torch.where(spoiled, math.nan, _mean(a, w, start))
    return (0 - fit if increasing else fit).to(y.dtype), _blocks(start, spoiled)


def kept_count(x: Tensor, mask: Tensor | None) -> Tensor:
    if mask is None:
        return torch.full((*x.shape[:-1], 1), x.shape[-1], device=x.device)
    return mask.expand_as(x).sum(-1, keepdim=True)


def _pool(fit_of: Callable[[Tensor], Tensor], walls: Tensor, opens: Tensor | None = None) -> Tensor:
    """Pools adjacent violators until the fit never rises, and returns each position's block start.

    An outlier would take in one neighbour a round, so later rounds also leap, by each power of 2 in turn.
    """
    opens, powers = torch.ones_like(walls) if opens is None else opens, range(walls.shape[-1].bit_length())
    enough_for_most = [0] * 4 * len(powers)
    reaches = itertools.chain(enough_for_most, itertools.cycle(2**power for power in reversed(powers)))
    while True:
        start = _starts(opens)
        fit = fit_of(start)
        violates = opens & ~walls & (fit >= fit.roll(1, -1))
        if not violates.any():
            return start
        if reach := next(reaches):
            onwards = _leap(lambda opens: fit_of(_starts(opens)), fit, reach, opens, walls, violates)
            backwards = _leap(
                lambda opens: -fit_of(_starts(_mirrored(opens))).flip(-1),
                -fit.flip(-1),
                reach,
                *map(_mirrored, (opens, walls, violates)),
            )
            violates = violates | onwards | _mirrored(backwards)
        opens = opens & ~violates


def _leap(
    fit_of: Callable[[Tensor], Tensor],
    fit: Tensor,
    reach: int,
    opens: Tensor,
    walls: Tensor,
    violates: Tensor,
) -> Tensor:
    """The positions that pool with the one before, where a block takes in the next `reach` at once.

    Fits fall along the run of blocks after a violation. So if one more would still violate, these all would.
    """
    run, number = _starts(walls | violates), opens.cumsum(-1)
    place, length = number - number.gather(-1, run), block_sum(opens.long(), run)
    taken = violates.gather(-1, run) & (place < reach) & (reach < length)
    still_violates = opens & (place == reach) & (fit >= fit_of(opens & ~taken).roll(1, -1))
    return taken & (block_sum(still_violates.long(), run) > 0)


def _starts(opens: Tensor) -> Tensor:
    return torch.where(opens, positions_along(opens, -1), 0).cummax(-1).values


def _mirrored(opens: Tensor) -> Tensor:
    """The same boundaries in the flipped row."""
    return opens.roll(-1, -1).flip(-1)


def _fit(a: Tensor, b: Tensor, kl: bool, start: Tensor) -> Tensor:
    """Each position's block value for descending a and b: mean(a - b), or logsumexp(a) - logsumexp(b)."""
    first_a, first_b = a.gather(-1, start), b.gather(-1, start)
    a, b = a - first_a, b - first_b
    if kl:
        return first_a - first_b + (block_sum(a.exp(), start) / block_sum(b.exp(), start)).log()
    return first_a - first_b + _mean(a - b, torch.ones_like(a), start)


def _mean(values: Tensor, weight: Tensor, start: Tensor) -> Tensor:
    scale = 2.0**-32  # keeps a sum of the largest numbers finite, and rounds nothing
    return block_sum(weight * (scale * values), start) / block_sum(weight, start) / scale


def block_sum(values: Tensor, start: Tensor) -> Tensor:
    return torch.zeros_like(values).scatter_add(-1, start, values).gather(-1, start)


class _Sorted(NamedTuple):
    values: Tensor  # descending, with the dropped entries last
    finite: Tensor  # the same, with 0 for whatever is dropped or not finite
    order: Tensor
    kept: Tensor  # how many
    walls: Tensor  # the positions that never pool with the one before
    strength: Tensor
    spoiled: Tensor


def _sorted(x: Tensor, mask: Tensor | None, strengths: Tensor | None, strength: float) -> _Sorted:
    x = x.to(widest_float(x.device))
    kept = torch.ones_like(x, dtype=torch.bool) if mask is None else mask
    order = torch.where(kept, torch.where(x.isnan(), 0, -x.detach()), math.nan).argsort(dim=-1, stable=True)
    values, count = torch.where(kept, x, 0).gather(-1, order), kept_count(x, mask)
    alone = ~values.isfinite() | (positions_along(x, -1) >= count)
    walls = alone | alone.roll(1, -1) | (positions_along(x, -1) == 0)
    scale = x.new_full((), strength or 1.0) if strengths is None else strengths.to(x.dtype)
    spoiled = values.isnan().any(-1, keepdim=True) | ~((scale > 0) & scale.isfinite())
    return _Sorted(values, torch.where(alone, 0, values), order, count, walls, scale, spoiled)


def _finished(values: Tensor, spoiled: Tensor, count: Tensor) -> Tensor:
    return torch.where(positions_along(values, -1) < count, torch.where(spoiled, math.nan, values), 0)


def _blocks(start: Tensor, spoiled: Tensor, *order: Tensor) -> Tensor:
    end = start + block_sum(torch.ones_like(start), start)
    return torch.stack([start, torch.where(spoiled, start, end), *order], -2).int()
