"""The records of the advantage estimators."""

import math
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, detached, varied
from gradops.ops.scan.api import gae, vtrace


def steps(draw: Draw, items: int, length: int, percent_ending: int = 20) -> dict[str, Any]:
    floats = {name: draw.normal(items, length) for name in ("rewards", "values", "next_values")}
    terminated, truncated = (draw.flags(items, length, true=percent_ending / 100) for _ in range(2))
    return floats | {"terminated": terminated, "truncated": truncated.long(), "dim": -1}


def factors(draw: Draw, items: int, length: int) -> dict[str, Any]:
    return {name: draw.uniform(items, length) for name in ("gamma", "lam")}


def rollout(draw: Draw, items: int = 7, length: int = 3, percent_ending: int = 20) -> dict[str, Any]:
    return steps(draw, items, length, percent_ending) | {"differentiable": True}


def learned(draw: Draw, items: int = 2, length: int = 4) -> dict[str, Any]:
    return rollout(draw, items, length) | factors(draw, items, length)


def masked(draw: Draw, items: int = 2, length: int = 4) -> Arguments:
    return learned(draw, items, length) | {"mask": draw.flags(items, length), "last_value": None}


def one_gamma(draw: Draw, items: int = 2, length: int = 7) -> Arguments:
    return rollout(draw, items, length) | {"gamma": draw.uniform(low=0.5), "lam": draw.uniform(items, length)}


def tokens(draw: Draw, items: int = 2, length: int = 9) -> dict[str, Any]:
    floats = {name: draw.normal(items, length) for name in ("rewards", "values")}
    return floats | {"dim": -1, "mask": draw.flags(items, length).long(), "last_value": 0}


def bootstrapped(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    flags = {"terminated": draw.flags(length, items, true=0.2)}
    return tokens(draw, length, items) | flags | {"dim": 0, "last_value": draw.normal(items)}


def off_policy(draw: Draw, items: int = 2, length: int = 7, percent_ending: int = 20) -> dict[str, Any]:
    return steps(draw, items, length, percent_ending) | {"log_ratios": draw.normal(items, length) / 2}


def clipped(draw: Draw, items: int = 2, length: int = 4) -> Arguments:
    return off_policy(draw, items, length) | factors(draw, items, length) | {"rho_max": 1.5, "c_max": 0.9}


_X = torch.zeros(3, 4)
_TOKENS: dict[str, Any] = {"next_values": ..., "terminated": ..., "last_value": 0}

INFOS = [
    Info(
        gae,
        usual=varied(rollout, items=2, length=5, truncated=...),
        full=masked,
        others=[
            learned,
            varied(rollout, dim=0),
            one_gamma,
            varied(bootstrapped, differentiable=True),
            detached(bootstrapped),
            detached(bootstrapped, mask=...),
            detached(tokens),
            detached(masked, differentiable=False),
        ],
        large=[
            varied(rollout, items=2500, length=40, percent_ending=1, dim=0),
            detached(tokens, items=1, length=140_001),
            detached(bootstrapped, items=40, length=2500),
        ],
        refusals=[
            Refusal(ValueError, "next_values must have the shape of rewards", next_values=_X[1:]),
            Refusal(ValueError, r"truncated\.unsqueeze\(1\)", truncated=_X[:, 0], dim=0),
            Refusal(ValueError, "terminated must hold whole.*`gamma`", terminated=_X + 0.01),
            Refusal(ValueError, "truncated must hold whole.*`lam`", truncated=_X + 0.5),
            Refusal(ValueError, "lam must be finite", lam=math.inf),
            Refusal(TypeError, "'dim'", dim=...),
            Refusal(TypeError, "gae needs next_values or last_value", next_values=...),
            Refusal(TypeError, "last_value must be None beside next_values", last_value=0),
            Refusal(TypeError, "terminated must be a tensor beside next_values", terminated=...),
            Refusal(TypeError, "truncated needs next_values", **_TOKENS, truncated=_X),
            Refusal(ValueError, r"last_value must .* \(3,\)", **_TOKENS | {"last_value": _X[0]}),
            Refusal(ValueError, "last_value must be finite", **_TOKENS | {"last_value": math.nan}),
            Refusal(TypeError, r"mask must be bool or integer.*mask\.bool\(\)", mask=_X),
            Refusal(ValueError, "mask must hold only 0 and 1", mask=_X.long() + 2, differentiable=False),
        ],
        shardings={
            ".a,.a,.a,.a,->.a": varied(one_gamma, items=6, length=4, dim=0, truncated=..., lam=...),
            ".a,.a,.a,a,.a->.a": varied(bootstrapped, items=5, differentiable=True),
        },
        traits={
            "values": Trait.EXACT_SHAPE,
            "next_values": Trait.EXACT_SHAPE | Trait.NEEDED | Trait.NO_BOOL,
            "terminated": Trait.FLAGS | Trait.NEEDED,
            "truncated": Trait.FLAGS,
        },
    ),
    Info(
        vtrace,
        usual=detached(off_policy, truncated=...),
        full=detached(clipped),
        others=[detached(off_policy, items=6, length=3, dim=0, rho_max=math.inf, c_max=math.inf)],
        large=[
            detached(off_policy, items=2500, length=40, percent_ending=1, dim=0),
            detached(off_policy, items=1, length=140_001, percent_ending=0),
        ],
        refusals=[
            Refusal(ValueError, "log_ratios must have the shape of rewards", log_ratios=_X[:1]),
            Refusal(ValueError, "terminated must hold whole.*`gamma`", terminated=_X + 0.01),
            Refusal(ValueError, "rho_max must be at least 0", rho_max=-1),
            Refusal(ValueError, "c_max must be at least 0", c_max=math.nan),
            Refusal(TypeError, "'dim'", dim=...),
        ],
        shardings={"a.,a.,a.,a.,a.,a.->a.": varied(off_policy, items=5)},
        traits={"values": Trait.EXACT_SHAPE}
        | dict.fromkeys(["next_values", "log_ratios"], Trait.EXACT_SHAPE | Trait.NO_BOOL)
        | dict.fromkeys(["terminated", "truncated"], Trait.FLAGS)
        | dict.fromkeys(["rho_max", "c_max"], Trait.NUMBER),
        huge_backward=False,
    ),
]
