"""The sweeps in plain PyTorch, one anti-diagonal at a time.

What belongs to a step is (3, ..., N, M): for the step into each cell from above, from the left and between.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


def accumulate(costs: Tensor, tolls: Tensor | None, gamma: float | Tensor) -> tuple[Tensor, Tensor]:
    """Each cell's total, and the weights of its steps, which cost their `tolls`.

    A total is a sum high + low, so that a huge cost leaves the others their digits. Only low has derivatives.
    """
    order = _Order.of(costs)
    diagonals = order.split(costs, math.inf)
    own_tolls = None if tolls is None else order.split(tolls, 0)
    highs, lows = [torch.full_like(diagonals[0], math.inf)] * 2, [torch.zeros_like(diagonals[0])] * 2
    totals, weights = [], []
    for number, diagonal in enumerate(diagonals):
        options = order.predecessors(highs, math.inf, math.inf if number else 0.0)
        rests = order.predecessors(lows, 0.0, 0.0)
        if own_tolls is not None:
            options, error = _two_sum(options, own_tolls[number])
            rests = rests + torch.where(options == math.inf, 0, error)
        base = options.amin(0).nan_to_num(0, 0)
        smallest, shares = _softmin(options - base + rests, gamma)
        rough, error = _two_sum(base, diagonal)
        high = rough + smallest.detach()
        low = torch.where(high == math.inf, 0, rough - high + smallest + error)
        highs, lows = [highs[1], high], [lows[1], low]
        totals.append(high + low)
        weights.append(shares)
    return order.join(totals), order.join(weights)


def distribute(starts: Tensor, weights: Tensor) -> Tensor:
    """How often each cell is visited by walks back from `starts`, which choose their steps by the weights."""
    order = _Order.of(starts)
    diagonals = [*zip(order.split(starts, 0), order.split(weights, 0), strict=True)]
    for_this = for_next = torch.zeros_like(diagonals[0][0])
    visits = []
    for start, shares in reversed(diagonals):
        visits.append(start + for_this)
        up, left, between = (shares * visits[-1]).unbind()
        across, along = (left, up) if order.is_tall else (up, left)
        for_this, for_next = for_next + along + _moved(across, -1, 0.0), _moved(between, -1, 0.0)
    return order.join(visits[::-1])


def follow(weights: Tensor, moves: Tensor, toll_moves: Tensor) -> Tensor:
    """gamma times the change of the weights, as the costs and the tolls move (Mensch and Blondel, 2018)."""
    order = _Order.of(moves)
    diagonals = [order.split(each, 0) for each in (weights, moves, toll_moves)]
    totals, changes = [torch.zeros_like(diagonals[1][0])] * 2, []
    for shares, move, toll_move in zip(*diagonals, strict=True):
        options = torch.where(shares == 0, 0, order.predecessors(totals, 0.0, 0.0) + toll_move)
        mean = (shares * options).sum(0)
        changes.append(shares * (mean - options))
        totals = [totals[1], move + mean]
    return order.join(changes)


def arrivals(flows: Tensor) -> Tensor:
    """What each cell gets, if these amounts go back along the steps."""
    up, left, between = F.pad(flows, (0, 1, 0, 1)).unbind()
    return up[..., 1:, :-1] + left[..., :-1, 1:] + between[..., 1:, 1:]


def by_diagonal(matrix: Tensor) -> Tensor:
    """The sum of each anti-diagonal."""
    return torch.stack(_Order.of(matrix).split(matrix, 0), -1).sum(-2)


class _Order(NamedTuple):
    """An anti-diagonal takes room for every row, or in a tall matrix for every column."""

    is_tall: bool

    @staticmethod
    def of(matrix: Tensor) -> "_Order":
        return _Order(matrix.shape[-2] > matrix.shape[-1])

    def split(self, matrix: Tensor, fill: float) -> tuple[Tensor, ...]:
        """Moving row i right by i turns anti-diagonals into columns."""
        matrix = matrix.mT if self.is_tall else matrix
        rows, columns = matrix.shape[-2:]
        flat = F.pad(matrix, (0, rows), value=fill).flatten(-2)
        return flat[..., : rows * (rows + columns - 1)].unflatten(-1, (rows, rows + columns - 1)).unbind(-1)

    def join(self, diagonals: list[Tensor]) -> Tensor:
        rows, width = diagonals[0].shape[-1], len(diagonals)
        padded = F.pad(torch.stack(diagonals, -1).flatten(-2), (0, rows))
        matrix = padded.unflatten(-1, (rows, width + 1))[..., : width + 1 - rows]
        return matrix.mT if self.is_tall else matrix

    def predecessors(self, latest: list[Tensor], outside: float, corner: float) -> Tensor:
        """Those of the next anti-diagonal's cells, from the two latest."""
        before_last, last = latest
        sides = [_moved(last, 1, outside), last]
        return torch.stack([*sides[:: -1 if self.is_tall else 1], _moved(before_last, 1, corner)])


def _two_sum(constant: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum, and exactly what it lacks, which has the term's derivatives."""
    total = constant + term.detach()
    added = total - constant
    return total, (constant - (total - added)) + (term - added)


def _softmin(options: Tensor, gamma: float | Tensor) -> tuple[Tensor, Tensor]:
    """The soft minimum along the first dimension, and its gradient."""
    is_closed = options == math.inf
    blocked = is_closed.all(0)
    options = torch.where(blocked, 0, options)  # else inf - inf would make the derivatives NaN
    least = options.detach().amin(0)
    if isinstance(gamma, Tensor):
        is_hard, gaps = gamma == 0, torch.where(is_closed, 0, least - options)
        soft = torch.where(is_closed & ~blocked, 0, (gaps / torch.where(is_hard, 1, gamma)).exp())
        odds = torch.where(is_hard, _ties(options, least), soft)
        least = torch.where(is_hard, options.amin(0), least)
    elif gamma:
        odds = ((least - options) / gamma).exp()
    else:
        odds, least = _ties(options, least), options.amin(0)
    return torch.where(blocked, math.inf, least - gamma * odds.sum(0).log()), odds / odds.sum(0)


def _ties(options: Tensor, least: Tensor) -> Tensor:
    """1 for the least options and 0 for the others, or NaN."""
    return torch.where(least.isnan(), least, options == least)


def _moved(rows: Tensor, step: int, fill: float) -> Tensor:
    edge = torch.full_like(rows[..., :1], fill)
    return torch.cat([edge, rows[..., :-1]] if step > 0 else [rows[..., 1:], edge], -1)
