"""The records of masked softmax, and the family's list."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.samples import rows
from gradops.ops.softmax import samples
from gradops.ops.softmax.api import masked_log_softmax, masked_softmax
from gradops.ops.softmax.entmax.info import ENTMAX
from gradops.ops.softmax.log_prob.info import ENTROPY, LOG_PROB


def full(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    return {**samples.full(draw, items, length), "bias": draw.normal(items, length), "window": 3}


def biased(draw: Draw, queries: int = 3, keys: int = 5, window: int = 2) -> Arguments:
    x, bias = draw.normal(2, 2, queries, keys), draw.normal(1, 2, queries, keys)
    return {"x": x, "bias": bias, "scale": 0.5, "window": window}


def biased_heads(draw: Draw) -> Arguments:
    return {**samples.heads(draw), "bias": draw.normal(1, 2, 5, 7), "window": 3}


_X = torch.zeros(2, 3, 4)

INFOS = [
    Info(
        masked_softmax,
        usual=samples.masked,
        full=full,
        others=[
            samples.integer_mask,
            varied(samples.attention, scale=0.3),
            samples.every_mask,
            samples.middle,
            biased,
        ],
        large=[
            varied(samples.attention, queries=197, keys=208),
            samples.long_rows,
            varied(biased, queries=150, keys=203, window=40),
        ],
        ragged=samples.padded_heads,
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
            Refusal(TypeError, "bias must be a floating tensor.*pass it as `mask`", bias=_X[0] == 0),
            Refusal(ValueError, r"bias\.unsqueeze\(0\)", x=_X, mask=None, bias=_X[0]),
            Refusal(ValueError, "window must be at least 1", window=0),
            Refusal(ValueError, "window needs dim=-1", window=2, dim=0),
        ],
        shardings={
            "abq.,a.q.,a,.b..,.bq.->abq.": biased_heads,
            "q.->q.": varied(rows, items=5, length=3, causal=True),
            "ab.->ab.": varied(samples.attention, items=5, keys=3, causal=False, lengths=[1, 2, 3, 0, 2]),
        },
        traits={"bias": Trait.ADDITIVE},
    ),
    Info(
        masked_log_softmax,
        usual=varied(samples.padded, fill_value=0),
        full=varied(full, fill_value=0.0),
        others=[varied(rows, length=12), varied(samples.scaled, causal=True, fill_value=0.0)],
        large=[samples.long_columns],
        refusals=[Refusal(TypeError, "fill_value must be a number", fill_value=_X)],
        shardings={
            ".ab,.b->.ab": lambda draw: (
                {"x": draw.normal(3, 2, 5), "lengths": draw.integers(1, 5, high=4), "dim": 0, "fill_value": 0}
            )
        },
        traits={"fill_value": Trait.NUMBER, "bias": Trait.ADDITIVE},
    ),
    LOG_PROB,
    ENTROPY,
    ENTMAX,
]
