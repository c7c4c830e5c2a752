"""Inputs for the histograms."""

from functools import partial

import torch

from gradops.kit.cases import Benchmark, Limit, Peer, Refusal, Sample, tiny_call
from gradops.ops.histogram.api import histogram_loss, soft_histogram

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
        "soft_histogram-long",
        lambda x: soft_histogram(x, 10, -2.1, 2.2),
        lambda draw: [draw.normal(200_001)],
        True,
    ),
    Sample(
        "soft_histogram-long-weighted",
        lambda x, weight: soft_histogram(x, 1000, -2.1, 2.2, weight=weight, dim=1),
        lambda draw: [draw.normal(3, 20_001), draw.normal(3, 20_001)],
        large=True,
    ),
    Sample(
        "soft_histogram-most-bins",
        lambda x: soft_histogram(x, 65_536, -41.0, 43.0),
        lambda draw: [draw.normal(9001)],
        True,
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
]


def _histogram(bins: int, power: int, device: str, target: float | None = None) -> Benchmark:
    return Benchmark(
        "soft_histogram",
        f"2^{power} values, {bins} bins",
        lambda x: soft_histogram(x, bins, 0.0, 1.0),
        lambda draw: [draw.uniform(2**power)],
        Limit("x.sum()", lambda x: x.sum),
        [
            Peer(
                "torch.histc, hard bins", lambda x: torch.histc(x.detach(), bins, 0.0, 1.0), same_result=False
            )
        ],
        (device,),
        target,
    )


BENCHMARKS = [
    _histogram(10, 26, "cuda", target=3.5),
    _histogram(101, 26, "cuda"),
    _histogram(10, 23, "cpu"),
    tiny_call("soft_histogram", lambda x: soft_histogram(x, 10, -1.0, 1.0)),
    tiny_call(
        "histogram_loss", histogram_loss, lambda draw: [draw.uniform(8, 128), draw.uniform(8, 128, low=-1)]
    ),
]
