"""The records of soft-DTW."""

from functools import partial
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, detached, varied
from gradops.ops.dtw.api import (
    dtw_path,
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_from_cost,
    soft_dtw_pairwise,
)
from gradops.ops.samples import lengths_of


def _paths(draw: Draw, items: int, length: int) -> dict[str, Any]:
    x_lengths, y_lengths = lengths_of(draw, items, length), lengths_of(draw, items, length + 1)
    rules = {"band": 2, "steps": "dtw", "warp_penalty": 0.0, "subsequence": False}
    return {"gamma": 0.5, "x_lengths": x_lengths, "y_lengths": y_lengths, **rules}


def series(draw: Draw, items: int = 1, length: int = 2, features: int = 2) -> dict[str, Any]:
    return {"x": draw.normal(items, length, features), "y": draw.normal(items, length + 1, features)}


def ragged(draw: Draw, items: int = 2, length: int = 2, features: int = 2) -> Arguments:
    return series(draw, items, length, features) | _paths(draw, items, length) | {"metric": "sqeuclidean"}


def unequal(draw: Draw, xs: int = 2, n: int = 5, ys: int = 1, m: int = 3, features: int = 2) -> Arguments:
    return draw.normal(xs, n, features), draw.normal(ys, m, features)


def uneven(draw: Draw, xs: int = 2, n: int = 3, ys: int = 2, m: int = 2, features: int = 2) -> Arguments:
    x_lengths, y_lengths = draw.integers(xs, low=1, high=n + 1), draw.integers(ys, low=1, high=m + 1)
    x, y = draw.normal(xs, n, features), draw.normal(ys, m, features)
    return {"x": x, "y": y, "x_lengths": x_lengths, "y_lengths": y_lengths}


def learned(draw: Draw, xs: int = 2, n: int = 2, ys: int = 1, m: int = 3, features: int = 2) -> Arguments:
    x, y = draw.normal(xs, n, features), draw.normal(ys, m, features)
    return {"x": x, "y": y, "gamma": draw.uniform(low=0.5, high=2), "warp_penalty": draw.uniform()}


def costs(draw: Draw, items: int = 2, length: int = 3) -> Arguments:
    return draw.uniform(items, length, length + 2)


def ragged_costs(draw: Draw, items: int = 2, length: int = 2) -> Arguments:
    return {"cost": draw.uniform(items, length, length + 1, high=3), **_paths(draw, items, length)}


def signed_costs(draw: Draw) -> Arguments:
    return 3 * draw.normal(3, 161, 129)


_X = torch.zeros(3, 4, 2)
_NO_FRAMES = Refusal(ValueError, "must have at least one frame", y=_X[:, :0])
# Huge inputs are made by width, or the matrices of so many pairs would not fit.
_WIDE = {"length": 3, "features": 4096}
_TRAITS = {"subsequence": Trait.EXCLUDED}
_info = partial(Info, usual=series, full=ragged, traits=_TRAITS | {"y": Trait.OWN_SHAPE}, largest_size=320)

INFOS = [
    _info(
        soft_dtw,
        others=[varied(unequal, gamma=0.7), varied(learned, subsequence=True)],
        large=[
            varied(unequal, xs=3, n=203, ys=3, m=290, features=19),
            varied(unequal, n=257, ys=2, m=192, features=16, gamma=0, band=40),
            varied(learned, n=128, ys=2, m=70, features=48, metric="cosine", steps="monotonic"),
        ],
        refusals=[
            _NO_FRAMES,
            Refusal(ValueError, r"x\.unsqueeze\(0\) .* x\.unsqueeze\(-1\)", x=_X[0], y=_X[0]),
            Refusal(ValueError, r"y must have shape \(batch, length, features\)", y=_X[None]),
            Refusal(ValueError, "the same last size", y=_X[..., :1]),
            Refusal(ValueError, "y must be on the input's device", y=_X.to("meta")),
            Refusal(ValueError, "gamma must be at least 0", gamma=-1),
            Refusal(TypeError, "gamma must be a number", gamma=torch.ones(1)),
            Refusal(ValueError, "warp_penalty must be finite", warp_penalty=float("inf")),
            Refusal(ValueError, "steps must be 'dtw' or 'monotonic'", steps="symmetric2"),
            Refusal(ValueError, "band must be None for a subsequence", band=3, subsequence=True),
            Refusal(ValueError, "metric must be 'sqeuclidean'", metric="l2"),
            Refusal(TypeError, "band must be an int", band=0.1),
            Refusal(ValueError, "x_lengths must be from 1 to the padded size 4, got 0", x_lengths=[4, 0, 1]),
            Refusal(TypeError, "x_lengths must hold integers", x_lengths=torch.ones(3)),
        ],
        shardings={
            "a..,a..,a,a->a": varied(uneven, xs=5, n=4, ys=5, m=3, band=1),
            "a..,...,,->a": varied(learned, xs=4),
        },
        huge_sizes=_WIDE,
    ),
    _info(
        soft_dtw_divergence,
        usual=varied(ragged, band=3, y_lengths=...),
        others=[varied(uneven, metric="cosine", band=1)],
        large=[varied(uneven, xs=7, n=130, ys=7, m=100, features=3, gamma=3.0, band=9)],
        refusals=[
            _NO_FRAMES,
            Refusal(ValueError, "the same batch size, or 1", y=_X[:2]),
            Refusal(ValueError, "treat x and y alike, which steps='monotonic'", steps="monotonic"),
            Refusal(ValueError, "treat x and y alike, which subsequence", band=None, subsequence=True),
            Refusal(ValueError, "y_lengths must be from 1 to the padded size 5, got 6", y_lengths=[6, 1, 1]),
        ],
        shardings={"...,a..->a": varied(unequal, xs=1, n=4, ys=4, y_lengths=[3, 1, 2, 3], metric="cosine")},
        huge_sizes=_WIDE,
        huge_backward=False,
        borrows_kernels=True,
    ),
    _info(
        soft_dtw_alignment,
        usual=varied(series, gamma=2.1),
        large=[varied(uneven, xs=3, n=70, ys=3, m=97, gamma=2.0)],
        refusals=[_NO_FRAMES, Refusal(ValueError, "band must be None or at least 0", band=-1)],
        shardings={"a..,...->a..": varied(unequal, n=4)},
        huge_backward=False,
    ),
    _info(
        soft_dtw_pairwise,
        full=varied(ragged, divergence=False),
        others=[varied(unequal, n=2, ys=3, features=1, metric="manhattan")],
        large=[
            varied(uneven, xs=4, n=65, ys=5, m=40, features=5, divergence=True, metric="manhattan", band=5)
        ],
        refusals=[_NO_FRAMES, Refusal(ValueError, r"y_lengths must have shape \(3,\)", y_lengths=[1, 2])],
        shardings={"a..,b..,a,b->ab": varied(uneven, xs=5, n=4, ys=4, m=3, divergence=True)},
        crossed=True,
        largest_size=37,
        huge_sizes=_WIDE,
        borrows_kernels=True,
    ),
    _info(
        soft_dtw_from_cost,
        usual=varied(costs, gamma=0.3, band=1),
        full=ragged_costs,
        traits=_TRAITS,
        large=[signed_costs, varied(signed_costs, subsequence=True, warp_penalty=0.25)],
        refusals=[
            Refusal(ValueError, r"cost\.unsqueeze\(0\)", cost=_X[0]),
            Refusal(ValueError, "cost must have at least one row", cost=_X[..., :0]),
        ],
        shardings={"a..,a->a": varied(ragged_costs, items=4, y_lengths=...)},
    ),
    _info(
        dtw_path,
        usual=detached(costs),
        full=detached(ragged_costs, gamma=..., warp_penalty=0.25),
        traits=_TRAITS | {"warp_penalty": Trait.CONSTANT},
        large=[detached(signed_costs, steps="monotonic"), detached(signed_costs, subsequence=True)],
        refusals=[
            Refusal(ValueError, r"cost\.unsqueeze\(0\)", cost=_X[0]),
            Refusal(ValueError, "cost must have at least one row", cost=_X[..., :0]),
        ],
        shardings={"a..,a->a..": varied(ragged_costs, items=4, gamma=..., y_lengths=...)},
        huge_backward=False,
    ),
]
