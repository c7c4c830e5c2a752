"""The records of the histograms."""

from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.histogram.api import soft_histogram, soft_joint_histogram
from gradops.ops.histogram.information.api import mutual_information
from gradops.ops.histogram.loss.api import histogram_loss
from gradops.ops.histogram.pairs.api import embedding_histogram_loss

_NODES = {"bins": 5, "low": -2.1, "high": 2.2}


def values(draw: Draw, items: int = 3, length: int = 23) -> Arguments:
    return {"x": draw.normal(items, length), **_NODES}


def weighted(draw: Draw, items: int = 3, length: int = 4) -> dict[str, Any]:
    return {"x": draw.normal(items, length), **_NODES, "weight": draw.normal(items, length), "dim": -1}


def columns(draw: Draw, length: int = 11, items: int = 3) -> Arguments:
    return {"x": draw.normal(length, items), **_NODES, "weight": draw.normal(length, 1), "dim": 0}


def short_rows(draw: Draw) -> Arguments:
    return {"x": draw.normal(700, 50, 3), **_NODES, "dim": 1}


def shared_weights(draw: Draw) -> Arguments:
    return {"x": draw.normal(2, 9001), **_NODES, "weight": draw.normal(1, 9001), "dim": 1}


def with_everything(draw: Draw, items: int = 3, length: int = 4) -> dict[str, Any]:
    return {**weighted(draw, items, length), "mask": draw.flags(items, length), "window": "cubic"}


def learned_range(draw: Draw, items: int = 3, length: int = 13) -> Arguments:
    ends = {"low": draw.uniform(low=-1.7, high=-1.1), "high": draw.uniform(low=1.1, high=1.7)}
    return {"x": draw.normal(items, 2, length), "bins": 6, **ends, "dim": (0, 2), "window": "cubic"}


def related(draw: Draw, items: int = 3, length: int = 23) -> dict[str, Any]:
    x = draw.normal(items, length)
    return {"x": x, "y": x.cos() + draw.normal(items, length) / 2}


def masked_pairs(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return {**related(draw, items, length), "dim": -1, "mask": draw.flags(items, length)}


def weighted_pairs(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return {**with_everything(draw, items, length), "y": draw.normal(items, length)}


def against_one_image(draw: Draw, items: int = 2, length: int = 6) -> Arguments:
    return {"x": draw.normal(items, length, 5), "y": draw.normal(1, length, 5), "dim": (1, 2)}


def learned_ranges(draw: Draw, items: int = 5, length: int = 9) -> Arguments:
    return {**related(draw, items, length), "bins": 4, "low": draw.uniform(low=-1.7, high=-1.1), "high": 1.9}


def sides(draw: Draw, items: int = 3, length: int = 7) -> Arguments:
    return draw.uniform(items, length, low=-1), draw.uniform(items, length, low=-1)


def unequal(draw: Draw, positives: int = 13, negatives: int = 35) -> Arguments:
    return 3 * draw.normal(positives) + 1, 3 * draw.normal(negatives)


def learned_end(draw: Draw) -> Arguments:
    return {
        "positive": 3 * draw.normal(4, 2),
        "negative": draw.normal(5),
        "bins": 7,
        "low": -2 - draw.uniform(),
    }


def two_classes(draw: Draw, items: int = 5, length: int = 3) -> Arguments:
    return draw.normal(items, length), draw.uniform(items).argsort() % 2


def labelled(draw: Draw, items: int = 18, length: int = 3, classes: int = 3) -> Arguments:
    return draw.normal(items, length), draw.integers(items, high=classes)


def with_references(draw: Draw, items: int = 5, length: int = 3, references: int = 7) -> Arguments:
    (embeddings, labels), (others, other_labels) = (
        two_classes(draw, each, length) for each in (items, references)
    )
    return {
        "embeddings": embeddings,
        "labels": labels,
        "references": others,
        "reference_labels": other_labels,
    }


def int32_labels(draw: Draw) -> Arguments:
    return draw.normal(200, 16), draw.integers(200, high=5).int()


_X = torch.zeros(3, 4)
_JOINT_REFUSALS = [
    Refusal(ValueError, "bins must be from 2 to 1024, got 1025", bins=(5, 1025)),
    Refusal(ValueError, "bins must be one value or a pair", bins=(5, 5, 5)),
    Refusal(ValueError, "high must be above low", low=(0, 1), high=1),
    Refusal(ValueError, r"pass low=\(0, -1\) and high=\(1, 1\)", low=(0, 1), high=(-1, 1)),
    Refusal(ValueError, r"y\.unsqueeze\(0\)", y=torch.ones(4)),
    Refusal(ValueError, r"y must have sizes equal to x's \(3, 4\) or 1", y=_X.T),
    Refusal(ValueError, "window must be 'linear' or 'cubic'", window="gaussian"),
]

INFOS = [
    Info(
        soft_histogram,
        usual=varied(values, length=9, low=-1.1, high=1.2, dim=-1),
        full=with_everything,
        others=[
            varied(values, bins=7, low=-1.3, high=1.6),
            varied(columns, low=-1.1, high=0.8),
            varied(weighted, items=2, length=21, bins=37),
            varied(values, items=1, bins=300, window="cubic"),
            learned_range,
        ],
        large=[
            varied(short_rows, bins=33),
            varied(values, items=1, length=200_001, bins=10),
            varied(weighted, length=20_001, bins=1000),
            varied(shared_weights, bins=3000),
            varied(with_everything, items=2, length=40_001, bins=101),
            varied(weighted, items=3001, length=51, bins=51),
            varied(values, items=1, length=9001, bins=65_536, low=-41.0, high=43.0),
        ],
        refusals=[
            Refusal(ValueError, "bins must be from 2 to 65536, got 1", bins=1),
            Refusal(TypeError, "bins must be an int", bins=2.5),
            Refusal(ValueError, "high must be above low", low=1, high=1),
            Refusal(ValueError, "low must be finite", low=-float("inf")),
            Refusal(ValueError, r"weight\.unsqueeze\(0\)", weight=torch.ones(4)),
            Refusal(ValueError, "dim must name at least one dimension, and none twice", dim=(1, -1)),
            Refusal(ValueError, "high must be above low", low=torch.tensor(2.0), high=torch.tensor(1.0)),
        ],
        shardings={
            "na,n.->a.": varied(columns, length=5, items=4),
            "nm,->.": lambda draw: {"x": draw.normal(5, 4), **_NODES, "weight": draw.normal()},
            "nam,,->a.": varied(learned_range, items=5, length=4),
            "an,n->a.": lambda draw: {"x": draw.normal(4, 5), **_NODES, "dim": 1, "mask": draw.flags(5)},
        },
    ),
    Info(
        soft_joint_histogram,
        usual=varied(related, length=9, bins=(4, 3), low=-1.1, high=(1.2, 1.4), dim=-1),
        full=weighted_pairs,
        others=[
            varied(related, items=1, length=41, bins=(3, 5), low=-1.3, high=1.6, window="cubic"),
            varied(against_one_image, bins=(17, 19), low=-1.3, high=1.6),
            varied(weighted_pairs, items=2, length=9, bins=(5, 7), window="linear"),
            learned_ranges,
        ],
        large=[
            varied(related, items=1, length=200_001, bins=32, low=-2.1, high=2.2, window="cubic"),
            varied(weighted_pairs, items=2, length=20_001, bins=(30, 40)),
            varied(related, items=2, length=70_001, bins=128, low=-2.1, high=2.2, dim=-1),
        ],
        refusals=_JOINT_REFUSALS,
        shardings={
            "an,an,an,an->a..": varied(weighted_pairs, items=4, length=5),
            "nm,nm,->..": varied(learned_ranges, length=4),
        },
        traits={"y": Trait.OWN_SHAPE},
        most_dimensions=63,
    ),
    Info(
        mutual_information,
        usual=varied(related, length=9, bins=4, dim=-1),
        full=varied(masked_pairs, **_NODES, window="cubic", normalized=True),
        others=[
            varied(related, items=1, length=41, bins=(3, 5), window="linear"),
            varied(masked_pairs, length=21, bins=6, low=(-1.3, None), normalized=True),
            varied(against_one_image, bins=(17, 19)),
            learned_ranges,
        ],
        large=[
            varied(related, items=1, length=200_001),
            varied(masked_pairs, items=70, length=1001, bins=16, window="linear"),
            varied(related, items=2, length=70_001, bins=(100, 128), dim=-1, normalized=True),
        ],
        refusals=_JOINT_REFUSALS,
        shardings={
            "a.,a.,a.->a": varied(masked_pairs, items=5, length=9, bins=4),
            "a.,a.,->a": varied(learned_ranges, dim=1),
        },
        traits={"y": Trait.OWN_SHAPE},
        most_dimensions=63,
    ),
    Info(
        histogram_loss,
        usual=sides,
        full=varied(sides, bins=21, low=-1.04, high=1.01),
        others=[varied(unequal, bins=9), learned_end],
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
        shardings={
            "..,.->": varied(lambda draw: (draw.normal(4, 2), draw.normal(5)), bins=7),
            "..,.,->": learned_end,
        },
        traits={"positive": Trait.NO_LABELS, "negative": Trait.NO_LABELS | Trait.OWN_SHAPE},
    ),
    Info(
        embedding_histogram_loss,
        usual=two_classes,
        full=varied(with_references, bins=6),
        others=[varied(labelled, bins=7), varied(with_references, items=18, references=19, bins=7)],
        large=[
            varied(labelled, items=1101, length=150, classes=40),
            varied(int32_labels, bins=1001),
            varied(with_references, items=300, length=40, references=5001),
            varied(with_references, items=70, length=150, references=333, bins=200),
        ],
        refusals=[
            Refusal(ValueError, "the embeddings come first", embeddings=_X[:, 0], labels=_X),
            Refusal(ValueError, r"embeddings must have shape \(B, d\)", embeddings=_X[0]),
            Refusal(ValueError, r"labels must have shape \(3,\)", labels=_X[:, :1]),
            Refusal(TypeError, "labels must be an integer tensor", labels=list("abc")),
            Refusal(ValueError, "labels must be on the CPU or", labels=_X[:, 0].to("meta")),
            Refusal(ValueError, "bins must be from 2 to 65536, got 0", bins=0),
            Refusal(ValueError, "reference_labels must be given with references", references=_X),
            Refusal(ValueError, "references must be given with reference_labels", reference_labels=[0]),
            Refusal(
                ValueError,
                "references must have shape \\(M, 4\\)",
                references=_X.T,
                reference_labels=[0] * 4,
            ),
        ],
        shardings={
            "..,.->": varied(two_classes, items=7, length=4, bins=7),
            "..,.,..,.->": varied(with_references, bins=7),
        },
        traits={
            "labels": Trait.REAL | Trait.EXACT_SHAPE,
            "references": Trait.OWN_SHAPE | Trait.NEEDED,
            "reference_labels": Trait.REAL | Trait.EXACT_SHAPE | Trait.NEEDED,
        },
        largest_size=320,
        huge_sizes=None,
    ),
]
