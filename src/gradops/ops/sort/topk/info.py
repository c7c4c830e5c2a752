"""The record of top-k. No sample has `hard`, whose gradient is by design not that of its values."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import mask_of, rows
from gradops.ops.sort.topk.api import soft_topk_mask


def top(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    x, strength = draw.normal(items, length), draw.uniform(items, 1, low=1.1, high=1.9)
    mask, k = mask_of(draw, items, length), draw.integers(items, low=2, high=6) / 2
    return {"x": x, "k": k, "dim": -1, "strength": strength, "mask": mask, "largest": True, "hard": False}


def shared_mask(draw: Draw) -> Arguments:
    x, k = draw.normal(3, 9), 1.5 * draw.integers(3, low=1, high=4)
    return {"x": x, "k": k, "strength": draw.uniform(low=0.7), "mask": draw.flags(9), "largest": False}


INFOS = [
    Info(
        soft_topk_mask,
        usual=varied(rows, k=2.5),
        full=top,
        others=[shared_mask],
        large=[
            varied(rows, items=1100, length=64, k=8, strength=0.37),
            varied(rows, length=2500, k=100.3, strength=0.37),
            varied(top, items=2, length=40_000, largest=False),
        ],
        refusals=[
            Refusal(ValueError, "k must be at least 0, got -1", k=-1),
            Refusal(ValueError, "k must be at least 0, got -2", k=torch.tensor([1, -2, 3])),
            Refusal(ValueError, r"for each row, \(3,\), got shape \(4,\)", k=torch.ones(4)),
            Refusal(ValueError, "strength tensor must be positive", strength=torch.zeros(3, 1)),
            Refusal(TypeError, "hard must be True or False", hard="yes"),
        ],
        shardings={"a.b,ab->a.b": lambda draw: (draw.normal(5, 4, 2), 3 * draw.uniform(5, 2, low=0.5), 1)},
        traits={"k": Trait.CONSTANT | Trait.PER_ROW | Trait.FLOAT8},
        most_dimensions=63,
    )
]
