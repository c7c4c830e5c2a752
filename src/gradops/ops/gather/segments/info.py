"""The records of the segments' functions. Samples give a `size`, since finding it would wait for a GPU."""

from typing import Any

import torch
from torch import Tensor

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.gather.segments.api import (
    gather_reduce,
    segment_log_softmax,
    segment_reduce,
    segment_softmax,
)

SIZE = 5


def _ids(draw: Draw, entries: int, size: int = SIZE) -> Tensor:
    """The last segment is empty."""
    return draw.integers(entries, high=size - 1)


def rows(draw: Draw, items: int = 3, length: int = 11) -> Arguments:
    return {"x": draw.normal(items, length), "segments": _ids(draw, length), "dim": 1, "size": SIZE}


def messages(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    return {"x": draw.normal(items * length, 8), "segments": _ids(draw, items * length, 300), "size": 300}


def heads(draw: Draw) -> Arguments:
    return {
        "x": draw.normal(2, 9, 2, 2),
        "segments": torch.arange(9, device=draw.device) % 3,
        "dim": 1,
        "size": 3,
    }


def skewed(draw: Draw, width: int = 131) -> Arguments:
    return {"x": draw.normal(5001, width), "segments": draw.integers(5001, high=7) ** 2, "size": 40}


def tiny_segments(draw: Draw) -> Arguments:
    return {
        "x": draw.normal(2, 70_001, 2),
        "segments": draw.integers(70_001, high=90_000),
        "dim": 1,
        "size": 90_000,
    }


def graph(draw: Draw, items: int = 3, length: int = 4) -> Arguments:
    """A table of `items` rows, which are `length` wide."""
    entries = 9 if items else 0
    index, segments = draw.integers(entries, high=max(items, 1)), _ids(draw, entries)
    return {
        "x": draw.normal(items, length),
        "index": index,
        "segments": segments,
        "weight": draw.normal(entries),
        "size": SIZE,
    }


def bags(draw: Draw, items: int = 3, length: int = 4, width: int = 64) -> Arguments:
    entries = items * length
    index, segments = draw.integers(entries, high=5000), _ids(draw, entries, items + 1)
    return {
        "x": draw.normal(5000, width),
        "index": index,
        "segments": segments,
        "weight": draw.normal(entries),
        "size": items,
    }


def attention(draw: Draw, nodes: int = 4, edges: int = 9, width: int = 2) -> Arguments:
    """No segment is empty."""
    index, segments = draw.integers(edges, high=nodes), torch.arange(edges, device=draw.device) ** 2 % 7 % 3
    return {
        "x": draw.normal(nodes, 3, width),
        "index": index,
        "segments": segments,
        "weight": draw.normal(edges, 3),
        "size": 3,
    }


_X = torch.zeros(3, 4)
_IDS = Trait.INDEX | Trait.EXACT_SHAPE
_REFUSALS = [
    Refusal(IndexError, "segments must be from 0 to size - 1 = 4, got 5", segments=[0, 1, 2, 5]),
    Refusal(
        IndexError,
        "segments must be from 0 to size - 1, got -1. If it marks padding",
        segments=[0, 1, 2, -1],
        size=None,
    ),
    Refusal(ValueError, "an id for each of the 4 entries of x along dim, got 3", segments=[0, 1, 2]),
    Refusal(ValueError, "segments must be 1-D", segments=_X.long()),
    Refusal(TypeError, "segments must hold integers, got torch.float32", segments=_X[0]),
    Refusal(ValueError, "size must be from 0 to 2147483647, got -1", size=-1),
    Refusal(ValueError, "size must be given", x=_X.to("meta"), segments=_X[0].long().to("meta"), size=None),
]


def _along_a_dim(function: Any, **parts: Any) -> Info:
    shared: dict[str, Any] = {
        "usual": rows,
        "full": varied(rows, dim=-1),
        "others": [heads],
        "large": [skewed, tiny_segments],
        "ragged": messages,
        "refusals": _REFUSALS,
        "shardings": {"a.,.->a.": varied(rows, items=5), "a.bc,.->a.bc": heads},
        "traits": {"segments": _IDS},
    }
    return Info(function, **shared | parts)


INFOS = [
    _along_a_dim(
        segment_reduce,
        full=varied(rows, reduce="mean"),
        others=[varied(rows, reduce="max"), varied(heads, reduce="min"), varied(heads, reduce="logsumexp")],
        large=[
            varied(skewed, reduce="mean"),
            varied(skewed, width=64, reduce="logsumexp"),
            tiny_segments,
            varied(tiny_segments, reduce="max"),
        ],
        refusals=[*_REFUSALS, Refusal(ValueError, "reduce must be 'sum', 'mean'", reduce="add")],
    ),
    _along_a_dim(segment_softmax),
    _along_a_dim(segment_log_softmax),
    Info(
        gather_reduce,
        usual=graph,
        full=varied(graph, reduce="mean"),
        others=[
            varied(graph, reduce="max", weight=None),
            varied(attention, reduce="min"),
            varied(attention, reduce="logsumexp"),
        ],
        large=[
            varied(attention, nodes=300, edges=5001, width=44),
            varied(attention, nodes=300, edges=5001, width=5, reduce="logsumexp"),
            varied(bags, items=50, length=30, width=8, reduce="logsumexp"),
            varied(bags, items=900, length=3, reduce="max"),
        ],
        ragged=bags,
        refusals=[
            Refusal(IndexError, r"index must be from 0 to len\(x\) - 1 = 2, got 3", index=[3] * 9),
            Refusal(IndexError, "segments must be from 0 to size - 1 = 4, got 7", segments=[7] * 9),
            Refusal(ValueError, "an id for each of the 2 entries of index, got 9", index=[0, 1]),
            Refusal(ValueError, r"weight must have shape \(9,\) or \(9, 4\), got \(3,\)", weight=_X[:, 0]),
            Refusal(ValueError, "x must have a dimension to index", x=_X[0, 0]),
        ],
        shardings={
            ".a,.,.,.->.a": varied(graph, length=5),
            ".ha,.,.,.h->.ha": varied(attention, reduce="max"),
        },
        traits={"index": _IDS, "segments": _IDS, "weight": Trait.OWN_SHAPE},
        mixes_items=True,
        huge_sizes=None,
    ),
]
