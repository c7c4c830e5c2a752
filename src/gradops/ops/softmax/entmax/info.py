"""The record of entmax."""

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, varied
from gradops.ops.softmax import samples
from gradops.ops.softmax.entmax.api import masked_entmax


def full(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    return {**samples.full(draw, items, length), "alpha": draw.uniform(items, 1, low=1.1, high=1.9)}


def learned(draw: Draw) -> Arguments:
    return {"x": draw.normal(2, 3, 6), "alpha": draw.uniform(1, 3, 1, low=1.05, high=1.6)}


def heads(draw: Draw) -> Arguments:
    return {**samples.heads(draw), "alpha": draw.uniform(1, 2, 1, 1, low=1.1, high=1.9)}


ENTMAX = Info(
    masked_entmax,
    usual=samples.masked,
    full=full,
    others=[
        learned,
        varied(samples.attention, alpha=2),
        varied(samples.every_mask, alpha=1.25),
        varied(samples.middle, alpha=1),
    ],
    large=[varied(samples.attention, queries=197, keys=208, alpha=2), samples.long_rows],
    ragged=samples.padded_heads,
    refusals=[
        Refusal(ValueError, "alpha must be from 1 to 2, got 2.5", alpha=2.5),
        Refusal(ValueError, "alpha must be from 1 to 2, got 0.5.*sigmoid", alpha=torch.tensor(0.5)),
        Refusal(ValueError, "alpha must have size 1 along dim -1", alpha=torch.ones(3, 4)),
        Refusal(TypeError, "mask must be bool.*If it is alpha", mask=torch.tensor(1.5)),
        Refusal(TypeError, "mask must be a tensor.*by name", mask=-1),
        Refusal(ValueError, "causal needs dim=-1", causal=True, dim=0),
    ],
    shardings={"abq.,a.q.,a,.b..,.b..->abq.": heads},
)
