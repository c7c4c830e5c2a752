"""Inputs for the scans."""

from functools import partial

import torch
from torch import Tensor

from gradops.kit.cases import COPY, Benchmark, Peer, Refusal, Sample, tiny_call
from gradops.ops.scan.api import discounted_cumsum

SAMPLES = [
    Sample("discounted_cumsum", lambda x: discounted_cumsum(x, 0.9), lambda draw: [draw.normal(3, 37)]),
    Sample(
        "discounted_cumsum-reversed-middle",
        lambda x: discounted_cumsum(x, -0.7, 1, reverse=True),
        lambda draw: [draw.normal(2, 7, 3)],
    ),
    Sample(
        "discounted_cumsum-per-step",
        discounted_cumsum,
        lambda draw: [draw.normal(2, 19), draw.uniform(2, 19, low=-1)],
    ),
    Sample(
        "discounted_cumsum-episodes",
        lambda x, discount, dones: discounted_cumsum(x, discount, dones=dones),
        lambda draw: [draw.normal(2, 19), draw.uniform(2, 1, low=0.5), draw.flags(2, 19, true=0.2)],
    ),
    Sample(
        "discounted_cumsum-returns",
        lambda x, discount, dones: discounted_cumsum(x, discount, 0, reverse=True, dones=dones),
        lambda draw: [draw.normal(11, 3), draw.uniform(11, 1, low=0.5), draw.flags(11, 3, true=0.2)],
    ),
    Sample(
        "discounted_cumsum-long",
        lambda x: discounted_cumsum(x, 0.99),
        lambda draw: [draw.normal(9, 5001)],
        True,
    ),
    Sample(
        "discounted_cumsum-time-major",
        lambda x, discount, dones: discounted_cumsum(x, discount, 0, reverse=True, dones=dones),
        lambda draw: [
            draw.normal(301, 130),
            draw.uniform(301, 130, low=0.9),
            draw.flags(301, 130, true=0.01),
        ],
        large=True,
    ),
]

_X = torch.zeros(3, 4)
REFUSALS = [
    Refusal(TypeError, "x must be a tensor", lambda: discounted_cumsum([1.0], 0.5)),  # type: ignore[arg-type]
    Refusal(TypeError, "x must be float16.*complex64", lambda: discounted_cumsum(_X * 1j, 0.5)),
    Refusal(TypeError, "x must be a dense tensor", lambda: discounted_cumsum(_X.to_sparse(), 0.5)),
    Refusal(IndexError, r"dim must be in \[-2, 1\]", lambda: discounted_cumsum(_X, 0.5, 2)),
    Refusal(IndexError, "0-d", lambda: discounted_cumsum(_X[0, 0], 0.5)),
    Refusal(TypeError, "discount must be a number or a tensor", lambda: discounted_cumsum(_X, "0.5")),  # type: ignore[arg-type]
    Refusal(ValueError, "discount must be finite", lambda: discounted_cumsum(_X, float("nan"))),
    Refusal(ValueError, r"discount\.unsqueeze\(1\)", lambda: discounted_cumsum(_X, torch.ones(3))),
    Refusal(ValueError, "discount must have sizes equal", lambda: discounted_cumsum(_X, torch.ones(3, 2))),
    Refusal(
        ValueError, "discount must be on the input's device", lambda: discounted_cumsum(_X, _X.to("meta"))
    ),
    Refusal(ValueError, r"dones\.unsqueeze\(0\)", lambda: discounted_cumsum(_X, 0.5, dones=torch.ones(4))),
]


def _accelerated_scan(x: Tensor) -> Tensor:
    from accelerated_scan.scalar import scan

    return scan(torch.full_like(x, 0.99)[:, None], x[:, None])[:, 0]


_PEERS = [
    Peer("accelerated-scan, gates filled", _accelerated_scan, "accelerated_scan", ("cuda",)),
    Peer("torch.cumsum, no discount", partial(torch.cumsum, dim=-1), same_result=False),
]
_DISCOUNTED = partial(discounted_cumsum, discount=0.99)
BENCHMARKS = [
    Benchmark(
        "discounted_cumsum",
        "131,072 x 1,024",
        _DISCOUNTED,
        lambda draw: [draw.normal(131_072, 1024)],
        COPY,
        _PEERS,
        target=1.15,
    ),
    Benchmark(
        "discounted_cumsum",
        "4,096 x 1,024",
        _DISCOUNTED,
        lambda draw: [draw.normal(4096, 1024)],
        COPY,
        _PEERS,
        ("cpu",),
    ),
    tiny_call("discounted_cumsum", _DISCOUNTED),
]
