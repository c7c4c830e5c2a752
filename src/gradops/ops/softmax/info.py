"""The records of masked softmax."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import lengths_of, mask_of, rows
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax


def masked(draw: Draw, items: int = 3, length: int = 37) -> Arguments:
    return draw.normal(items, length), draw.flags(items, length)


def padded(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    return {"x": draw.normal(items, length), "lengths": draw.integers(items, high=length + 1)}


def full(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    x, mask = draw.normal(items, length), mask_of(draw, items, length)
    lengths, scale = lengths_of(draw, items, length), draw.uniform(items, 1, low=1.1, high=1.9)
    return {"x": x, "mask": mask, "lengths": lengths, "causal": True, "scale": scale, "dim": -1}


def attention(draw: Draw, items: int = 2, queries: int = 5, keys: int = 4) -> Arguments:
    return {"x": draw.normal(items, queries, keys), "causal": True}


def padded_heads(draw: Draw, items: int = 2, length: int = 5) -> Arguments:
    return {
        "x": draw.normal(items, 4, length, length),
        "lengths": lengths_of(draw, items, length),
        "causal": True,
    }


def integer_mask(draw: Draw) -> Arguments:
    return draw.normal(2, 3, 5), draw.integers(2, 1, 5, high=2)


def every_mask(draw: Draw) -> Arguments:
    x, mask, lengths = draw.normal(3, 2, 3, 5), draw.flags(3, 1, 1, 5), draw.integers(3, low=-1, high=8)
    return {"x": x, "mask": mask, "lengths": lengths, "causal": True, "scale": -2.0}


def middle(draw: Draw) -> Arguments:
    x, scale = draw.normal(2, 11, 3), draw.normal(1, 1, 3)
    return {"x": x, "scale": scale, "lengths": draw.integers(2, 3, high=12), "dim": 1}


def heads(draw: Draw) -> Arguments:
    x, mask, lengths = draw.normal(4, 2, 5, 7), draw.flags(4, 1, 5, 7), draw.integers(4, low=2, high=9)
    return {
        "x": x,
        "mask": mask,
        "lengths": lengths,
        "scale": draw.uniform(1, 2, 1, 1, low=0.5),
        "causal": True,
    }


def scaled(draw: Draw) -> Arguments:
    return {"x": draw.normal(2, 6, 5), "mask": draw.flags(2, 1, 5), "scale": draw.normal(2, 1, 1)}


def long_rows(draw: Draw) -> Arguments:
    return {"x": draw.normal(5, 40_001), "mask": draw.flags(40_001), "lengths": draw.integers(5, high=50_000)}


def long_columns(draw: Draw) -> Arguments:
    return {"x": draw.normal(3000, 20), "mask": draw.flags(3000, 20), "scale": draw.normal(1, 20), "dim": 0}


_X = torch.zeros(2, 3, 4)

INFOS = [
    Info(
        masked_softmax,
        usual=masked,
        full=full,
        others=[integer_mask, varied(attention, scale=0.3), every_mask, middle],
        large=[varied(attention, queries=197, keys=208), long_rows],
        ragged=padded_heads,
        refusals=[
            Refusal(TypeError, "mask must be bool or integer.*additive", mask=_X[0]),
            Refusal(ValueError, "mask must hold only 0 and 1", mask=torch.arange(4)),
            Refusal(ValueError, r"mask\.unsqueeze\(1\)", x=_X, mask=torch.ones(2, 4).bool()),
            Refusal(ValueError, "mask must be 0-d or have the rank", mask=torch.ones(5).bool()),
            Refusal(TypeError, "lengths must hold integers", lengths=torch.ones(3)),
            Refusal(
                ValueError, r"lengths must have x's shape without dim, \(2, 3\)", x=_X, lengths=[1, 2, 3]
            ),
            Refusal(ValueError, "lengths must have", lengths=[1, 2, 3], dim=0),
            Refusal(ValueError, "causal needs dim=-1", x=_X, causal=True, dim=1),
            Refusal(ValueError, "causal needs", x=_X[0, 0], causal=True),
            Refusal(ValueError, "scale must have size 1 along dim -1", scale=_X[0]),
        ],
        shardings={
            "abq.,a.q.,a,.b..->abq.": heads,
            "q.->q.": varied(rows, items=5, length=3, causal=True),
            "ab.->ab.": varied(attention, items=5, keys=3, causal=False, lengths=[1, 2, 3, 0, 2]),
        },
    ),
    Info(
        masked_log_softmax,
        usual=varied(padded, fill_value=0),
        full=varied(full, fill_value=0.0),
        others=[varied(rows, length=12), varied(scaled, causal=True, fill_value=0.0)],
        large=[long_columns],
        refusals=[Refusal(TypeError, "fill_value must be a number", fill_value=_X)],
        shardings={
            ".ab,.b->.ab": lambda draw: (
                {"x": draw.normal(3, 2, 5), "lengths": draw.integers(1, 5, high=4), "dim": 0, "fill_value": 0}
            )
        },
        traits={"fill_value": Trait.NUMBER},
    ),
]
