"""The records of the retrieval metrics."""

from functools import partial
from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.retrieval.api import soft_average_precision, soft_ndcg
from gradops.ops.samples import mask_of


def graded(draw: Draw, items: int = 3, length: int = 7) -> Arguments:
    return draw.normal(items, length), draw.integers(items, length, high=4)


def _every_option(draw: Draw, items: int, length: int) -> dict[str, Any]:
    scores, temperature = draw.normal(items, length), draw.uniform(items, 1, low=0.6, high=1.4)
    return {"scores": scores, "dim": -1, "temperature": temperature, "mask": mask_of(draw, items, length)}


def padded_grades(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return _every_option(draw, items, length) | {"relevance": draw.integers(items, length, high=3), "k": 2}


def padded_flags(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return _every_option(draw, items, length) | {"relevant": draw.integers(items, length, high=2)}


def shared_columns(draw: Draw) -> Arguments:
    return draw.normal(9, 2), draw.flags(9, 1, true=0.5), 0


def sparse(draw: Draw, items: int = 3, length: int = 7) -> Arguments:
    return draw.normal(items, length), draw.flags(items, length, true=0.3)


def _refusals(name: str) -> list[Refusal]:
    x = torch.zeros(3, 4)
    return [
        Refusal(ValueError, "squeeze its last dimension", scores=x[:, :1]),
        Refusal(ValueError, "dim must have at most", scores=torch.zeros(1).expand(2**31)),
        Refusal(ValueError, rf"{name}\.unsqueeze\(0\)", **{name: x[0]}),
        Refusal(ValueError, f"{name} must have the scores' 4 entries", **{name: x[:, :1]}),
        Refusal(ValueError, f"got -1. If that marks padding, pass `mask={name} >= 0`", **{name: x - 1}),
        Refusal(ValueError, "temperature must be positive, and fit", temperature=0),
        Refusal(ValueError, "temperature must be positive and within", temperature=x[:, :1]),
        Refusal(ValueError, "temperature must have size 1 along dim", temperature=x + 1),
    ]


def _shared_by_heads(draw: Draw, name: str) -> Arguments:
    scores, relevance = draw.normal(5, 2, 6), draw.integers(5, 1, 6, high=3)
    return {"scores": scores, name: relevance, "temperature": draw.uniform(1, 2, 1, low=0.5)}


_info = partial(Info, most_dimensions=63, huge_sizes={"length": 31}, huge_backward=False)
_LABELS = Trait.REAL | Trait.WHOLE_ROWS

INFOS = [
    _info(
        soft_ndcg,
        usual=varied(sparse, k=3),
        full=padded_grades,
        others=[graded, varied(shared_columns, k=3, temperature=0.3)],
        large=[
            varied(padded_grades, items=300, length=40, k=10),
            varied(padded_grades, items=130, length=100, k=10),
            varied(graded, items=2, length=1500, k=1100, temperature=0.1),
        ],
        ragged=varied(padded_grades, k=10),
        refusals=[
            *_refusals("relevance"),
            Refusal(ValueError, "relevance must hold finite numbers", relevance=torch.ones(3, 4) / 0),
            Refusal(ValueError, "k must be at least 1", k=0),
            Refusal(TypeError, "k must be an int", k=2.5),
        ],
        shardings={"ab.,a..,.b.->ab": varied(lambda draw: _shared_by_heads(draw, "relevance"), k=3)},
        traits={"relevance": _LABELS},
    ),
    _info(
        soft_average_precision,
        usual=sparse,
        full=padded_flags,
        large=[varied(padded_flags, items=300, length=40), varied(sparse, items=2, length=1500)],
        refusals=[
            *_refusals("relevant"),
            Refusal(ValueError, "relevant must hold bools or whole", relevant=torch.ones(3, 4) / 2),
        ],
        shardings={"ab.,a..,.b.->ab": lambda draw: _shared_by_heads(draw, "relevant")},
        traits={"relevant": _LABELS},
    ),
]
