"""The records of sorting and ranking.

The strengths here pool some neighbours and not others, and put no half-precision input on a kink.
"""

from functools import partial
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw, Recipe
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import mask_of, rows
from gradops.ops.sort.api import isotonic_regression, soft_rank, soft_sort
from gradops.ops.sort.permutation import info as permutation
from gradops.ops.sort.quantile import soft_quantile
from gradops.ops.sort.spearman import spearman
from gradops.ops.sort.topk import info as top_k


def masked(draw: Draw, items: int = 2, length: int = 11) -> Arguments:
    return {"x": draw.normal(items, length), "mask": draw.flags(items, length, true=0.9)}


def learned(draw: Draw, items: int = 3, length: int = 4) -> dict[str, Any]:
    x, strength = draw.normal(items, length), draw.uniform(items, 1, low=1.1, high=1.9)
    return {"x": x, "dim": -1, "strength": strength, "mask": mask_of(draw, items, length)}


def columns(strength: float) -> Recipe:
    def columns(draw: Draw) -> Arguments:
        x, strengths = draw.normal(21, 2), draw.uniform(1, 2, low=strength, high=2 * strength)
        return {"x": x, "dim": 0, "strength": strengths, "mask": draw.flags(21, 2), "descending": True}

    return varied(columns)


def one_level(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return learned(draw, items, length) | {"q": draw.integers(low=20, high=109) / 128, "keepdim": False}


def levels(draw: Draw) -> Arguments:
    return {"x": draw.normal(9, 2), "q": draw.integers(3, high=129) / 128, "dim": 0, "mask": draw.flags(9, 2)}


def tied(draw: Draw, items: int = 3, length: int = 11) -> Arguments:
    x, target = draw.normal(items, length), draw.integers(items, length, high=6)
    return {"prediction": x, "target": target, "mask": draw.flags(items, length)}


def scores(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    options = learned(draw, items, length)
    return {"prediction": options.pop("x"), "target": draw.normal(items, length), **options}


def weighted(draw: Draw, items: int = 3, length: int = 4) -> dict[str, Any]:
    return {"y": draw.normal(items, length), "weight": draw.uniform(items, length, low=0.5, high=2)}


def partly_weighted(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return {
        **weighted(draw, items, length),
        "dim": -1,
        "increasing": True,
        "mask": mask_of(draw, items, length),
    }


def padded(draw: Draw, items: int = 2, length: int = 19) -> Arguments:
    return {"y": draw.normal(items, length), "mask": draw.flags(items, length, true=0.5)}


def weighted_columns(draw: Draw) -> Arguments:
    return {"y": draw.normal(13, 2), "dim": 0, "weight": draw.uniform(13, 1, low=0.1), "increasing": False}


def staircase(draw: Draw) -> Arguments:
    steps = torch.arange(2500, device=draw.device) // 512
    return {"y": (16 * draw.normal(5, 2500)).round() / 16 + steps, "weight": draw.uniform(5, 2500, low=0.1)}


_LONG = {n: varied(masked, items=items, length=n) for items, n in ((70, 100), (5, 900), (3, 2500))}
_FULL = varied(learned, regularization="l2", descending=False, fill_value=-1.0)
_FILL = {"fill_value": Trait.NUMBER}
_X = torch.zeros(3, 4)
_info = partial(Info, most_dimensions=63)

INFOS = [
    _info(
        soft_rank,
        usual=masked,
        full=_FULL,
        traits=_FILL,
        others=[
            varied(rows, strength=0.237),
            varied(rows, strength=1.137, regularization="kl"),
            varied(rows, items=2, length=19, strength=0),
            varied(masked, length=19, regularization="kl", descending=True),
            columns(0.237),
            varied(columns(1.137), regularization="kl"),
        ],
        large=[
            *_LONG.values(),
            *[varied(long, regularization="kl", descending=True) for long in _LONG.values()],
            *[varied(long, strength=0.237 * (11 / n)) for n, long in _LONG.items()],
            *[varied(long, strength=1.137, regularization="kl") for long in _LONG.values()],
        ],
        refusals=[
            Refusal(ValueError, "strength must be at least 0, got -1", strength=-1),
            Refusal(ValueError, "strength must have size 1 along dim", strength=_X + 1),
            Refusal(ValueError, r"strength\.unsqueeze\(1\)", strength=torch.ones(3)),
            Refusal(ValueError, "regularization must be 'l2' or 'kl'", regularization="l1"),
            Refusal(TypeError, "dim must be an int, got str", dim="kl"),
            Refusal(TypeError, "descending must be True or False", descending="yes"),
            Refusal(ValueError, "dim must have at most", x=torch.zeros(1).expand(2**31)),
        ],
        shardings={
            "a.b,a..,.->a.b": lambda draw: (
                {"x": draw.normal(9, 3, 4), "dim": 1, "strength": draw.uniform(9, 1, 1, low=0.5)}
                | {"mask": torch.tensor([1, 0, 1], device=draw.device)}
            )
        },
    ),
    _info(
        soft_sort,
        usual=varied(rows, strength=3.137),
        full=_FULL,
        traits=_FILL,
        others=[
            varied(rows, items=2, length=9),
            varied(rows, strength=3.137, regularization="kl"),
            *[varied(columns(3.137), regularization=kind) for kind in ("l2", "kl")],
        ],
        large=[
            varied(_LONG[2500], fill_value=-1),
            *[varied(long, strength=3.137 * (n / 11)) for n, long in _LONG.items()],
            *[varied(long, strength=3.137 * (n / 11), regularization="kl") for n, long in _LONG.items()],
        ],
        refusals=[
            Refusal(ValueError, "strength must be finite", strength=float("inf")),
            Refusal(ValueError, "strength tensor must be positive", strength=torch.zeros(3, 1)),
            Refusal(TypeError, "mask must be bool or integer", mask=_X),
        ],
        shardings={
            ".a,,.a->.a": lambda draw: (
                {"x": draw.normal(6, 4), "dim": 0, "strength": draw.uniform(low=0.5)}
                | {"mask": draw.flags(6, 4), "regularization": "kl"}
            )
        },
    ),
    *top_k.INFOS,
    _info(
        soft_quantile,
        usual=varied(rows, q=0.3),
        full=varied(one_level, regularization="l2"),
        others=[varied(levels, strength=3.137), varied(levels, keepdim=True), varied(masked, q=0.5)],
        large=[varied(masked, items=300, length=100, q=0.9)],
        refusals=[
            Refusal(ValueError, r"q must be in \[0, 1\], got 1.5", q=1.5),
            Refusal(ValueError, r"q must be in \[0, 1\]", q=torch.tensor([0.5, -1])),
            Refusal(ValueError, "q must be a number, or a 0-d or 1-D", q=_X),
        ],
        shardings={
            "ab.,.->.ab": varied(lambda draw: (draw.normal(5, 2, 6), draw.uniform(2)), strength=2.0),
            ".a->.a": varied(rows, items=6, length=4, q=0.3, dim=0, keepdim=True),
        },
        traits={"q": Trait.CONSTANT | Trait.OWN_SHAPE | Trait.ON_HOST},
    ),
    _info(
        spearman,
        usual=varied(scores, length=11, strength=0.937),
        full=varied(scores, regularization="l2"),
        others=[
            varied(tied, strength=0.937),
            varied(scores, items=5, length=2, dim=0, strength=..., mask=...),
        ],
        large=[varied(tied, items=items, length=n) for items, n in ((70, 100), (5, 900), (3, 2500))],
        refusals=[
            Refusal(ValueError, r"target\.unsqueeze\(0\)", target=_X[0]),
            Refusal(ValueError, "squeeze its last dimension", prediction=_X[:, :1], mask=None),
            Refusal(
                ValueError, "must have several entries", prediction=_X[:, :1], target=_X[:, 0], mask=None
            ),
            Refusal(ValueError, "target must have the prediction's 4 entries", target=_X[:, :1]),
        ],
        shardings={
            "ab.,a..,.b.->ab": lambda draw: (
                {"prediction": draw.normal(5, 2, 6), "target": draw.normal(5, 1, 6)}
                | {"strength": draw.uniform(1, 2, 1, low=0.5)}
            )
        },
        traits={"target": Trait.WHOLE_ROWS | Trait.ON_HOST},
        huge_backward=False,
    ),
    _info(
        isotonic_regression,
        usual=varied(rows, length=23),
        full=partly_weighted,
        others=[weighted_columns, padded],
        large=[staircase, varied(padded, length=2500), varied(rows, length=5000)],
        refusals=[Refusal(ValueError, "weight must be at least 0", weight=_X - 1)],
        shardings={"a.,a.,a.->a.": varied(partly_weighted, items=1, length=6)},
    ),
    *permutation.INFOS,
]
