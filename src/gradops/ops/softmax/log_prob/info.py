"""The records of the log-probability and the entropy."""

from typing import Any

import torch

from gradops._core.cases import Arguments, Draw
from gradops._core.info import Info, Refusal, Trait, varied
from gradops.ops.softmax import samples
from gradops.ops.softmax.log_prob.api import masked_entropy, masked_log_prob

IGNORED = -100


def tokens(draw: Draw, items: int = 3, length: int = 11) -> dict[str, Any]:
    index = draw.integers(items, high=length) if length else draw.integers(items, high=1) + IGNORED
    return {"x": draw.normal(items, length), "index": index}


def padded_tokens(draw: Draw) -> Arguments:
    index = draw.integers(2, 3, high=5).masked_fill(draw.flags(2, 3, true=0.3), IGNORED)
    return {"x": draw.normal(2, 3, 5), "index": index, "scale": 0.7, "return_entropy": True}


def full(draw: Draw, items: int = 3, length: int = 5) -> Arguments:
    """Each index is kept, so that the results are finite."""
    given = samples.full(draw, items, length)
    del given["causal"]
    index = (
        draw.integers(items, high=max((length + 1) // 2, 1)) if length else tokens(draw, items, 0)["index"]
    )
    given["mask"] |= torch.arange(length, device=draw.device) == index[:, None]
    return {"x": given.pop("x"), "index": index, **given, "ignore_index": IGNORED, "return_entropy": True}


def pixels(draw: Draw, items: int = 2, classes: int = 4, width: int = 3) -> Arguments:
    x, index = draw.normal(items, classes, width), draw.integers(items, width, high=classes)
    return {"x": x, "index": index, "scale": -1.5, "dim": 1, "ignore_index": 0}


def vocabulary(draw: Draw) -> Arguments:
    return {**tokens(draw, 5, 40_001), "return_entropy": True}


def steps(draw: Draw) -> Arguments:
    x, index, mask = draw.normal(4, 5, 7), draw.integers(4, 5, low=-1, high=3), draw.flags(4, 1, 7)
    mask[..., :3] = True
    options = {"lengths": draw.integers(4, low=3, high=9), "scale": draw.normal(1, 5, 1), "ignore_index": -1}
    return {"x": x, "index": index, "mask": mask, **options, "return_entropy": True}


LOG_PROB = Info(
    masked_log_prob,
    usual=tokens,
    full=full,
    others=[padded_tokens, pixels],
    large=[vocabulary, varied(pixels, classes=19, width=2050)],
    refusals=[
        Refusal(IndexError, "index must be from 0 to 3, or ignore_index=-100, got -1", index=[0, -1, 2]),
        Refusal(ValueError, r"index must have x's shape without dim.*squeeze\(-1\)", index=[[0], [1], [2]]),
        Refusal(ValueError, "index must have x's shape without dim.*pass `dim=0`", index=[0, 1, 2, 0]),
        Refusal(
            ValueError, r"mask must have the rank.*masked_fill\(mask == 0, -100", mask=torch.ones(3).bool()
        ),
        Refusal(TypeError, "index must hold integers", index=torch.zeros(3)),
    ],
    shardings={"ab.,ab,a..,a,.b.->ab": steps},
    traits={"index": Trait.INDEX | Trait.EXACT_SHAPE},
)

ENTROPY = Info(
    masked_entropy,
    usual=samples.masked,
    full=varied(samples.full, causal=...),
    others=[samples.middle],
    large=[samples.long_rows, samples.long_columns],
    refusals=[Refusal(ValueError, "scale must have size 1 along dim -1", scale=torch.ones(3, 4))],
    shardings={"ab.,a..,a..->ab": lambda draw: samples.scaled(draw, 4, 5)},
)
