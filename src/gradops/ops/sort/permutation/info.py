"""The records of sorting by keys."""

from functools import partial
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import mask_of, rows
from gradops.ops.sort.permutation.api import soft_permutation, soft_sort_by


def learned(draw: Draw, items: int = 3, length: int = 4) -> dict[str, Any]:
    keys, strength = draw.normal(items, length), draw.uniform(items, 1, low=1.1, high=1.9)
    return {"keys": keys, "strength": strength, "descending": False, "mask": mask_of(draw, items, length)}


def masked(draw: Draw, items: int = 2, length: int = 7) -> Arguments:
    return {"keys": draw.normal(items, length), "mask": draw.flags(items, length, true=0.9)}


def pairs(draw: Draw, items: int = 3, length: int = 11) -> Arguments:
    return {"keys": draw.normal(items, length), "values": draw.normal(items, length)}


def learned_pairs(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return learned(draw, items, length) | {"values": draw.normal(items, length), "dim": -1}


def columns(draw: Draw, length: int = 9, features: int = 3) -> Arguments:
    keys, values = draw.normal(length, 2), draw.normal(length, 2, features)
    return {"keys": keys, "values": values, "dim": 0, "descending": True, "mask": draw.flags(length, 2)}


_X = torch.zeros(3, 4)
_REFUSALS = [
    Refusal(ValueError, "strength must be at least 0, got -1", strength=-1),
    Refusal(ValueError, "strength must have size 1 along dim", strength=_X + 1),
    Refusal(ValueError, "strength tensor must be positive", strength=torch.zeros(3, 1)),
    Refusal(TypeError, "descending must be True or False", descending="yes"),
]
_info = partial(Info, most_dimensions=63)

INFOS = [
    _info(
        soft_permutation,
        usual=varied(rows, length=7),
        full=learned,
        others=[varied(masked, descending=True)],
        large=[varied(masked, length=150)],
        refusals=_REFUSALS,
        shardings={
            "ab.,a..,.->ab..": lambda draw: (
                {"keys": draw.normal(5, 2, 3), "strength": draw.uniform(5, 1, 1, low=0.5)}
                | {"mask": torch.tensor([1, 0, 1], device=draw.device)}
            )
        },
        largest_size=129,
        borrows_kernels=True,
    ),
    _info(
        soft_sort_by,
        usual=pairs,
        huge_sizes=None,
        full=learned_pairs,
        others=[columns, varied(pairs, items=1, length=40, strength=3.137), varied(pairs, strength=0)],
        large=[
            varied(pairs, items=70, length=100),
            varied(pairs, length=900, strength=1.137),
            varied(columns, length=2500),
            varied(columns, length=70, features=130, strength=1.137),
        ],
        refusals=[
            *_REFUSALS,
            Refusal(ValueError, r"values must have the keys' shape \(3, 4\), or that and", values=_X[:, :1]),
        ],
        shardings={
            "a.b,a.b.,a..->a.b.": lambda draw: (
                {"keys": draw.normal(5, 3, 2), "values": draw.normal(5, 3, 2, 2), "dim": 1}
                | {"strength": draw.uniform(5, 1, 1, low=0.5)}
            )
        },
        traits={"values": Trait.OWN_SHAPE},
    ),
]
