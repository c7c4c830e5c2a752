"""Inputs for the histograms."""

from functools import partial

import torch

from gradops._core.cases import Refusal, Sample
from gradops.ops.histogram.api import embedding_histogram_loss, histogram_loss, soft_histogram
from gradops.ops.histogram.benchmarks import BENCHMARKS

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]

SAMPLES = [
    Sample("soft_histogram", lambda x: soft_histogram(x, 7, -1.3, 1.6), lambda draw: [draw.normal(3, 23)]),
    Sample(
        "soft_histogram-weighted",
        lambda x, weight: soft_histogram(x, 5, -1.1, 0.8, weight=weight, dim=0),
        lambda draw: [draw.normal(11, 3), draw.normal(11, 1)],
    ),
    Sample(
        "soft_histogram-many-bins",
        lambda x, weight: soft_histogram(x, 37, -2.1, 2.2, weight=weight, dim=-1),
        lambda draw: [draw.normal(2, 21), draw.normal(2, 21)],
    ),
    Sample(
        "histogram_loss",
        partial(histogram_loss, bins=21, low=-1.04, high=1.01),
        lambda draw: [draw.uniform(13, low=-0.5), draw.uniform(5, 7, low=-1, high=0.5)],
    ),
    Sample(
        "histogram_loss-own-range",
        partial(histogram_loss, bins=9),
        lambda draw: [3 * draw.normal(13) + 1, 3 * draw.normal(5, 7)],
    ),
    Sample(
        "histogram_loss-own-range-long",
        histogram_loss,
        lambda draw: [3 * draw.normal(7001) + 1, 3 * draw.normal(70_001)],
        large=True,
    ),
    Sample(
        "embedding_histogram_loss",
        partial(embedding_histogram_loss, bins=7),
        lambda draw: [draw.normal(18, 3), draw.integers(18, high=3)],
    ),
    Sample(
        "embedding_histogram_loss-large",
        embedding_histogram_loss,
        lambda draw: [draw.normal(1101, 150), draw.integers(1101, high=40)],
        large=True,
    ),
    Sample(
        "embedding_histogram_loss-many-bins",
        partial(embedding_histogram_loss, bins=1001),
        lambda draw: [draw.normal(200, 16), draw.integers(200, high=5).int()],
        large=True,
    ),
    Sample(
        "histogram_loss-many-bins",
        partial(histogram_loss, bins=30_000),
        lambda draw: [draw.uniform(50_000, low=-1), draw.uniform(50_000, low=-1)],
        large=True,
    ),
    Sample(
        "soft_histogram-short-rows",
        lambda x: soft_histogram(x, 33, -2.1, 2.2, dim=1),
        lambda draw: [draw.normal(700, 50, 3)],
        large=True,
    ),
    Sample(
        "soft_histogram-long",
        lambda x: soft_histogram(x, 10, -2.1, 2.2),
        lambda draw: [draw.normal(200_001)],
        large=True,
    ),
    Sample(
        "soft_histogram-long-weighted",
        lambda x, weight: soft_histogram(x, 1000, -2.1, 2.2, weight=weight, dim=1),
        lambda draw: [draw.normal(3, 20_001), draw.normal(3, 20_001)],
        large=True,
    ),
    Sample(
        "soft_histogram-weighted-thousands-of-bins",
        lambda x, weight: soft_histogram(x, 3000, -2.1, 2.2, weight=weight, dim=1),
        lambda draw: [draw.normal(2, 9001), draw.normal(1, 9001)],
        large=True,
    ),
    Sample(
        "soft_histogram-most-bins",
        lambda x: soft_histogram(x, 65_536, -41.0, 43.0),
        lambda draw: [draw.normal(9001)],
        large=True,
    ),
]

_X = torch.zeros(3, 4)
REFUSALS = [
    Refusal(ValueError, "bins must be from 2 to 65536, got 1", lambda: soft_histogram(_X, 1, 0, 1)),
    Refusal(ValueError, "bins must be from 2 to 65536", lambda: histogram_loss(_X, _X, bins=10**9)),
    Refusal(TypeError, "bins must be an int", lambda: soft_histogram(_X, 2.5, 0, 1)),  # type: ignore[arg-type]
    Refusal(ValueError, "high must be above low", lambda: soft_histogram(_X, 5, 1, 1)),
    Refusal(ValueError, "low must be finite", lambda: soft_histogram(_X, 5, -float("inf"), 1)),
    Refusal(ValueError, r"weight\.unsqueeze\(0\)", lambda: soft_histogram(_X, 5, 0, 1, weight=torch.ones(4))),
    Refusal(ValueError, "negative must be on the input's device", lambda: histogram_loss(_X, _X.to("meta"))),
    Refusal(TypeError, "negative must hold similarities, not labels", lambda: histogram_loss(_X, _X > 0)),
    Refusal(ValueError, "positive must hold similarities, not labels", lambda: histogram_loss(_X.long(), _X)),
    Refusal(ValueError, "the embeddings come first", lambda: embedding_histogram_loss(_X[:, 0], _X)),
    Refusal(
        ValueError, r"embeddings must have shape \(B, d\)", lambda: embedding_histogram_loss(_X[0], _X[0])
    ),
    Refusal(ValueError, r"labels must have shape \(3,\)", lambda: embedding_histogram_loss(_X, _X[:, :1])),
    Refusal(TypeError, "labels must be an integer tensor", lambda: embedding_histogram_loss(_X, list("abc"))),  # type: ignore[arg-type]
    Refusal(
        ValueError, "labels must be on the CPU or", lambda: embedding_histogram_loss(_X, _X[:, 0].to("meta"))
    ),
    Refusal(
        ValueError,
        "bins must be from 2 to 65536, got 0",
        lambda: embedding_histogram_loss(_X, _X[:, 0], bins=0),
    ),
]
