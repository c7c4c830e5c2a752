"""Inputs for masked softmax."""

from functools import partial

import torch

from gradops._core.cases import Refusal, Sample
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax
from gradops.ops.softmax.benchmarks import BENCHMARKS

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]

SAMPLES = [
    Sample("masked_softmax", masked_softmax, lambda draw: [draw.normal(3, 37), draw.flags(3, 37)]),
    Sample(
        "masked_softmax-integer-mask",
        masked_softmax,
        lambda draw: [draw.normal(2, 3, 5), draw.integers(2, 1, 5, high=2)],
    ),
    Sample(
        "masked_softmax-causal",
        partial(masked_softmax, causal=True, scale=0.3),
        lambda draw: [draw.normal(2, 5, 4)],
    ),
    Sample(
        "masked_softmax-every-mask",
        lambda x, mask, lengths: masked_softmax(x, mask, lengths=lengths, causal=True, scale=-2.0),
        lambda draw: [draw.normal(3, 2, 3, 5), draw.flags(3, 1, 1, 5), draw.integers(3, low=-1, high=8)],
    ),
    Sample(
        "masked_softmax-learned-scale",
        lambda x, scale, lengths: masked_softmax(x, lengths=lengths, scale=scale, dim=1),
        lambda draw: [draw.normal(2, 11, 3), draw.normal(1, 1, 3), draw.integers(2, 3, high=12)],
    ),
    Sample(
        "masked_softmax-attention",
        partial(masked_softmax, causal=True),
        lambda draw: [draw.normal(2, 197, 208)],
        large=True,
    ),
    Sample(
        "masked_softmax-long",
        lambda x, mask, lengths: masked_softmax(x, mask, lengths=lengths),
        lambda draw: [draw.normal(5, 40_001), draw.flags(40_001), draw.integers(5, high=50_000)],
        large=True,
    ),
    Sample("masked_log_softmax", masked_log_softmax, lambda draw: [draw.normal(3, 12)]),
    Sample(
        "masked_log_softmax-filled",
        lambda x, mask, scale: masked_log_softmax(x, mask, causal=True, scale=scale, fill_value=0.0),
        lambda draw: [draw.normal(2, 6, 5), draw.flags(2, 1, 5), draw.normal(2, 1, 1)],
    ),
    Sample(
        "masked_log_softmax-long-columns",
        lambda x, mask, scale: masked_log_softmax(x, mask, scale=scale, dim=0),
        lambda draw: [draw.normal(3000, 20), draw.flags(3000, 20), draw.normal(1, 20)],
        large=True,
    ),
]

_X = torch.zeros(2, 3, 4)
REFUSALS = [
    Refusal(TypeError, "mask must be bool or integer.*additive", lambda: masked_softmax(_X, _X)),
    Refusal(ValueError, "mask must hold only 0 and 1", lambda: masked_softmax(_X, torch.arange(4))),
    Refusal(ValueError, r"mask\.unsqueeze\(1\)", lambda: masked_softmax(_X, torch.ones(2, 4).bool())),
    Refusal(
        ValueError, "mask must be 0-d or have the rank", lambda: masked_softmax(_X, torch.ones(5).bool())
    ),
    Refusal(TypeError, "lengths must hold integers", lambda: masked_softmax(_X, lengths=torch.ones(2))),
    Refusal(
        ValueError,
        r"lengths must have x's shape without dim, \(2, 3\)",
        lambda: masked_softmax(_X, lengths=[1, 2, 3]),
    ),
    Refusal(ValueError, "lengths must have", lambda: masked_softmax(_X, lengths=[1, 2], dim=0)),
    Refusal(ValueError, "causal needs dim=-1", lambda: masked_softmax(_X, causal=True, dim=1)),
    Refusal(ValueError, "causal needs", lambda: masked_softmax(_X[0, 0], causal=True)),
    Refusal(ValueError, "scale must have size 1 along dim -1", lambda: masked_softmax(_X, scale=_X)),
    Refusal(TypeError, "fill_value must be a number", lambda: masked_log_softmax(_X, fill_value=_X)),  # type: ignore[arg-type]
]
