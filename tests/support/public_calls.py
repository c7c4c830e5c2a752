"""One call of every public function, at any size. Items lie along the first dimension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import pytest

import gradops


@dataclass(frozen=True)
class Call:
    function: Callable
    inputs: Callable
    """Takes a Draw, the number of items and their length."""
    by_item: bool = True
    """Whether each item has a result of its own."""


def rows(draw, items, length):
    return [draw.normal(items, length)]


def masked_rows(draw, items, length):
    return [draw.normal(items, length), draw.flags(items, length)]


def gated_rows(draw, items, length):
    return [draw.uniform(items, length, low=-1), draw.normal(items, length)]


def rollout(draw, items, length):
    return [*[draw.normal(items, length) for _ in range(3)], draw.flags(items, length, true=0.1)]


def rows_and_picks(draw, items, length):
    return [draw.normal(items, length), draw.integers(items, 7, high=length)]


def rows_and_a_choice(draw, items, length):
    return [draw.normal(items, length), draw.integers(items, high=length)]


def series(draw, items, length, features=2):
    return [draw.normal(items, length, features), draw.normal(items, length + 1, features)]


def ragged_series(draw, items, length, features=2):
    return [*series(draw, items, length, features), draw.integers(items, low=1, high=length + 1)]


CALLS = {
    "soft_rank": Call(lambda x, mask: gradops.soft_rank(x, mask=mask), masked_rows),
    "soft_sort": Call(partial(gradops.soft_sort, strength=9.0), rows),
    "soft_quantile": Call(partial(gradops.soft_quantile, q=0.3), rows),
    "soft_topk_mask": Call(partial(gradops.soft_topk_mask, k=3), rows),
    "spearman": Call(gradops.spearman, lambda *sizes: rows(*sizes) + rows(*sizes)),
    "isotonic_regression": Call(gradops.isotonic_regression, rows),
    "masked_softmax": Call(gradops.masked_softmax, masked_rows),
    "masked_log_softmax": Call(
        lambda x, lengths: gradops.masked_log_softmax(x, lengths=lengths, fill_value=0), rows_and_a_choice
    ),
    "linear_scan": Call(gradops.linear_scan, gated_rows),
    "discounted_cumsum": Call(partial(gradops.discounted_cumsum, discount=0.9, reverse=True), rows),
    "gae": Call(partial(gradops.gae, dim=-1, differentiable=True), rollout),
    "soft_histogram": Call(partial(gradops.soft_histogram, bins=5, low=-1.1, high=1.2, dim=-1), rows),
    "histogram_loss": Call(gradops.histogram_loss, gated_rows, by_item=False),
    "embedding_histogram_loss": Call(
        gradops.embedding_histogram_loss,
        lambda draw, items, length: [draw.normal(items, length), draw.uniform(items).argsort() % 2],
        by_item=False,
    ),
    "gather": Call(partial(gradops.gather, batch_dims=1), rows_and_picks),
    "select": Call(gradops.select, rows_and_a_choice),
    "soft_dtw": Call(gradops.soft_dtw, series),
    "soft_dtw_divergence": Call(
        lambda x, y, lengths: gradops.soft_dtw_divergence(x, y, band=3, x_lengths=lengths), ragged_series
    ),
    "soft_dtw_alignment": Call(gradops.soft_dtw_alignment, series),
    "soft_dtw_pairwise": Call(gradops.soft_dtw_pairwise, series, by_item=False),
    "soft_dtw_from_cost": Call(
        partial(gradops.soft_dtw_from_cost, band=2),
        lambda draw, items, length: [draw.uniform(items, length, length + 1)],
    ),
}

for_every_function = pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
