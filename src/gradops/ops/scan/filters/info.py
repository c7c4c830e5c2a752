"""The records of the filters."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.scan.filters.api import MOST_DIMENSIONS, lfilter, sosfilt


def _stable(draw: Draw, *batch: int, order: int) -> Tensor:
    """a[0] outweighs the others together, which keeps the poles inside the unit circle."""
    first, others = draw.uniform(*batch, 1, low=1.1, high=1.9), draw.uniform(*batch, order, low=-1)
    return torch.cat([first, others / max(order, 1)], -1)


def per_row(draw: Draw, items: int = 2, length: int = 12, taps: int = 3, poles: int = 2) -> dict[str, Any]:
    x, b = draw.normal(items, length), draw.normal(items, taps)
    return {"x": x, "b": b, "a": _stable(draw, items, order=poles)}


def continued(draw: Draw, items: int = 2, length: int = 12) -> Arguments:
    """Its a is positive, since the tests take every number between a's extremes to be valid as a[0]."""
    call, initial = per_row(draw, items, length), draw.normal(items, 2)
    return call | {"a": call["a"].abs(), "dim": -1, "initial": initial, "return_state": True}


def shared(draw: Draw, items: int = 2, length: int = 7, taps: int = 2, poles: int = 3) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "b": draw.normal(taps), "a": _stable(draw, order=poles)}


def per_channel(draw: Draw, items: int = 2, channels: int = 3) -> Arguments:
    x, b, a = draw.normal(items, 5, channels), draw.normal(1, channels, 2), _stable(draw, order=1)
    return {"x": x, "b": b, "a": a, "dim": 1, "initial": draw.normal(items, 1, 1), "return_state": True}


def cascade(draw: Draw, items: int = 3, length: int = 12, count: int = 2) -> dict[str, Any]:
    sections = torch.cat([draw.normal(items, count, 3), _stable(draw, items, count, order=2)], -1)
    return {"x": draw.normal(items, length), "sections": sections}


def continued_cascade(draw: Draw, items: int = 2, length: int = 6) -> Arguments:
    initial = draw.normal(items, 2, 2)
    return cascade(draw, items, length) | {"dim": -1, "initial": initial, "return_state": True}


def shared_cascade(draw: Draw, items: int = 2, length: int = 5) -> Arguments:
    return {"x": draw.normal(length, items), "sections": cascade(draw, 1, count=3)["sections"][0], "dim": 0}


_DATA = Trait.OWN_SHAPE | Trait.ON_HOST

INFOS = [
    Info(
        lfilter,
        usual=per_row,
        full=continued,
        others=[shared, per_channel, varied(shared, taps=11, poles=0), varied(shared, taps=1, poles=9)],
        large=[
            varied(continued, items=4, length=262_148),
            varied(shared, items=3, length=5001, taps=9, poles=8),
            varied(per_row, length=9001, taps=40),
            varied(per_row, length=1500, taps=34, poles=33),
        ],
        refusals=[
            Refusal(ValueError, r"a\[0\] must not be 0", a=[0.0, 1.0]),
            Refusal(ValueError, r"b must have shape \(taps,\), or \(3, taps\)", b=torch.ones(2, 3)),
            Refusal(ValueError, "a must have shape .* taps at least 1", a=[]),
            Refusal(ValueError, r"initial must have shape \(2,\), or \(3, 2\)", initial=torch.ones(2, 3)),
            Refusal(TypeError, "b must be float16.*complex", b=[1j]),
        ],
        shardings={"a.b,.b.,.,a..->a.b": varied(per_channel, items=5, channels=4, return_state=False)},
        traits=dict.fromkeys(["b", "a", "initial"], _DATA),
        most_dimensions=MOST_DIMENSIONS,
    ),
    Info(
        sosfilt,
        usual=cascade,
        full=continued_cascade,
        others=[shared_cascade],
        large=[varied(continued_cascade, length=5001)],
        refusals=[
            Refusal(ValueError, r"a\[0\] must not be 0.*sections", sections=[[1, 0, 0, 0, 1, 0]]),
            Refusal(ValueError, r"sections must have shape \(sections, 6\)", sections=torch.ones(6)),
            Refusal(ValueError, r"initial must have shape .*\(3, 2, 2\)", initial=torch.ones(2, 3, 2)),
        ],
        shardings={"a.,a..->a.": varied(cascade, items=5), ".a,..->.a": varied(shared_cascade, items=4)},
        traits=dict.fromkeys(["sections", "initial"], _DATA),
        most_dimensions=MOST_DIMENSIONS,
        borrows_kernels=True,
    ),
]
