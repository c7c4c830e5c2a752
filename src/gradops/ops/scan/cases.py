"""Inputs for the scans."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from gradops._core.cases import Draw, Refusal, Sample
from gradops.ops.scan.api import discounted_cumsum, gae, linear_scan
from gradops.ops.scan.benchmarks import BENCHMARKS

__all__ = ["BENCHMARKS", "REFUSALS", "SAMPLES"]


def _from_initial(gates: Tensor, x: Tensor, initial: Tensor, **options: Any) -> Tensor:
    return linear_scan(gates, x, initial=initial, **options)


def _both_estimates(*rollout: Tensor, **options: Any) -> Tensor:
    return torch.stack(gae(*rollout, differentiable=True, **options))


def _rollout(draw: Draw, *shape: int, ending: float) -> list[Tensor]:
    floats = [draw.normal(*shape) for _ in range(3)]
    return [*floats, draw.flags(*shape, true=ending), draw.flags(*shape, true=ending).long()]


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
        large=True,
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
    Sample(
        "linear_scan",
        _from_initial,
        lambda draw: [draw.uniform(2, 12, low=-1), draw.normal(2, 12), draw.normal(2)],
    ),
    Sample(
        "linear_scan-per-channel",
        partial(_from_initial, dim=1, reverse=True),
        lambda draw: [draw.uniform(1, 1, 3, low=-1), draw.normal(2, 5, 3), draw.normal(2, 1)],
    ),
    Sample(
        "linear_scan-few-long-rows",
        partial(_from_initial, reverse=True),
        lambda draw: [draw.uniform(2, 70_004, low=0.98), draw.normal(2, 70_004), draw.normal(2)],
        large=True,
    ),
    Sample("gae", partial(_both_estimates, dim=0), lambda draw: _rollout(draw, 7, 3, ending=0.2)),
    Sample(
        "gae-learned-factors",
        lambda *inputs: _both_estimates(*inputs[:5], dim=-1, gamma=inputs[5], lam=inputs[6]),
        lambda draw: [*_rollout(draw, 2, 8, ending=0.2), draw.uniform(low=0.5), draw.uniform(2, 8)],
    ),
    Sample(
        "gae-long",
        partial(_both_estimates, dim=0),
        lambda draw: _rollout(draw, 2500, 40, ending=0.01),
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
    Refusal(
        ValueError, "dones must hold whole.*`discount`", lambda: discounted_cumsum(_X, 0.5, dones=_X - 1)
    ),
    Refusal(ValueError, r"gates\.unsqueeze\(0\)", lambda: linear_scan(torch.ones(4), _X)),
    Refusal(ValueError, r"initial must .* \(3,\)", lambda: linear_scan(0.5, _X, initial=torch.ones(4))),
    Refusal(TypeError, "initial must be a tensor", lambda: linear_scan(0.5, _X, initial=1.0)),  # type: ignore[arg-type]
    Refusal(ValueError, "next_values must have the shape of rewards", lambda: gae(_X, _X, _X[1:], _X, dim=0)),
    Refusal(ValueError, r"truncated\.unsqueeze\(1\)", lambda: gae(_X, _X, _X, _X, _X[:, 0], dim=0)),
    Refusal(ValueError, "terminated must hold whole.*`gamma`", lambda: gae(_X, _X, _X, _X + 0.01, dim=0)),
    Refusal(ValueError, "truncated must hold whole.*`lam`", lambda: gae(_X, _X, _X, _X, _X + 0.5, dim=0)),
    Refusal(ValueError, "lam must be finite", lambda: gae(_X, _X, _X, _X, dim=0, lam=float("inf"))),
    Refusal(TypeError, "'dim'", lambda: gae(_X, _X, _X, _X)),  # type: ignore[call-arg]
]
