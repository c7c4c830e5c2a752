"""The launches and the scratch memory for a batch of pairs."""

import math
from collections.abc import Callable
from enum import IntEnum, auto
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
from gradops.ops.dtw.gpu.ahead import lay_out
from gradops.ops.dtw.gpu.backward import distribute
from gradops.ops.dtw.gpu.changes import follow
from gradops.ops.dtw.gpu.edges import COUNTERS, words_a_column
from gradops.ops.dtw.gpu.forward import accumulate
from gradops.ops.dtw.gpu.paths import trace_back
from gradops.ops.dtw.gpu.results import pull_frames, write_alignment
from gradops.ops.dtw.gpu.rules import Rules
from gradops.ops.dtw.gpu.strips import SPARE_CHUNKS, Batch
from gradops.ops.dtw.problem import LONGEST_ON_GPU

SIZE = 32
# Steps unrolled in each sweep's loop: more run a little faster, and compile much slower.
FORWARD_RUN, BACKWARD_RUN, TALLYING_RUN = 8, 16, 4
# Features that a program takes at a time: half as many unless its loads are wide, or registers would spill.
COST_DEPTH, PULL_DEPTH = 8, 16
PATH_BLOCK = 256
# Pairs run in blocks, whose scratch is allowed between these many elements. A lone pair takes what it needs.
LEAST_SCRATCH = 1 << 23
MOST_SCRATCH = 1 << 29
# So few strips leave much of a GPU idle. From so many features, the whole of it first works out the costs.
FEW_STRIPS, MANY_FEATURES = 1024, 32
MOST_SCRATCH_FOR_COSTS = 1 << 25


class Wanted(IntEnum):
    """What a call gives beside the value. The gradient by the settings needs only the sweep back."""

    NOTHING = auto()
    SWEEP_BACK = auto()
    ALIGNMENT = auto()
    GRADIENTS = auto()
    PATH = auto()


class Task(NamedTuple):
    """All that a plan depends on."""

    batch: Ints
    x: Layout
    y: Layout | None
    extents: Layout | None
    below: int
    above: int
    form: str
    manhattan: bool
    penalised: bool
    wanted: Wanted
    tallies: bool
    dtype: torch.dtype


class Sweep(NamedTuple):
    ahead: Launch | None
    forward: Launch
    again: Launch
    """The forward sweep in float64, for float32 pairs that a huge cost swamps."""
    backward: Launch
    finish: Launch
    strips: int
    state_size: int
    second_state: int
    """Where the part of the state that `again` uses starts."""
    cells_size: int
    """Of the weights, or for a path of the choices."""
    most_pairs: int


class Changes(NamedTuple):
    """The further launches that a direction takes."""

    ahead: Launch
    forward: Launch
    backward: Launch
    pull: Launch
    """The visits pull on the moves of the frames as they do on the frames."""


@plan
def plan_sweep(task: Task) -> Sweep:
    shape, wanted = _Shape(task), task.wanted
    batch = shape.addressing(task.x, task.y)
    depth, subsequence = shape.depth(COST_DEPTH, batch), shape.rules.subsequence
    # A subsequence's spare row adds up many logarithms near 0, and so the bias of the quick one.
    fast_log = CAN_RUN_PTX and task.dtype == torch.float32 and not subsequence
    quick = {"DEPTH": depth, "RUN": FORWARD_RUN, "FAST_LOG": fast_log, "AGAIN": False}
    # Every first gradient compiles this one, and few pairs run it.
    precise = {"DEPTH": 1, "RUN": 1, "FAST_LOG": False, "AGAIN": True}
    forward, again = (
        shape.launch(accumulate, shape.all_strips, batch=batch, **shape.series, **steps, num_warps=1)
        for steps in (quick, precise)
    )
    run = TALLYING_RUN if task.tallies else BACKWARD_RUN
    backward = shape.walk_launch(distribute, shape.all_strips, batch=batch, RUN=run)
    if wanted == Wanted.PATH:
        finish = shape.walk_launch(trace_back, shape.pairs, batch=batch, BLOCK=PATH_BLOCK)
    elif wanted == Wanted.GRADIENTS:
        finish = shape.pull(batch)
    else:
        finish = shape.launch(write_alignment, shape.all_strips * shape.tiles, batch=batch)

    state_size, cells_size, most_pairs = shape.scratch(wanted)
    ahead = None
    if shape.features >= MANY_FEATURES and shape.all_strips <= FEW_STRIPS:
        room = shape.scratch(Wanted.GRADIENTS)[1]
        if wanted != Wanted.NOTHING or room <= MOST_SCRATCH_FOR_COSTS:
            ahead, cells_size = shape.lay_out(batch, batch, depth), room
    second_state = state_size + state_size % 2  # aligned, as a quick launch needs
    if wanted != Wanted.NOTHING and task.dtype != torch.float64:
        state_size = second_state + COUNTERS.value + shape.pairs * shape.columns * words_a_column(64)
    programs = forward.programs if wanted == Wanted.NOTHING else max(forward.programs, finish.programs)
    most_pairs = min(most_pairs, MOST_PROGRAMS // (programs // shape.pairs))
    sizes = shape.strips, state_size, second_state, cells_size, most_pairs
    return Sweep(ahead, forward, again, backward, finish, *sizes)


@plan
def plan_changes(task: Task, x_move: Layout, y_move: Layout | None) -> Changes:
    """With no `y_move`, the first move is that of the costs."""
    shape = _Shape(task)
    batch, moved = shape.addressing(task.x, task.y), shape.addressing(x_move, y_move)
    if y_move is None:
        ahead = shape.lay_out(moved, moved, 1)
    else:
        depth = min(shape.depth(COST_DEPTH // 2, each) for each in (batch, moved))
        ahead = shape.lay_out(batch, moved, depth)
    run = TALLYING_RUN if task.tallies else FORWARD_RUN
    forward = shape.walk_launch(follow, shape.all_strips, batch=batch, RUN=run)
    backward = shape.walk_launch(distribute, shape.all_strips, batch=batch, RUN=run)
    return Changes(ahead, forward, backward, shape.pull(moved))


class _Shape:
    """How a task is cut into strips, chunks and tiles."""

    def __init__(self, task: Task) -> None:
        self.task, self.rows = task, task.x[0][-2]
        self.columns, self.features = (task.x[0][-1], 0) if task.y is None else task.y[0][-2:]
        if max(self.rows, self.columns) > LONGEST_ON_GPU:  # a compiled call skips the public check
            raise ValueError(
                f"on the GPU a series can have at most {LONGEST_ON_GPU} frames, "
                f"got {self.rows} and {self.columns}"
            )
        words = dict.fromkeys(task.form.split(), True)
        self.rules = Rules(manhattan=task.manhattan, penalised=task.penalised, **words)
        self.pairs, self.tiles = math.prod(task.batch), cdiv(self.columns, SIZE)
        self.strips = cdiv(self.rows + self.rules.subsequence, SIZE)
        self.all_strips = self.pairs * self.strips
        self.chunks = cdiv(min(self.columns, task.below + 1 + task.above), SIZE)
        self.series = {"features": self.features, "RULES": self.rules}
        sizes = {"pairs": self.pairs, "rows": self.rows, "columns": self.columns, "strips": self.strips}
        self.launch: Callable[..., Launch] = partial(
            Launch, **sizes, below=task.below, above=task.above, stored_chunks=self.chunks, SIZE=SIZE
        )
        # For the kernels that walk what the first sweep stored.
        self.walk_launch = partial(self.launch, subsequence=int(self.rules.subsequence), num_warps=1)

    def addressing(self, *layouts: Layout | None) -> Batch:
        batch = self.task.batch
        x, y, extents = (broadcast_strides(each, len(batch) + 2) for each in (*layouts, self.task.extents))
        leading = [each[: len(batch)] for each in (x, y, extents)]
        sizes, of_x, of_y, of_extents = merge_dimensions(batch, *leading)
        # The outermost size is never needed, and would only make Triton compile again.
        return Batch(
            unhinted((0, *sizes[1:])), _hinted(of_x + x[-2:]), _hinted(of_y + y[-2:]), unhinted(of_extents)
        )

    def depth(self, most: int, batch: Batch) -> int:
        is_wide = self.task.dtype == torch.float32 and all(
            strides[-1] == 1 and math.gcd(self.features, *strides[:-1]) % HINTED_MULTIPLE == 0
            for strides in (batch.x, batch.y)
        )
        return min(next_power_of_two(self.features), most if is_wide else most // 2)

    def lay_out(self, batch: Batch, moved: Batch, depth: int) -> Launch:
        tiles = min(self.tiles, self.chunks + 2)  # a strip's band leans, and starts anywhere in a tile
        rules = Rules(self.rules.manhattan, self.rules.cosine)
        operands = {"batch": batch, "moved": moved, "features": self.features, "RULES": rules}
        programs = self.all_strips * tiles
        return self.launch(lay_out, programs, tiles=tiles, **operands, DEPTH=depth, num_warps=1)

    def pull(self, batch: Batch) -> Launch:
        depth = self.depth(PULL_DEPTH, batch)
        rules = Rules(self.rules.manhattan, subsequence=self.rules.subsequence)
        owners = self.pairs * (self.strips + self.tiles) * cdiv(self.features, depth)
        operands = {"batch": batch, "features": self.features, "RULES": rules}
        return self.launch(pull_frames, owners, **operands, DEPTH=depth, num_warps=2)

    def scratch(self, wanted: Wanted) -> Ints:
        """The sizes of the state and of the cells, and how many pairs may run at once."""
        edge = self.columns * words_a_column(8 * self.task.dtype.itemsize)
        if wanted == Wanted.NOTHING:
            return COUNTERS.value + self.pairs * edge, 0, LEAST_SCRATCH // edge
        swept_chunks = self.strips * (self.chunks + SPARE_CHUNKS.value)
        if wanted == Wanted.PATH:
            choices = swept_chunks * SIZE
            return COUNTERS.value + self.pairs * edge, self.pairs * choices, LEAST_SCRATCH // (choices + edge)
        weights = self.strips * self.chunks * 2 * SIZE**2
        # Padding to whole chunks must not take a call past three matrices, a returned alignment included,
        # and the size of the gradients.
        allowance = self.pairs * self.rows * self.columns * (2 if wanted == Wanted.ALIGNMENT else 3)
        allowance += self.pairs * (self.rows + self.columns) * self.features
        most_pairs = min(max(allowance, LEAST_SCRATCH), MOST_SCRATCH) // weights
        return COUNTERS.value + self.pairs * (edge + swept_chunks), self.pairs * weights, most_pairs


def _hinted(strides: Ints) -> Ints:
    """Hints widen loads only if every frame starts on a multiple."""
    return hinted_if(math.gcd(*strides[:-1]) % HINTED_MULTIPLE == 0, strides)
