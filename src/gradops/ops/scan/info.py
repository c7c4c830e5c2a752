"""The records of the scans."""

import math
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import rows
from gradops.ops.scan.advantages import info as advantages
from gradops.ops.scan.api import discounted_cumsum, linear_scan
from gradops.ops.scan.filters import info as filters


def gated(draw: Draw, items: int = 2, length: int = 12) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "gates": draw.uniform(items, length, low=-1)}


def continued(draw: Draw, items: int = 2, length: int = 12) -> dict[str, Any]:
    tensors = {"initial": draw.normal(items), "resets": draw.flags(items, length, true=0.2)}
    options = {"dim": -1, "reverse": False, "log_gates": False, "return_state": True}
    return gated(draw, items, length) | tensors | options


def logarithms(draw: Draw, items: int = 2, length: int = 6) -> Arguments:
    return {**continued(draw, items, length), "gates": -draw.uniform(items, length), "log_gates": True}


def rotations(draw: Draw, items: int = 2, length: int = 5) -> Arguments:
    gates = {name: draw.uniform(items, length, low=-0.7, high=0.7) for name in ("gates", "gates_imag")}
    imaginary = {"x_imag": draw.normal(items, length), "initial_imag": draw.normal(items)}
    return {**continued(draw, items, length), **gates, **imaginary}


def eigenvalues(draw: Draw, length: int = 4, channels: int = 3) -> Arguments:
    """As in an LRU: real input, and a complex logarithm for each channel."""
    decays = draw.uniform(1, 1, channels, low=0.02, high=0.1)  # slower ones overflow a float16 gradient
    gates = {"gates": -decays, "gates_imag": draw.normal(1, 1, channels)}
    return gates | {"x": draw.normal(2, length, channels), "dim": 1, "log_gates": True}


def per_channel(draw: Draw, items: int = 2, channels: int = 3) -> Arguments:
    gates, x = draw.uniform(1, 1, channels, low=-1), draw.normal(items, 5, channels)
    return {"gates": gates, "x": x, "dim": 1, "initial": draw.normal(items, 1)}


def few_long_rows(draw: Draw) -> Arguments:
    gates, x = draw.uniform(2, 70_004, low=0.98), draw.normal(2, 70_004)
    return {"gates": gates, "x": x, "initial": draw.normal(2), "reverse": True}


def per_step(draw: Draw, items: int = 2, length: int = 19) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "discount": draw.uniform(items, length, low=-1)}


def episodes(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    tensors = {"dones": draw.flags(items, length, true=0.2), "initial": draw.normal(items)}
    return per_step(draw, items, length) | tensors | {"dim": -1, "reverse": True}


def oscillation(draw: Draw, items: int = 2, length: int = 5) -> Arguments:
    return {"x": draw.normal(items, length), "x_imag": draw.normal(items, length), "discount": 0.6 - 0.7j}


def per_row(draw: Draw, items: int = 2, length: int = 19) -> Arguments:
    x, discount = draw.normal(items, length), draw.uniform(items, 1, low=0.5)
    return {"x": x, "discount": discount, "dones": draw.flags(items, length, true=0.2)}


def middle(draw: Draw) -> Arguments:
    return draw.normal(2, 7, 3), -0.7, 1


def time_major(draw: Draw) -> Arguments:
    x, discount = draw.normal(301, 130), draw.uniform(301, 130, low=0.9)
    return {"x": x, "discount": discount, "dim": 0, "reverse": True, "dones": draw.flags(301, 130, true=0.01)}


_X = torch.zeros(3, 4)

INFOS = [
    Info(
        linear_scan,
        usual=gated,
        full=continued,
        others=[
            varied(per_channel, reverse=True),
            varied(per_channel, log_gates=True, return_state=True),
            varied(logarithms, reverse=True),
            rotations,
            eigenvalues,
        ],
        large=[
            few_long_rows,
            varied(logarithms, items=1, length=140_001),
            varied(rotations, items=3, length=20_004),
            varied(eigenvalues, length=700, channels=70),
        ],
        refusals=[
            Refusal(ValueError, r"gates\.unsqueeze\(0\)", gates=torch.ones(4)),
            Refusal(ValueError, r"initial must .* \(3,\)", initial=torch.ones(4)),
            Refusal(TypeError, "initial must be a number or a tensor", initial=[1.0] * 3),
            Refusal(ValueError, r"resets\.unsqueeze\(0\)", resets=torch.ones(4)),
            Refusal(ValueError, "resets must hold whole.*`gates`", resets=_X + 0.5),
            Refusal(ValueError, "gates must be the logarithm of a finite", gates=710, log_gates=True),
            Refusal(ValueError, "gates must be finite", gates=complex(0, math.inf)),
        ],
        shardings={
            "..b,a.b,a.->a.b": varied(per_channel, items=5, channels=4),
            "..c,a.c,a.->a.c": varied(per_channel, items=5, channels=4, return_state=True),
            "a.,a.,a,a.->a.": varied(logarithms, items=5),
        },
        traits=dict.fromkeys(["x", "gates", "initial"], Trait.COMPLEX) | {"resets": Trait.FLAGS},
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
            varied(per_row, length=5, initial=2),
            oscillation,
        ],
        large=[varied(rows, items=9, length=5001, discount=0.99), time_major],
        refusals=[
            Refusal(TypeError, "x must be a tensor", x=[1.0]),
            Refusal(TypeError, "x must be float16.*float8", x=_X.to(torch.float8_e5m2)),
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
            ),
            "a.,a.,a.,a->a.": varied(episodes, items=5),
        },
        traits=dict.fromkeys(["x", "discount", "initial"], Trait.COMPLEX) | {"dones": Trait.FLAGS},
    ),
    *advantages.INFOS,
    *filters.INFOS,
]
