"""Soft-DTW in plain PyTorch, one anti-diagonal at a time.

x is (..., N, d) and y is (..., M, d). Where y is None, x holds the costs, (..., N, M).
A path keeps to the diagonals -below <= j - i <= above. `extents`, of shape (..., 4), gives each pair its own
N, M, below and above, which are at most the shared ones.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from gradops._core.arguments import at_least_float32, widest_float
from gradops.ops.dtw.divergence import difference, gradients, lifted, terms_of
from gradops.ops.dtw.shapes import batch_shape, matrix_shape


def dtw(
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    wide: bool,
    prepare: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Each pair's value and, if `prepare`, its gradients by x and by y."""
    costs, allowed, is_end = _costs(x, y, extents, below, above, manhattan)
    value, by_x = _warp(costs, allowed, is_end, gamma, prepare)
    by_y = costs[..., :0, :0]
    if prepare and y is not None:
        by_x, by_y = _through_costs(by_x, allowed, x, y, manhattan)
    dtype = at_least_float32(x.dtype)
    return value.to(value_type(x, wide)), by_x.to(dtype), by_y.to(dtype)


def dtw_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor | None,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
) -> tuple[Tensor, Tensor]:
    _, by_x, by_y = dtw(x, y, extents, below, above, gamma, manhattan, False, True)
    by_x = (grad[..., None, None] * by_x).sum_to_size(x.shape).to(x.dtype)
    return by_x, by_y if y is None else (grad[..., None, None] * by_y).sum_to_size(y.shape).to(y.dtype)


def dtw_divergence(
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    cosine: bool,
    prepare: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    """Like `dtw`, with the extents of the self terms too. With `cosine`, frames are unit or zero vectors."""
    wide = widest_float(x.device)
    terms = terms_of(x.to(wide), y.to(wide), (extents, x_extents, y_extents), below, above, cosine)
    found = [dtw(*term, gamma, manhattan, True, prepare) for term in terms]
    value = difference(*[outs[0] for outs in found])
    # Mending the rounding must not take the derivatives away.
    mended = lifted(value.detach(), gamma, x.shape[-2] + y.shape[-2])
    value = torch.where(mended > value, value - value.detach(), value)
    by_x, by_y = gradients(found, x.shape[-1])
    return value.to(x.dtype), by_x.to(x.dtype), by_y.to(x.dtype)


def dtw_divergence_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    x_extents: Tensor | None,
    y_extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
    cosine: bool,
) -> tuple[Tensor, Tensor]:
    _, by_x, by_y = dtw_divergence(
        x, y, extents, x_extents, y_extents, below, above, gamma, manhattan, cosine, True
    )
    scale = grad[..., None, None]
    return (scale * by_x).sum_to_size(x.shape), (scale * by_y).sum_to_size(y.shape)


def dtw_alignment(
    x: Tensor, y: Tensor, extents: Tensor | None, below: int, above: int, gamma: float, manhattan: bool
) -> Tensor:
    return _warp(*_costs(x, y, extents, below, above, manhattan), gamma, True)[1].to(
        at_least_float32(x.dtype)
    )


def dtw_alignment_gradient(
    grad: Tensor,
    x: Tensor,
    y: Tensor,
    extents: Tensor | None,
    below: int,
    above: int,
    gamma: float,
    manhattan: bool,
) -> tuple[Tensor, Tensor]:
    """The alignment's Jacobian is a Hessian, so it is symmetric: this is its change as costs move by grad."""
    costs, allowed, is_end = _costs(x, y, extents, below, above, manhattan)
    by_costs = _warp(costs, allowed, is_end, gamma, True, torch.where(allowed, grad, 0))[1]
    by_x, by_y = _through_costs(by_costs, allowed, x, y, manhattan)
    return by_x.sum_to_size(x.shape).to(x.dtype), by_y.sum_to_size(y.shape).to(y.dtype)


def value_type(x: Tensor, wide: bool) -> torch.dtype:
    return widest_float(x.device) if wide else at_least_float32(x.dtype)


def _costs(
    x: Tensor, y: Tensor | None, extents: Tensor | None, below: int, above: int, manhattan: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The costs, +inf outside the lengths and the band; which cells are inside; and which is the last."""
    shape = *batch_shape(x, y, extents), *matrix_shape(x, y)
    rows, columns, lowest, highest = _limits(shape, extents, below, above)
    i, j = torch.arange(shape[-2], device=x.device)[:, None], torch.arange(shape[-1], device=x.device)
    allowed = ((i < rows) & (j < columns) & (-lowest <= j - i) & (j - i <= highest)).expand(shape)
    if y is None:
        costs = torch.where(x == -math.inf, math.nan, x).to(widest_float(x.device))
    else:
        costs = x.new_zeros(shape, dtype=widest_float(x.device))
        for feature in range(x.shape[-1]):
            gaps = _gaps(x, y, feature, allowed)
            costs = costs + (gaps.abs() if manhattan else gaps * gaps)
    if extents is not None:
        costs = torch.where(_is_valid(shape, extents)[..., None, None], costs, math.nan)
    return torch.where(allowed, costs, math.inf), allowed, (i == rows - 1) & (j == columns - 1)


def _is_valid(shape: tuple[int, ...], extents: Tensor) -> Tensor:
    rows, columns = extents[..., 0], extents[..., 1]
    return (rows >= 1) & (rows <= shape[-2]) & (columns >= 1) & (columns <= shape[-1])


def _limits(shape: tuple[int, ...], extents: Tensor | None, below: int, above: int) -> list[Tensor | int]:
    """Each pair's N, M, below and above, ready to broadcast. A pair with a bad length has the shared ones."""
    shared = shape[-2], shape[-1], below, above
    if extents is None:
        return list(shared)
    valid = _is_valid(shape, extents)
    return [torch.where(valid, extents[..., k], shared[k])[..., None, None] for k in range(4)]


def _gaps(x: Tensor, y: Tensor, feature: int, wanted: Tensor) -> Tensor:
    wide = widest_float(x.device)
    return torch.where(wanted, x[..., :, None, feature].to(wide) - y[..., None, :, feature].to(wide), 0)


def _warp(
    costs: Tensor, allowed: Tensor, is_end: Tensor, gamma: float, aligns: bool, move: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The value and, if it `aligns`, the alignment, or its derivative along a `move` of the costs."""
    if costs.shape[-2] > costs.shape[-1]:  # an anti-diagonal takes room for every row
        value, found = _warp(
            costs.mT, allowed.mT, is_end.mT, gamma, aligns, move if move is None else move.mT
        )
        return value, found.mT
    ends = _skew(is_end, False)
    value, weights = _accumulate(costs, ends, gamma)
    if not aligns:
        return value, costs[..., :0, :0]
    visits = _walk_back((ends & (value != math.inf)[..., None, None]).to(value.dtype), weights)
    if move is not None:
        visits = _walk_back(_shifted_visits(visits, weights, _skew(move, 0), gamma), weights)
    found = torch.where(value.isnan()[..., None, None], math.nan, _unskew(visits))
    return value, torch.where(allowed, found, 0)


def _accumulate(costs: Tensor, ends: Tensor, gamma: float) -> tuple[Tensor, list[Tensor]]:
    """The values, and for each anti-diagonal the weights of the cells above, to the left and in between.

    A total is a sum high + low, so that a huge cost leaves the others their digits. Only low has derivatives.
    """
    diagonals = _skew(costs, math.inf).unbind(-1)
    highs, lows = [torch.full_like(diagonals[0], math.inf)] * 2, [torch.zeros_like(diagonals[0])] * 2
    totals, weights = [], []
    for number, diagonal in enumerate(diagonals):
        options = _predecessors(highs[0], highs[1], math.inf, math.inf if number else 0.0)
        base = options.amin(0).nan_to_num(0, 0)
        smallest, shares = _softmin(options - base + _predecessors(lows[0], lows[1], 0.0, 0.0), gamma)
        rough, error = _two_sum(base, diagonal)
        high = rough + smallest.detach()
        low = torch.where(high == math.inf, 0, rough - high + smallest + error)
        highs, lows = [highs[1], high], [lows[1], low]
        totals.append(high + low)
        weights.append(shares)
    value = torch.where(ends, torch.stack(totals, -1), 0).sum((-2, -1))
    return torch.where(value == math.inf, math.inf, value), weights


def _predecessors(before_last: Tensor, last: Tensor, outside: float, corner: float) -> Tensor:
    """From two anti-diagonals, what lies above each cell of the next, to its left and in between."""
    return torch.stack([_moved(last, 1, outside), last, _moved(before_last, 1, corner)])


def _two_sum(constant: Tensor, term: Tensor) -> tuple[Tensor, Tensor]:
    """The rounded sum, and exactly what it lacks, which has the term's derivatives."""
    total = constant + term.detach()
    added = total - constant
    return total, (constant - (total - added)) + (term - added)


def _softmin(options: Tensor, gamma: float) -> tuple[Tensor, Tensor]:
    """The soft minimum along the first dimension, and its gradient."""
    least = options.detach().amin(0)
    blocked = least == math.inf
    options = torch.where(blocked, 0, options)  # else inf - inf would make the derivatives NaN
    least = torch.where(blocked, 0, least)
    if gamma:
        odds = ((least - options) / gamma).exp()
        smallest = least - gamma * odds.sum(0).log()
    else:
        odds = (options.detach() - least).sign().neg().add(1)
        smallest = options.amin(0)
    return torch.where(blocked, math.inf, smallest), odds / odds.sum(0)


def _walk_back(starts: Tensor, weights: list[Tensor]) -> Tensor:
    """How often each cell is visited by walks from `starts`, which choose predecessors by the weights."""
    for_this = for_next = torch.zeros_like(starts[..., 0])
    visits = []
    for start, shares in zip(starts.unbind(-1)[::-1], weights[::-1], strict=True):
        visits.append(start + for_this)
        up, left, between = (shares * visits[-1]).unbind()
        for_this, for_next = for_next + left + _moved(up, -1, 0.0), _moved(between, -1, 0.0)
    return torch.stack(visits[::-1], -1)


def _shifted_visits(visits: Tensor, weights: list[Tensor], move: Tensor, gamma: float) -> Tensor:
    """What each cell gains as the move changes the weights of its successors (Mensch and Blondel, 2018)."""
    before_last = last = torch.zeros_like(visits[..., 0])
    changes = []
    for step, shares in zip(move.unbind(-1), weights, strict=True):
        options = _predecessors(before_last, last, 0.0, 0.0)
        mean = (shares * options).sum(0)
        changes.append(shares * (mean - options) / (gamma or math.inf))
        before_last, last = last, step + mean
    up, left, between = F.pad(torch.stack(changes, -1) * visits, (0, 2, 0, 1)).unbind()
    return up[..., 1:, 1:-1] + left[..., :-1, 1:-1] + between[..., 1:, 2:]


def _through_costs(
    alignment: Tensor, allowed: Tensor, x: Tensor, y: Tensor, manhattan: bool
) -> tuple[Tensor, Tensor]:
    by_x, by_y = [alignment[..., :0]], [alignment.mT[..., :0]]
    for feature in range(x.shape[-1]):
        gaps = _gaps(x, y, feature, allowed)
        pulls = alignment * (gaps.sign() if manhattan else 2 * torch.where(gaps.isinf(), 0, gaps))
        by_x.append(pulls.sum(-1, keepdim=True))
        by_y.append(-pulls.mT.sum(-1, keepdim=True))
    return torch.cat(by_x, -1), torch.cat(by_y, -1)


def _moved(rows: Tensor, step: int, fill: float) -> Tensor:
    edge = torch.full_like(rows[..., :1], fill)
    return torch.cat([edge, rows[..., :-1]] if step > 0 else [rows[..., 1:], edge], -1)


def _skew(matrix: Tensor, fill: float) -> Tensor:
    """Moves row i right by i, which turns anti-diagonals into columns."""
    rows, columns = matrix.shape[-2:]
    flat = F.pad(matrix, (0, rows), value=fill).flatten(-2)
    return flat[..., : rows * (rows + columns - 1)].unflatten(-1, (rows, rows + columns - 1))


def _unskew(skewed: Tensor) -> Tensor:
    rows, width = skewed.shape[-2:]
    return F.pad(skewed.flatten(-2), (0, rows)).unflatten(-1, (rows, width + 1))[..., : width + 1 - rows]
