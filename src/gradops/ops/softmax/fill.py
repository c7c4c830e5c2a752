"""A logarithm's fill as the kernels take it."""

import functools

import torch

from gradops.ops.softmax.reference import fill_and_stand_in


@functools.lru_cache(maxsize=64)
def fill_arguments(fill: float | None, dtype: torch.dtype) -> tuple[float, float]:
    """The fill in this type, and minus its stand-in: Triton's interpreter would lose the sign of -0."""
    rounded, stand_in = fill_and_stand_in(fill or 0.0, dtype, torch.device("cpu"))
    return rounded.item(), -stand_in.item()
