"""The calls that the family's records share."""

from typing import Any

from gradops._core.cases import Arguments, Draw
from gradops.ops.samples import lengths_of, mask_of


def masked(draw: Draw, items: int = 3, length: int = 37) -> Arguments:
    return draw.normal(items, length), draw.flags(items, length)


def padded(draw: Draw, items: int = 3, length: int = 5) -> dict[str, Any]:
    return {"x": draw.normal(items, length), "lengths": draw.integers(items, high=length + 1)}


def full(draw: Draw, items: int = 3, length: int = 5) -> dict[str, Any]:
    x, mask = draw.normal(items, length), mask_of(draw, items, length)
    lengths, scale = lengths_of(draw, items, length), draw.uniform(items, 1, low=1.1, high=1.9)
    return {"x": x, "mask": mask, "lengths": lengths, "causal": True, "scale": scale, "dim": -1}


def attention(draw: Draw, items: int = 2, queries: int = 5, keys: int = 4) -> dict[str, Any]:
    return {"x": draw.normal(items, queries, keys), "causal": True}


def padded_heads(draw: Draw, items: int = 2, length: int = 5) -> dict[str, Any]:
    return {
        "x": draw.normal(items, 4, length, length),
        "lengths": lengths_of(draw, items, length),
        "causal": True,
    }


def integer_mask(draw: Draw) -> Arguments:
    return draw.normal(2, 3, 5), draw.integers(2, 1, 5, high=2)


def every_mask(draw: Draw) -> dict[str, Any]:
    x, mask, lengths = draw.normal(3, 2, 3, 5), draw.flags(3, 1, 1, 5), draw.integers(3, low=-1, high=8)
    return {"x": x, "mask": mask, "lengths": lengths, "causal": True, "scale": -2.0}


def middle(draw: Draw) -> dict[str, Any]:
    x, scale = draw.normal(2, 11, 3), draw.normal(1, 1, 3)
    return {"x": x, "scale": scale, "lengths": draw.integers(2, 3, high=12), "dim": 1}


def heads(draw: Draw) -> dict[str, Any]:
    x, mask, lengths = draw.normal(4, 2, 5, 7), draw.flags(4, 1, 5, 7), draw.integers(4, low=2, high=9)
    return {
        "x": x,
        "mask": mask,
        "lengths": lengths,
        "scale": draw.uniform(1, 2, 1, 1, low=0.5),
        "causal": True,
    }


def scaled(draw: Draw, items: int = 2, queries: int = 6) -> dict[str, Any]:
    x = draw.normal(items, queries, 5)
    return {"x": x, "mask": draw.flags(items, 1, 5), "scale": draw.normal(items, 1, 1)}


def long_rows(draw: Draw) -> dict[str, Any]:
    return {"x": draw.normal(5, 40_001), "mask": draw.flags(40_001), "lengths": draw.integers(5, high=50_000)}


def long_columns(draw: Draw) -> dict[str, Any]:
    return {"x": draw.normal(3000, 20), "mask": draw.flags(3000, 20), "scale": draw.normal(1, 20), "dim": 0}
