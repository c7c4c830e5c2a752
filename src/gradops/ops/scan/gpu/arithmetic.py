"""Chooses the cheapest arithmetic that keeps the contract's accuracy.

A state remembers about 1 / (1 - |gate|) steps, or the whole row if that is shorter. Each of those adds a
rounding error to the products of gates, and where the gates are equal, so are the errors.
"""

import math
from typing import NamedTuple

import torch

from gradops._core.arguments import at_least_float32

# How many such errors each type of result can bear, when computed in at least float32.
MOST_ROUNDINGS = {torch.float64: 1 << 16, torch.float32: 128, torch.float16: 8192, torch.bfloat16: 8192}
# Where products are precise, a state is still rounded a few times in a tile, and once for each warp's steps.
ROUNDINGS_A_TILE = 4
STEPS_A_WARP = 128
# The powers of two by which a state may grow in the quick pass, with range to spare for its values.
MOST_GROWTH = {torch.float32: 32, torch.float64: 512}


class Gates(NamedTuple):
    """What is known of the gates without reading a tensor."""

    memory: float | None = None
    """That of a number no larger than 1, as a power of two or infinity, so that one plan serves many."""
    are_exact: bool = False
    """Whether they have the result's type, and differ from step to step."""
    need_digits: bool = False
    """Whether a float32 result needs float64 even if its memory is short."""


class Arithmetic(NamedTuple):
    """That of the quick pass."""

    dtype: torch.dtype
    distances: bool
    """Whether products near ±1 are worked out from their distance to it."""
    gate_limit: float | None
    """The greatest mean size of gates that it can take, or None if it surely takes these."""


def memory_of(gate: float) -> float | None:
    distance = 1 - abs(gate)
    if distance > 0:
        return 2.0 ** (1 - math.frexp(distance)[1])
    return math.inf if distance == 0 else None


def choose_arithmetic(result: torch.dtype, gates: Gates, length: int, steps: int) -> Arithmetic:
    """For rows of this length, in tiles of so many steps."""
    dtype, bearable = at_least_float32(result), float(MOST_ROUNDINGS[result])
    is_long = min(gates.memory or math.inf, length) > bearable
    distances = False
    if gates.are_exact:
        distances = is_long and result == torch.float32
        # A half-precision gate is 1, which multiplies exactly, or so far from 1 that its memory is bearable.
        if distances or result.itemsize == 2:
            bearable *= max(min(steps, STEPS_A_WARP) // ROUNDINGS_A_TILE, 1)
    elif result != torch.float64 and (is_long or (gates.need_digits and result == torch.float32)):
        dtype, bearable = torch.float64, math.inf

    if gates.memory is not None and _surely_fits(gates.memory, dtype, bearable, length, steps):
        return Arithmetic(dtype, distances, None)
    if length > bearable:
        return Arithmetic(dtype, distances, 1 - 1 / bearable)
    # From tile to tile, a float64 state has more range than any narrower result.
    growing_steps = steps if bearable == math.inf else length
    return Arithmetic(dtype, distances, 2 ** min(MOST_GROWTH[dtype] / growing_steps, 1.0))


def _surely_fits(memory: float, dtype: torch.dtype, bearable: float, length: int, steps: int) -> bool:
    if memory == math.inf:  # products of ±1 are exact
        return True
    smallest_gate = max(1 - 2 / memory, 0)
    return min(memory, length) <= bearable and smallest_gate**steps >= torch.finfo(dtype).tiny
