"""Inputs for sorting and ranking."""

from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gradops._core.cases import Draw, Function, Refusal, Sample
from gradops.ops.sort.api import (
    isotonic_regression,
    soft_rank,
    soft_sort,
    soft_topk_mask,
)
from gradops.ops.sort.arguments import Regularization
from gradops.ops.sort.benchmarks import BENCHMARKS
from gradops.ops.sort.quantile import soft_quantile
from gradops.ops.sort.spearman import spearman

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]

_LARGE_SHAPES = (70, 100), (5, 900), (3, 2500)


def _masked_rows(shape: tuple[int, int], draw: Draw) -> list[Tensor]:
    return [draw.normal(*shape), draw.flags(*shape, true=0.9)]


def _samples(function: Function, regularization: Regularization, strength: float) -> Iterator[Sample]:
    """The strengths here pool some neighbours and not others, and put no half-precision input on a kink."""
    name, call = f"{function.__name__}-{regularization}", partial(function, regularization=regularization)
    yield Sample(name, partial(call, strength=strength), lambda draw: [draw.normal(3, 11)])
    yield Sample(
        f"{name}-ragged",
        lambda x, strengths, mask: call(x, 0, strength=strengths, descending=True, mask=mask),
        lambda draw: [
            draw.normal(21, 2),
            draw.uniform(1, 2, low=strength, high=2 * strength),
            draw.flags(21, 2),
        ],
    )
    for rows, length in _LARGE_SHAPES:
        scaled = strength * (
            length / 11 if function is soft_sort else 1 if regularization == "kl" else 11 / length
        )
        yield Sample(
            f"{name}-{length}",
            lambda x, mask, strength=scaled: call(x, strength=strength, mask=mask),
            partial(_masked_rows, (rows, length)),
            large=True,
        )


def _default_ranks(regularization: Regularization) -> Iterator[Sample]:
    def call(x: Tensor, mask: Tensor) -> Tensor:
        return soft_rank(x, regularization=regularization, descending=regularization == "kl", mask=mask)

    name = f"soft_rank-default-{regularization}"
    yield Sample(name, call, partial(_masked_rows, (2, 11 if regularization == "l2" else 19)))
    for shape in _LARGE_SHAPES:
        yield Sample(f"{name}-{shape[1]}", call, partial(_masked_rows, shape), large=True)


SAMPLES = [
    *_samples(soft_rank, "l2", 0.237),
    *_samples(soft_rank, "kl", 1.137),
    *_default_ranks("l2"),
    *_default_ranks("kl"),
    *_samples(soft_sort, "l2", 3.137),
    *_samples(soft_sort, "kl", 3.137),
    Sample("soft_rank-hard", lambda x: soft_rank(x, strength=0), lambda draw: [draw.normal(2, 19)]),
    Sample("soft_sort-default", soft_sort, lambda draw: [draw.normal(2, 9)]),
    Sample(
        "soft_sort-default-long",
        lambda x, mask: soft_sort(x, mask=mask, fill_value=-1),
        partial(_masked_rows, (3, 2500)),
        large=True,
    ),
    Sample(
        "soft_topk_mask",
        lambda x, k, strength, mask: soft_topk_mask(x, k * 1.5, strength=strength, mask=mask),
        lambda draw: [
            draw.normal(3, 9),
            draw.integers(3, low=1, high=4),
            draw.uniform(low=0.7),
            draw.flags(9),
        ],
    ),
    Sample(
        "soft_topk_mask-long",
        lambda x: soft_topk_mask(x, 100.3, strength=0.37),
        lambda draw: [draw.normal(3, 2500)],
        large=True,
    ),
    Sample(
        "soft_quantile",
        lambda x, percent, mask: soft_quantile(x, percent / 128, 0, strength=3.137, mask=mask),
        lambda draw: [draw.normal(9, 2), draw.integers(3, high=129), draw.flags(9, 2)],
    ),
    Sample(
        "soft_quantile-default",
        lambda x, percent, mask: soft_quantile(x, percent / 128, 0, mask=mask, keepdim=True),
        lambda draw: [draw.normal(9, 2), draw.integers(3, high=129), draw.flags(9, 2)],
    ),
    Sample(
        "soft_quantile-default-many-rows",
        lambda x, mask: soft_quantile(x, 0.9, mask=mask),
        partial(_masked_rows, (300, 100)),
        large=True,
    ),
    Sample(
        "spearman",
        lambda x, target, mask: spearman(x, target, strength=0.937, mask=mask),
        lambda draw: [draw.normal(3, 11), draw.integers(3, 11, high=6), draw.flags(3, 11)],
    ),
    Sample("isotonic_regression", isotonic_regression, lambda draw: [draw.normal(3, 23)]),
    Sample(
        "isotonic_regression-weighted",
        lambda y, weight: isotonic_regression(y, 0, weight=weight, increasing=False),
        lambda draw: [draw.normal(13, 2), draw.uniform(13, 1, low=0.1)],
    ),
    Sample(
        "isotonic_regression-long",
        lambda y, weight: isotonic_regression(y + torch.arange(2500, device=y.device) // 512, weight=weight),
        lambda draw: [(16 * draw.normal(5, 2500)).round() / 16, draw.uniform(5, 2500, low=0.1)],
        large=True,
    ),
]

_X = torch.zeros(3, 4)
REFUSALS = [
    Refusal(ValueError, "strength must be at least 0, got -1", lambda: soft_rank(_X, strength=-1)),
    Refusal(ValueError, "strength must be finite", lambda: soft_sort(_X, strength=float("inf"))),
    Refusal(
        ValueError, "strength tensor must be positive", lambda: soft_sort(_X, strength=torch.zeros(3, 1))
    ),
    Refusal(ValueError, "strength must have size 1 along dim", lambda: soft_rank(_X, strength=_X + 1)),
    Refusal(ValueError, r"strength\.unsqueeze\(1\)", lambda: soft_rank(_X, strength=torch.ones(3))),
    Refusal(ValueError, "regularization must be 'l2' or 'kl'", lambda: soft_rank(_X, regularization="l1")),  # type: ignore[arg-type]
    Refusal(TypeError, "dim must be an int, got str", lambda: soft_rank(_X, "kl")),  # type: ignore[arg-type]
    Refusal(TypeError, "descending must be True or False", lambda: soft_rank(_X, descending="yes")),  # type: ignore[arg-type]
    Refusal(TypeError, "mask must be bool or integer", lambda: soft_sort(_X, mask=_X)),
    Refusal(ValueError, "dim must have at most", lambda: soft_rank(torch.zeros(1).expand(2**31))),
    Refusal(ValueError, r"q must be in \[0, 1\], got 1.5", lambda: soft_quantile(_X, 1.5, strength=1)),
    Refusal(
        ValueError, r"q must be in \[0, 1\]", lambda: soft_quantile(_X, torch.tensor([0.5, -1]), strength=1)
    ),
    Refusal(ValueError, "q must be a number, or a 0-d or 1-D", lambda: soft_quantile(_X, _X, strength=1)),
    Refusal(ValueError, "k must be at least 0, got -1", lambda: soft_topk_mask(_X, -1)),
    Refusal(ValueError, "k must be at least 0, got -2", lambda: soft_topk_mask(_X, torch.tensor([1, -2, 3]))),
    Refusal(ValueError, "k must have sizes equal", lambda: soft_topk_mask(_X, torch.ones(4))),
    Refusal(ValueError, r"target\.unsqueeze\(0\)", lambda: spearman(_X, _X[0])),
    Refusal(ValueError, "squeeze its last dimension", lambda: spearman(_X[:, :1], _X[:, :1])),
    Refusal(ValueError, "prediction must have several entries", lambda: spearman(_X[:, :1], _X[:, 0])),
    Refusal(ValueError, "target must have the prediction's 4 entries", lambda: spearman(_X, _X[:, :1])),
    Refusal(ValueError, "weight must be positive", lambda: isotonic_regression(_X, weight=_X)),
]
