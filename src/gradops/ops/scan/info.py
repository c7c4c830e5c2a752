"""The records of the scans."""

from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import rows
from gradops.ops.scan.api import discounted_cumsum, gae, linear_scan
from gradops.ops.scan.filters import info as filters


def gated(draw: Draw, items: int = 2, length: int = 12) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "gates": draw.uniform(items, length, low=-1)}


def continued(draw: Draw, items: int = 2, length: int = 12) -> Arguments:
    return gated(draw, items, length) | {"dim": -1, "initial": draw.normal(items), "reverse": False}


def per_channel(draw: Draw, items: int = 2, channels: int = 3) -> Arguments:
    gates, x = draw.uniform(1, 1, channels, low=-1), draw.normal(items, 5, channels)
    return {"gates": gates, "x": x, "dim": 1, "initial": draw.normal(items, 1)}


def few_long_rows(draw: Draw) -> Arguments:
    gates, x = draw.uniform(2, 70_004, low=0.98), draw.normal(2, 70_004)
    return {"gates": gates, "x": x, "initial": draw.normal(2), "reverse": True}


def per_step(draw: Draw, items: int = 2, length: int = 19) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "discount": draw.uniform(items, length, low=-1)}


def episodes(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    dones = draw.flags(items, length, true=0.2)
    return per_step(draw, items, length) | {"dim": -1, "reverse": True, "dones": dones}


def per_row(draw: Draw, items: int = 2, length: int = 19) -> Arguments:
    x, discount = draw.normal(items, length), draw.uniform(items, 1, low=0.5)
    return {"x": x, "discount": discount, "dones": draw.flags(items, length, true=0.2)}


def middle(draw: Draw) -> Arguments:
    return draw.normal(2, 7, 3), -0.7, 1


def time_major(draw: Draw) -> Arguments:
    x, discount = draw.normal(301, 130), draw.uniform(301, 130, low=0.9)
    return {"x": x, "discount": discount, "dim": 0, "reverse": True, "dones": draw.flags(301, 130, true=0.01)}


def rollout(draw: Draw, items: int = 7, length: int = 3, percent_ending: int = 20) -> dict[str, Any]:
    floats = {name: draw.normal(items, length) for name in ("rewards", "values", "next_values")}
    terminated, truncated = (draw.flags(items, length, true=percent_ending / 100) for _ in range(2))
    return floats | {
        "terminated": terminated,
        "truncated": truncated.long(),
        "dim": -1,
        "differentiable": True,
    }


def learned(draw: Draw, items: int = 2, length: int = 4) -> Arguments:
    return rollout(draw, items, length) | {name: draw.uniform(items, length) for name in ("gamma", "lam")}


def one_gamma(draw: Draw, items: int = 2, length: int = 7) -> Arguments:
    return rollout(draw, items, length) | {"gamma": draw.uniform(low=0.5), "lam": draw.uniform(items, length)}


_X = torch.zeros(3, 4)

INFOS = [
    Info(
        linear_scan,
        usual=gated,
        full=continued,
        others=[varied(per_channel, reverse=True)],
        large=[few_long_rows],
        refusals=[
            Refusal(ValueError, r"gates\.unsqueeze\(0\)", gates=torch.ones(4)),
            Refusal(ValueError, r"initial must .* \(3,\)", initial=torch.ones(4)),
            Refusal(TypeError, "initial must be a tensor", initial=1.0),
        ],
        shardings={"..b,a.b,a.->a.b": varied(per_channel, items=5, channels=4)},
    ),
    Info(
        discounted_cumsum,
        usual=varied(rows, length=37, discount=0.9),
        full=episodes,
        others=[
            varied(middle, reverse=True),
            per_step,
            per_row,
            varied(per_row, items=11, length=3, dim=0, reverse=True),
        ],
        large=[varied(rows, items=9, length=5001, discount=0.99), time_major],
        refusals=[
            Refusal(TypeError, "x must be a tensor", x=[1.0]),
            Refusal(TypeError, "x must be float16.*complex64", x=_X * 1j),
            Refusal(TypeError, "x must be a dense tensor", x=_X.to_sparse()),
            Refusal(IndexError, r"dim must be in \[-2, 1\]", dim=2),
            Refusal(IndexError, "0-d", x=_X[0, 0]),
            Refusal(TypeError, "discount must be a number or a tensor", discount="0.5"),
            Refusal(ValueError, "discount must be finite", discount=float("nan")),
            Refusal(ValueError, r"discount\.unsqueeze\(1\)", discount=torch.ones(3)),
            Refusal(ValueError, "discount must have sizes equal", discount=torch.ones(3, 2)),
            Refusal(ValueError, "discount must be on the input's device", discount=_X.to("meta")),
            Refusal(ValueError, r"dones\.unsqueeze\(0\)", dones=torch.ones(4)),
            Refusal(ValueError, "dones must hold whole.*`discount`", dones=_X - 1),
        ],
        shardings={
            "a.,,a.->a.": lambda draw: (
                {"x": draw.normal(4, 6), "discount": draw.uniform(low=0.5)}
                | {"dones": draw.flags(4, 6, true=0.2), "reverse": True}
            )
        },
        traits={"dones": Trait.FLAGS},
    ),
    Info(
        gae,
        usual=varied(rollout, items=2, length=5, truncated=...),
        full=learned,
        others=[varied(rollout, dim=0), one_gamma],
        large=[varied(rollout, items=2500, length=40, percent_ending=1, dim=0)],
        refusals=[
            Refusal(ValueError, "next_values must have the shape of rewards", next_values=_X[1:]),
            Refusal(ValueError, r"truncated\.unsqueeze\(1\)", truncated=_X[:, 0], dim=0),
            Refusal(ValueError, "terminated must hold whole.*`gamma`", terminated=_X + 0.01),
            Refusal(ValueError, "truncated must hold whole.*`lam`", truncated=_X + 0.5),
            Refusal(ValueError, "lam must be finite", lam=float("inf")),
            Refusal(TypeError, "'dim'", dim=...),
        ],
        shardings={".a,.a,.a,.a,->.a": varied(one_gamma, items=6, length=4, dim=0, truncated=..., lam=...)},
        traits=dict.fromkeys(["values", "next_values"], Trait.EXACT_SHAPE)
        | dict.fromkeys(["terminated", "truncated"], Trait.FLAGS),
    ),
    *filters.INFOS,
]
