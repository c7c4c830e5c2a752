"""The records of the histograms."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.histogram.api import embedding_histogram_loss, histogram_loss, soft_histogram

_NODES = {"bins": 5, "low": -2.1, "high": 2.2}


def values(draw: Draw, items: int = 3, length: int = 23) -> Arguments:
    return {"x": draw.normal(items, length), **_NODES}


def weighted(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return {"x": draw.normal(items, length), **_NODES, "weight": draw.normal(items, length), "dim": -1}


def columns(draw: Draw, length: int = 11, items: int = 3) -> Arguments:
    return {"x": draw.normal(length, items), **_NODES, "weight": draw.normal(length, 1), "dim": 0}


def short_rows(draw: Draw) -> Arguments:
    return {"x": draw.normal(700, 50, 3), **_NODES, "dim": 1}


def shared_weights(draw: Draw) -> Arguments:
    return {"x": draw.normal(2, 9001), **_NODES, "weight": draw.normal(1, 9001), "dim": 1}


def sides(draw: Draw, items: int = 3, length: int = 7) -> Arguments:
    return draw.uniform(items, length, low=-1), draw.uniform(items, length, low=-1)


def unequal(draw: Draw, positives: int = 13, negatives: int = 35) -> Arguments:
    return 3 * draw.normal(positives) + 1, 3 * draw.normal(negatives)


def two_classes(draw: Draw, items: int = 5, length: int = 3) -> Arguments:
    return draw.normal(items, length), draw.uniform(items).argsort() % 2


def labelled(draw: Draw, items: int = 18, length: int = 3, classes: int = 3) -> Arguments:
    return draw.normal(items, length), draw.integers(items, high=classes)


def int32_labels(draw: Draw) -> Arguments:
    return draw.normal(200, 16), draw.integers(200, high=5).int()


_X = torch.zeros(3, 4)
_RANGE = dict.fromkeys(["low", "high"], Trait.NUMBER)

INFOS = [
    Info(
        soft_histogram,
        usual=varied(values, length=9, low=-1.1, high=1.2, dim=-1),
        full=weighted,
        others=[
            varied(values, bins=7, low=-1.3, high=1.6),
            varied(columns, low=-1.1, high=0.8),
            varied(weighted, items=2, length=21, bins=37),
        ],
        large=[
            varied(short_rows, bins=33),
            varied(values, items=1, length=200_001, bins=10),
            varied(weighted, length=20_001, bins=1000),
            varied(shared_weights, bins=3000),
            varied(values, items=1, length=9001, bins=65_536, low=-41.0, high=43.0),
        ],
        refusals=[
            Refusal(ValueError, "bins must be from 2 to 65536, got 1", bins=1),
            Refusal(TypeError, "bins must be an int", bins=2.5),
            Refusal(ValueError, "high must be above low", low=1, high=1),
            Refusal(ValueError, "low must be finite", low=-float("inf")),
            Refusal(ValueError, r"weight\.unsqueeze\(0\)", weight=torch.ones(4)),
        ],
        shardings={
            "na,n.->a.": varied(columns, length=5, items=4),
            "nm,->.": lambda draw: {"x": draw.normal(5, 4), **_NODES, "weight": draw.normal()},
        },
        traits=_RANGE,
    ),
    Info(
        histogram_loss,
        usual=sides,
        full=varied(sides, bins=21, low=-1.04, high=1.01),
        others=[varied(unequal, bins=9)],
        large=[
            varied(unequal, positives=7001, negatives=70_001),
            varied(sides, items=1, length=50_000, bins=30_000),
        ],
        refusals=[
            Refusal(ValueError, "bins must be from 2 to 65536", bins=10**9),
            Refusal(ValueError, "negative must be on the input's device", negative=_X.to("meta")),
            Refusal(TypeError, "negative must hold similarities, not labels", negative=_X > 0),
            Refusal(ValueError, "positive must hold similarities, not labels", positive=_X.long()),
        ],
        shardings={"..,.->": varied(lambda draw: (draw.normal(4, 2), draw.normal(5)), bins=7)},
        traits={"positive": Trait.NO_LABELS, "negative": Trait.NO_LABELS | Trait.OWN_SHAPE, **_RANGE},
    ),
    Info(
        embedding_histogram_loss,
        usual=two_classes,
        full=varied(two_classes, bins=6),
        others=[varied(labelled, bins=7)],
        large=[varied(labelled, items=1101, length=150, classes=40), varied(int32_labels, bins=1001)],
        refusals=[
            Refusal(ValueError, "the embeddings come first", embeddings=_X[:, 0], labels=_X),
            Refusal(ValueError, r"embeddings must have shape \(B, d\)", embeddings=_X[0]),
            Refusal(ValueError, r"labels must have shape \(3,\)", labels=_X[:, :1]),
            Refusal(TypeError, "labels must be an integer tensor", labels=list("abc")),
            Refusal(ValueError, "labels must be on the CPU or", labels=_X[:, 0].to("meta")),
            Refusal(ValueError, "bins must be from 2 to 65536, got 0", bins=0),
        ],
        shardings={"..,.->": varied(two_classes, items=7, length=4, bins=7)},
        traits={"labels": Trait.REAL | Trait.EXACT_SHAPE},
        largest_size=320,
        huge_sizes=None,
    ),
]
