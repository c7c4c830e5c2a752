"""The definitions of the retrieval primitives. Lists lie along the last dimension.

`relevant_first` orders each list as the others expect: relevant entries, other kept ones, and then -inf.
"""

import math

import torch
from torch import Tensor

from gradops._core.arguments import widest_float
from gradops._core.layout import positions_along

# The search for a threshold, in temperatures. It starts midway between the last entry of the top k and the
# next, which is within log(2n) of it. Halving steps come within 1/4, and each Newton step squares that error.
FIRST_STEP = 16.0
HALVINGS = 7
NEWTON_STEPS = 5
# Past this distance from the threshold a sigmoid is 0 or 1, even in float64.
SATURATED = 1000.0
# Stands in for a sum of slopes that has underflowed. Its square is still a float32.
LEAST_SLOPE = 1e-18

_PAIRS_AT_ONCE = 1 << 22


def is_kept(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores != -math.inf if mask is None else (scores != -math.inf) & mask


def is_valid(relevance: Tensor, graded: bool) -> Tensor:
    in_range = (relevance >= 0) & (relevance < math.inf)
    return in_range if graded else in_range & (relevance == relevance.floor())


def relevant_first(
    scores: Tensor, relevance: Tensor, mask: Tensor | None, graded: bool, k: int
) -> tuple[Tensor, Tensor, Tensor, Tensor, Tensor]:
    """The reordered scores and gains, how many are relevant and how many kept, and where each entry went.

    Graded gains are 2^relevance - 1, over the best sum of gain / ln(1 + rank) that k of them can have.
    Others are equal, and sum to 1. A NaN or an invalid relevance makes its list's gains NaN.
    """
    kept = is_kept(scores, mask)
    grades = torch.where(kept, relevance.to(widest_float(scores.device)), 0)
    relevant = grades > 0
    relevant_count, kept_count = relevant.sum(-1, keepdim=True), kept.sum(-1, keepdim=True)
    gains = _graded_gains(grades, k) if graded else relevant.to(grades.dtype) / relevant_count.clamp(min=1)
    scores = torch.where(kept, scores.clamp(max=torch.finfo(scores.dtype).max), -math.inf)
    spoiled = (scores.isnan() | ~is_valid(grades, graded)).any(-1, keepdim=True)
    gains = torch.where(spoiled, math.nan, gains).to(scores.dtype)
    order = (kept.int() + relevant).argsort(dim=-1, descending=True, stable=True)
    counts = relevant_count.int(), kept_count.int()
    return scores.gather(-1, order), gains.gather(-1, order), *counts, order.argsort(-1).int()


def _graded_gains(grades: Tensor, k: int) -> Tensor:
    ideal_order = grades.sort(-1, descending=True).values
    peak = ideal_order[..., :1]

    def over_the_largest(grades: Tensor) -> Tensor:
        ratio = (-math.log(2) * grades).expm1() / (-math.log(2) * peak).expm1()
        return torch.where(grades > 0, (grades - peak).exp2() * ratio, 0)

    best = over_the_largest(ideal_order[..., :k])
    ideal = (best / (positions_along(best, -1) + 2).to(best.dtype).log()).sum(-1, keepdim=True)
    return over_the_largest(grades) / ideal.clamp(min=1)  # it is less only if nothing is relevant


def sigmoid_ranks(
    scores: Tensor,
    relevant_count: Tensor,
    kept_count: Tensor,
    temperature: Tensor,
    first: Tensor | None,
    second: Tensor | None,
) -> Tensor:
    """1 + the sum over j != i of sigmoid((s[j] - s[i]) / temperature), or its derivative along one direction
    or two. Only the kept pairs with a relevant member count, so only the relevant get their whole rank.
    """
    changes = [each for each in (first, second) if each is not None]
    return ranks_along(scores, relevant_count, kept_count, temperature, *changes)


def ranks_along(
    scores: Tensor, relevant_count: Tensor, kept_count: Tensor, temperature: Tensor, *changes: Tensor
) -> Tensor:
    """`sigmoid_ranks`, along up to three directions."""
    position = positions_along(scores, -1)
    kept, relevant = position < kept_count, position < relevant_count
    values = [torch.where(kept, each, 0) for each in (scores, *changes)]
    temperature = torch.where((temperature > 0) & (temperature < math.inf), temperature, math.nan)
    sums = []
    for own in position.split(max(_PAIRS_AT_ONCE // max(scores.numel(), 1), 1)):
        gaps, *moves = (each[..., None, :] - each[..., own, None] for each in values)
        terms = _sigmoid_derivative(gaps / temperature[..., None], len(moves))
        for move in moves:
            terms = terms * move / temperature[..., None]
        counts = kept[..., None, :] & kept[..., own, None] & (position != own[:, None])
        counts = counts & (relevant[..., None, :] | relevant[..., own, None])
        sums.append(torch.where(counts, terms, 0).sum(-1))
    return torch.cat(sums, -1) + (0 if changes else temperature / temperature)  # 1, unless it is invalid


def _sigmoid_derivative(x: Tensor, order: int) -> Tensor:
    above = x.sigmoid()
    if order == 0:
        return above
    below = (-x).sigmoid()
    slope = above * below
    return slope if order == 1 else slope * (below - above if order == 2 else 1 - 6 * slope)


def top_weights(scores: Tensor, temperature: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """sigmoid((s - threshold) / temperature), with the threshold at which they sum to k, and 1 minus that.

    -inf gets weight 0, and the others 1 if there are at most k of them.
    """
    kept = scores != -math.inf
    padded = torch.nn.functional.pad(scores.detach(), (0, 2), value=-math.inf)
    edge = min(k, scores.shape[-1] + 1)
    last_in, first_out = padded.topk(edge + 1).values[..., -2:].split(1, -1)
    is_cut = kept & (first_out != -math.inf)
    half_gap = ((last_in - first_out) / temperature / 2).clamp(max=SATURATED)
    logits = torch.where(is_cut, (scores - last_in) / temperature + half_gap, 0)
    logits = torch.where(is_cut, logits, torch.where(kept, SATURATED, -SATURATED))
    count = kept.sum(-1, keepdim=True).clamp(max=k)
    for step in range(HALVINGS + NEWTON_STEPS):
        is_above = logits > 0
        tails = torch.where(is_above, -logits, logits).sigmoid()
        # Whole numbers and tails are summed apart, so that the tails keep their digits.
        excess = (is_above.sum(-1, keepdim=True) - count) + torch.where(is_above, -tails, tails).sum(-1, True)
        if step < HALVINGS:
            logits = logits - excess.sign() * FIRST_STEP / 2**step
        else:
            logits = logits - excess / (tails * (1 - tails)).sum(-1, keepdim=True).clamp(min=LEAST_SLOPE)
    return logits.sigmoid(), (-logits).sigmoid()


def top_weights_backward(grad: Tensor, weights: Tensor, rest: Tensor, temperature: Tensor) -> Tensor:
    """The threshold moves by the mean of the scores' changes, weighted by the sigmoids' slopes."""
    slopes = weights * rest
    mean = (slopes * grad).sum(-1, keepdim=True) / slopes.sum(-1, keepdim=True).clamp(min=LEAST_SLOPE)
    return slopes * (grad - mean) / temperature


def discounted_gain(gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool) -> Tensor:
    """The sum of gains * factors over ln(1 + rank), or else over the rank."""
    terms = gains / (ranks.log1p() if logarithmic else ranks)
    return (terms if factors is None else terms * factors).sum(-1)


def discounted_gain_backward(
    grad: Tensor, gains: Tensor, ranks: Tensor, factors: Tensor | None, logarithmic: bool
) -> tuple[Tensor, Tensor]:
    """The gradients of the ranks and of the factors. Without factors, the second is empty."""
    divisors = ranks.log1p() if logarithmic else ranks
    by_factors = grad[..., None] * gains / divisors
    by_ranks = -by_factors / (divisors * (1 + ranks) if logarithmic else divisors)
    return (by_ranks, by_factors[..., :0]) if factors is None else (by_ranks * factors, by_factors)
