"""Inputs for gather and select."""

from functools import partial

import torch

from gradops._core.cases import Refusal, Sample
from gradops.ops.gather.api import gather, select
from gradops.ops.gather.benchmarks import BENCHMARKS

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]

SAMPLES = [
    Sample("gather-embedding", gather, lambda draw: [draw.normal(5, 3), draw.integers(3, 7, high=5)]),
    Sample(
        "gather-batched-middle",
        partial(gather, dim=2, batch_dims=1),
        lambda draw: [draw.normal(2, 3, 4, 2), draw.integers(2, 5, high=4).int()],
    ),
    Sample(
        "gather-filled",
        partial(gather, batch_dims=-1, fill_value=-2.5),
        lambda draw: [draw.normal(3, 4), draw.integers(3, 9, low=-2, high=6)],
    ),
    Sample(
        "select",
        partial(select, fill_value=0),
        lambda draw: [draw.normal(3, 4, 3, 2), draw.integers(3, 4, low=-1, high=3)],
    ),
    Sample(
        "gather-skewed",
        gather,
        lambda draw: [draw.normal(50, 131), draw.integers(5001, high=7) ** 2],
        large=True,
    ),
    Sample(
        "gather-wide", gather, lambda draw: [draw.normal(300, 1200), draw.integers(70, high=300)], large=True
    ),
    Sample(
        "gather-long-batches",
        partial(gather, dim=2, batch_dims=1, fill_value=0),
        lambda draw: [draw.normal(3, 2, 40_000, 8), draw.integers(3, 6000, low=-20, high=210) ** 2 - 9],
        large=True,
    ),
    Sample(
        "gather-elements",
        partial(gather, batch_dims=-1),
        lambda draw: [draw.normal(5, 70_000), draw.integers(5, 3001, high=264) ** 2],
        large=True,
    ),
]

_X = torch.zeros(3, 4)
REFUSALS = [
    Refusal(IndexError, r"index must be in \[0, 3\), got 3", lambda: gather(_X, [0, 3])),
    Refusal(IndexError, "got -1. If it marks padding, pass `fill_value`", lambda: select(_X, [0, -1, 2])),
    Refusal(IndexError, r"index must be in \[0, 0\)", lambda: gather(_X[:0], [0])),
    Refusal(TypeError, "index must hold integers, got torch.float32", lambda: gather(_X, [0.5])),
    Refusal(TypeError, "index must hold integers, got torch.bool", lambda: gather(_X, _X[0].bool())),
    Refusal(TypeError, "index must be an integer tensor", lambda: gather(_X, [[0], [1, 2]])),
    Refusal(ValueError, "must share their first 1 sizes", lambda: select(_X, [0, 1])),
    Refusal(ValueError, "x needs a dimension to index", lambda: select(_X, _X.long())),
    Refusal(ValueError, r"batch_dims must be in \[-1, 1\]", lambda: gather(_X, [0], batch_dims=2)),
    Refusal(ValueError, "a value of torch.float32", lambda: gather(_X * 1j, [0], fill_value=1e300j)),
    Refusal(ValueError, "dim must come after", lambda: gather(_X, [0, 0, 0], dim=0, batch_dims=1)),
    Refusal(
        ValueError, "fill_value must be a value of torch.uint8", lambda: gather(_X.byte(), [0], fill_value=-1)
    ),
]
