"""The launches and the scratch memory for a batch of pairs."""

import math
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import torch

from gradops._core.gpu import CAN_RUN_PTX, MOST_PROGRAMS, Launch
from gradops._core.layout import (
    Ints,
    Layout,
    broadcast_strides,
    cdiv,
    merge_dimensions,
    next_power_of_two,
    plan,
)
from gradops._core.variants import HINTED_MULTIPLE, hinted_if, unhinted
from gradops.ops.dtw.gpu.backward import distribute
from gradops.ops.dtw.gpu.edges import COUNTERS, words_a_column
from gradops.ops.dtw.gpu.forward import accumulate
from gradops.ops.dtw.gpu.results import pull_frames, write_alignment
from gradops.ops.dtw.gpu.strips import SPARE_CHUNKS, Batch
from gradops.ops.dtw.shapes import LONGEST_ON_GPU

SIZE = 32
# Steps unrolled in each sweep's loop: more run a little faster, and compile much slower.
FORWARD_RUN, BACKWARD_RUN = 8, 16
# Features that a program takes at a time: half as many unless its loads are wide, or registers would spill.
COST_DEPTH, PULL_DEPTH = 8, 16
# Pairs run in blocks, whose scratch is allowed between these many elements. A lone pair takes what it needs.
LEAST_SCRATCH = 1 << 23
MOST_SCRATCH = 1 << 29


class Wanted(IntEnum):
    """What a call gives beside the value, numbered by how many tensors that is."""

    NOTHING = 0
    ALIGNMENT = 1
    GRADIENTS = 2


class Sweep(NamedTuple):
    forward: Launch
    again: Launch
    """The forward sweep in float64, for the weights of float32 pairs that a huge cost swamps."""
    backward: Launch
    finish: Launch
    state_size: int
    second_state: int
    """Where the part of the state that `again` uses starts."""
    weights_size: int
    most_pairs: int


@plan
def plan_sweep(
    batch: Ints,
    x: Layout,
    y: Layout | None,
    extents: Layout | None,
    below: int,
    above: int,
    manhattan: bool,
    wanted: int,
    dtype: torch.dtype,
) -> Sweep:
    rows = x[0][-2]
    columns, features = (x[0][-1], 0) if y is None else y[0][-2:]
    if max(rows, columns) > LONGEST_ON_GPU:  # a compiled call skips the public check
        raise ValueError(
            f"on the GPU a series can have at most {LONGEST_ON_GPU} frames, got {rows} and {columns}"
        )
    pairs, strips, tiles = math.prod(batch), cdiv(rows, SIZE), cdiv(columns, SIZE)
    chunks, addressing = cdiv(min(columns, below + 1 + above), SIZE), _addressing(batch, x, y, extents)
    extent = {"pairs": pairs, "rows": rows, "columns": columns, "below": below, "above": above}
    sweep_launch: Callable[..., Launch] = partial(
        Launch, **extent, stored_chunks=chunks, batch=addressing, SIZE=SIZE
    )
    metric = {"features": features, "MANHATTAN": manhattan}

    is_wide = dtype == torch.float32 and all(
        strides[-1] == 1 and math.gcd(features, *strides[:-1]) % HINTED_MULTIPLE == 0
        for strides in (addressing.x, addressing.y)
    )
    cost_depth, pull_depth = (
        min(next_power_of_two(features), most if is_wide else most // 2) for most in (COST_DEPTH, PULL_DEPTH)
    )
    fast_log = CAN_RUN_PTX and dtype == torch.float32
    quick = {"DEPTH": cost_depth, "RUN": FORWARD_RUN, "FAST_LOG": fast_log, "AGAIN": False}
    # Every first gradient compiles this one, and few pairs run it.
    precise = {"DEPTH": 1, "RUN": 1, "FAST_LOG": False, "AGAIN": True}
    forward, again = (
        sweep_launch(accumulate, pairs * strips, **metric, **steps, num_warps=1) for steps in (quick, precise)
    )
    backward = sweep_launch(distribute, pairs * strips, RUN=BACKWARD_RUN, num_warps=1)
    if wanted == Wanted.GRADIENTS:
        owners = pairs * (strips + tiles) * cdiv(features, pull_depth)
        finish = sweep_launch(pull_frames, owners, **metric, DEPTH=pull_depth, num_warps=2)
    else:
        finish = sweep_launch(write_alignment, pairs * strips * tiles)
    state_size, weights_size, most_pairs = _scratch(pairs, rows, columns, chunks, wanted, dtype)
    second_state = state_size + state_size % 2  # aligned, as a quick launch needs
    if wanted and dtype != torch.float64:
        state_size = second_state + COUNTERS.value + pairs * columns * words_a_column(64)
    programs_a_pair = max(forward.programs, finish.programs if wanted else 0) // pairs
    most_pairs = min(most_pairs, MOST_PROGRAMS // programs_a_pair)
    return Sweep(forward, again, backward, finish, state_size, second_state, weights_size, most_pairs)


def _addressing(batch: Ints, *layouts: Layout | None) -> Batch:
    x, y, extents = (broadcast_strides(each, len(batch) + 2) for each in layouts)
    sizes, of_x, of_y, of_extents = merge_dimensions(batch, *[each[: len(batch)] for each in (x, y, extents)])
    # The outermost size is never needed, and would only make Triton compile again.
    return Batch(
        unhinted((0, *sizes[1:])), _hinted(of_x + x[-2:]), _hinted(of_y + y[-2:]), unhinted(of_extents)
    )


def _hinted(strides: Ints) -> Ints:
    """Hints widen loads only if every frame starts on a multiple."""
    return hinted_if(math.gcd(*strides[:-1]) % HINTED_MULTIPLE == 0, strides)


def _scratch(pairs: int, rows: int, columns: int, chunks: int, wanted: int, dtype: torch.dtype) -> Ints:
    """The sizes of the state and the weights, and how many pairs may run at once."""
    edge = columns * words_a_column(8 * dtype.itemsize)
    if wanted == Wanted.NOTHING:
        return COUNTERS.value + pairs * edge, 0, LEAST_SCRATCH // edge
    strips = cdiv(rows, SIZE)
    flags, weights = strips * (chunks + SPARE_CHUNKS.value), strips * chunks * 2 * SIZE**2
    # Padding to whole chunks must not take a call past three matrices, a returned alignment included.
    allowance = pairs * rows * columns * (2 if wanted == Wanted.ALIGNMENT else 3)
    most_pairs = min(max(allowance, LEAST_SCRATCH), MOST_SCRATCH) // weights
    return COUNTERS.value + pairs * (edge + flags), pairs * weights, most_pairs
