"""Inputs for soft-DTW."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from gradops._core.cases import Draw, Function, Refusal, Sample
from gradops.ops.dtw.api import (
    soft_dtw,
    soft_dtw_alignment,
    soft_dtw_divergence,
    soft_dtw_from_cost,
    soft_dtw_pairwise,
)
from gradops.ops.dtw.benchmarks import BENCHMARKS

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]


def _series(
    x: tuple[int, int], y: tuple[int, int], features: int, ragged: bool = False
) -> Callable[[Draw], list[Tensor]]:
    def inputs(draw: Draw) -> list[Tensor]:
        lengths = [draw.integers(items, low=1, high=length + 1) for items, length in (x, y) if ragged]
        return [draw.normal(*x, features), draw.normal(*y, features), *lengths]

    return inputs


def _with_lengths(function: Function, **options: object) -> Function:
    return lambda x, y, x_lengths, y_lengths: function(
        x, y, x_lengths=x_lengths, y_lengths=y_lengths, **options
    )


SAMPLES = [
    Sample("soft_dtw", partial(soft_dtw, gamma=0.7), _series((2, 5), (1, 3), 2)),
    Sample(
        "soft_dtw_divergence",
        _with_lengths(soft_dtw_divergence, metric="cosine", band=1),
        _series((2, 3), (2, 2), 2, ragged=True),
    ),
    Sample("soft_dtw_alignment", partial(soft_dtw_alignment, gamma=2.1), _series((1, 2), (1, 3), 2)),
    Sample("soft_dtw_pairwise", partial(soft_dtw_pairwise, metric="manhattan"), _series((2, 2), (3, 3), 1)),
    Sample(
        "soft_dtw_from_cost",
        partial(soft_dtw_from_cost, gamma=0.3, band=1),
        lambda draw: [draw.uniform(2, 3, 5)],
    ),
    Sample("soft_dtw-long", soft_dtw, _series((3, 203), (3, 290), 19), large=True),
    Sample("soft_dtw-hard", partial(soft_dtw, gamma=0, band=40), _series((2, 257), (2, 192), 16), large=True),
    Sample(
        "soft_dtw_divergence-ragged",
        _with_lengths(soft_dtw_divergence, gamma=3.0, band=9),
        _series((7, 130), (7, 100), 3, ragged=True),
        large=True,
    ),
    Sample(
        "soft_dtw_alignment-ragged",
        _with_lengths(soft_dtw_alignment, gamma=2.0),
        _series((3, 70), (3, 97), 2, ragged=True),
        large=True,
    ),
    Sample(
        "soft_dtw_pairwise-ragged",
        _with_lengths(soft_dtw_pairwise, divergence=True, metric="manhattan", band=5),
        _series((4, 65), (5, 40), 5, ragged=True),
        large=True,
    ),
    Sample(
        "soft_dtw_from_cost-long", soft_dtw_from_cost, lambda draw: [3 * draw.normal(3, 161, 129)], large=True
    ),
]

_X, _Y = torch.zeros(2, 5, 3), torch.zeros(2, 4, 3)
REFUSALS = [
    Refusal(ValueError, r"x\.unsqueeze\(0\) .* x\.unsqueeze\(-1\)", lambda: soft_dtw(_X[0], _Y[0])),
    Refusal(ValueError, r"y must have shape \(batch, length, features\)", lambda: soft_dtw(_X, _Y[None])),
    Refusal(ValueError, "the same last size", lambda: soft_dtw(_X, _Y[..., :2])),
    Refusal(ValueError, "the same batch size, or 1", lambda: soft_dtw_divergence(_X, torch.zeros(3, 4, 3))),
    Refusal(ValueError, "y must have at least one frame", lambda: soft_dtw(_X, _Y[:, :0])),
    Refusal(ValueError, "y must be on the input's device", lambda: soft_dtw(_X, _Y.to("meta"))),
    Refusal(ValueError, "gamma must be at least 0", lambda: soft_dtw(_X, _Y, gamma=-1)),
    Refusal(TypeError, "gamma must be a number", lambda: soft_dtw(_X, _Y, gamma=torch.ones(()))),  # type: ignore[arg-type]
    Refusal(ValueError, "metric must be 'sqeuclidean'", lambda: soft_dtw(_X, _Y, metric="l2")),  # type: ignore[arg-type]
    Refusal(ValueError, "band must be None or at least 0", lambda: soft_dtw_alignment(_X, _Y, band=-1)),
    Refusal(TypeError, "band must be an int", lambda: soft_dtw(_X, _Y, band=0.1)),  # type: ignore[arg-type]
    Refusal(
        ValueError,
        "x_lengths must be from 1 to the padded size 5, got 0",
        lambda: soft_dtw(_X, _Y, x_lengths=[5, 0]),
    ),
    Refusal(
        ValueError,
        "y_lengths must be from 1 to the padded size 4, got 5",
        lambda: soft_dtw_divergence(_X, _Y, y_lengths=[5, 1]),
    ),
    Refusal(
        ValueError,
        r"y_lengths must have shape \(2,\)",
        lambda: soft_dtw_pairwise(_X, _Y, y_lengths=[1, 2, 3]),
    ),
    Refusal(TypeError, "x_lengths must hold integers", lambda: soft_dtw(_X, _Y, x_lengths=torch.ones(2))),
    Refusal(ValueError, r"cost\.unsqueeze\(0\)", lambda: soft_dtw_from_cost(_X[0])),
    Refusal(ValueError, "cost must have at least one row", lambda: soft_dtw_from_cost(_X[..., :0])),
]
