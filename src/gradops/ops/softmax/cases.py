"""Inputs for masked softmax."""

import math
from functools import partial

import torch
from torch import Tensor

from gradops.kit.cases import COPY, Benchmark, Draw, Peer, Refusal, Sample, tiny_call
from gradops.ops.softmax.api import masked_softmax

SAMPLES = [
    Sample("masked_softmax", masked_softmax, lambda draw: [draw.normal(3, 37), draw.flags(3, 37)]),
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
        True,
    ),
    Sample(
        "masked_softmax-long",
        lambda x, mask, lengths: masked_softmax(x, mask, lengths=lengths),
        lambda draw: [draw.normal(5, 20_001), draw.flags(20_001), draw.integers(5, high=25_000)],
        large=True,
    ),
]

_X = torch.zeros(2, 3, 4)
REFUSALS = [
    Refusal(TypeError, "mask must be bool or integer.*additive", lambda: masked_softmax(_X, _X)),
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
]


def _with_lengths(x: Tensor, lengths: Tensor) -> Tensor:
    return masked_softmax(x, lengths=lengths)


def _eager(x: Tensor, lengths: Tensor) -> Tensor:
    dropped = torch.arange(x.shape[-1], device=x.device) >= lengths[..., None]
    return x.masked_fill(dropped, -math.inf).softmax(-1)


def _causal(batch: int, heads: int, length: int, draw: Draw) -> list[Tensor]:
    return [
        draw.normal(batch, heads, length, length),
        torch.arange(1, length + 1, device=draw.device)[None, None],
    ]


_PEERS = [Peer("masked_fill and softmax", _eager)]
BENCHMARKS = [
    Benchmark(
        "masked_softmax",
        "causal lengths, 8 x 16 x 1,024^2",
        _with_lengths,
        partial(_causal, 8, 16, 1024),
        COPY,
        _PEERS,
        target=1.0,
    ),
    Benchmark(
        "masked_softmax",
        "causal lengths, 4 x 1,024^2",
        _with_lengths,
        partial(_causal, 1, 4, 1024),
        COPY,
        _PEERS,
        ("cpu",),
    ),
    tiny_call("masked_softmax", masked_softmax, lambda draw: [draw.normal(8, 128), draw.flags(8, 128)]),
]
