"""The records of gather and select. On a GPU a stray index ends the process, so `full` has a fill."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.gather.api import gather, select
from gradops.ops.gather.segments import info as segments
from gradops.ops.samples import rows


def picks(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return draw.normal(items, length), draw.integers(items, 7, high=max(length, 1))


def choices(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return draw.normal(items, length), draw.integers(items, high=max(length, 1))


def table(draw: Draw, entries: int = 5, width: int = 3, items: int = 3) -> Arguments:
    return draw.normal(entries, width), draw.integers(items, 7, high=entries)


def tokens(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return draw.normal(5000, 64), draw.integers(items, length, high=5000)


def middle(draw: Draw, items: int = 2) -> Arguments:
    return draw.normal(items, 3, 4, 2), draw.integers(items, 5, high=4).int()


def strays(draw: Draw) -> Arguments:
    return draw.normal(3, 4), draw.integers(3, 9, low=-2, high=6)


def stray_slices(draw: Draw) -> Arguments:
    return draw.normal(3, 4, 3, 2), draw.integers(3, 4, low=-1, high=3)


def skewed(draw: Draw) -> Arguments:
    return draw.normal(50, 131), draw.integers(5001, high=7) ** 2


def long_batches(draw: Draw, width: int = 8) -> Arguments:
    return draw.normal(3, 2, 40_000, width), draw.integers(3, 6000, low=-20, high=210) ** 2 - 9


def elements(draw: Draw) -> Arguments:
    return draw.normal(5, 70_000), draw.integers(5, 17_001, high=264) ** 2


_X = torch.zeros(3, 4)
_TRAITS = {"x": Trait.COMPLEX | Trait.FLOAT8, "index": Trait.OWN_SHAPE, "fill_value": Trait.NUMBER}

INFOS = [
    Info(
        gather,
        usual=varied(picks, batch_dims=1),
        full=varied(picks, dim=1, batch_dims=1, fill_value=1),
        others=[table, varied(middle, dim=2, batch_dims=1), varied(strays, batch_dims=-1, fill_value=-2.5)],
        large=[
            skewed,
            varied(table, entries=300, width=1200, items=10),
            varied(long_batches, dim=2, batch_dims=1, fill_value=0),
            varied(long_batches, width=3, dim=2, batch_dims=1, fill_value=0),
            varied(elements, batch_dims=-1),
        ],
        ragged=tokens,
        refusals=[
            Refusal(IndexError, r"index must be in \[0, 3\), got 3", index=[0, 3], batch_dims=0),
            Refusal(IndexError, r"index must be in \[0, 0\)", x=_X[:, :0]),
            Refusal(TypeError, "index must hold integers, got torch.float32", index=[0.5]),
            Refusal(TypeError, "index must hold integers, got torch.bool", index=_X.bool()),
            Refusal(TypeError, "index must be an integer tensor", index=[[0], [1, 2]]),
            Refusal(ValueError, r"batch_dims must be in \[-2, 2\]", batch_dims=3),
            Refusal(ValueError, "a value of torch.float32", x=_X * 1j, fill_value=1e300j),
            Refusal(ValueError, "dim must come after", dim=0),
            Refusal(ValueError, "fill_value must be a value of torch.uint8", x=_X.byte(), fill_value=-1),
        ],
        shardings={
            ".d,ab->abd": varied(table, entries=6, width=5, items=4),
            "pm.s,pz->pmzs": varied(middle, items=5, dim=-2, batch_dims=-1, fill_value=0),
        },
        traits=_TRAITS,
    ),
    Info(
        select,
        usual=choices,
        full=varied(choices, fill_value=1),
        others=[varied(stray_slices, fill_value=0)],
        refusals=[
            Refusal(IndexError, "got -1. If it marks padding, pass `fill_value`", index=[0, -1, 2]),
            Refusal(IndexError, r"index must be in \[0, 0\)", x=_X[:, :0]),
            Refusal(ValueError, "must share their first 1 sizes", index=[0, 1]),
            Refusal(ValueError, "x needs a dimension to index", index=_X.long()),
        ],
        shardings={
            "ab.,ab->ab": lambda draw: (draw.normal(5, 2, 3), draw.integers(5, 2, high=3)),
            "a.->a": varied(rows, items=5, length=3, index=[2, 0, 1, 1, 2]),
        },
        traits=_TRAITS,
    ),
    *segments.INFOS,
]
