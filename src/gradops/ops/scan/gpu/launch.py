"""Turns the operands' layouts into the launch of a sweep."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import THREADS_A_WARP, Launch, arithmetic_type, index_type
from gradops._core.layout import cdiv
from gradops._core.masks.gpu import ASSERTING
from gradops.ops.scan.gpu import tile_sizes
from gradops.ops.scan.gpu.layouts import Operand, describe
from gradops.ops.scan.gpu.look_back import BLANK, words_a_post
from gradops.ops.scan.gpu.sweep import COUNTER_WORDS

# A state remembers about 1 / (1 - |gate|) steps, and each adds a rounding error to the runs' maps.
# How many of those each type of result can bear, when the maps have at least float32's digits.
MOST_ROUNDINGS = {torch.float64: 1 << 16, torch.float32: 128, torch.float16: 8192, torch.bfloat16: 8192}


class Gates(NamedTuple):
    """What is known of them without reading a tensor."""

    memory: float | None = None
    """An upper bound, if the product of a run's gates is sure to lie between 0 and 1."""
    need_range: bool = False
    """Whether they may lie outside float32's range."""
    are_logarithms: bool = False


@dataclasses.dataclass(frozen=True)
class Tiling:
    """What a sweep is compiled for."""

    ITEMS: int
    LANES: int
    STEPS: int
    RUNS: int
    RUN: int
    THREADS: int
    LANE_VECTOR: int
    STEP_VECTOR: int
    """How many neighbours a thread moves at once, across lanes and along time."""
    DIRECT: bool
    """Whether a thread reads its own run across lanes. Else threads read in order, and exchange cells."""
    OUTER: int
    INNER: int
    """A tile's rows, as they are dealt to threads before and after its runs. Only direct lanes come after."""
    IN_WARPS: bool
    """Whether all the runs of a row lie in one warp."""
    ONE_TILE: bool
    STAGES: int
    WINDOW: int
    TESTS_TILES: bool
    """Whether a tile that lies inside its rows takes a branch with no test for each cell."""
    DESCENDING: bool
    FLAG_LAG: int
    """How many steps back in the sweep lies the flag that cuts a step from the one before."""
    PARTS: int
    LOG_GATES: bool
    PLAIN: bool
    LOGARITHMS: bool
    """Whether products of gates are plain floats, and if they are `wide`, in which form."""
    FLOAT: Any
    SUMMARY: Any
    CARRY: Any
    """The types of the walk that gives the states, of the one that gives a run's map, and between runs."""
    INDEX: Any


class Sweep(NamedTuple):
    run: Callable[..., None]
    """Takes the kernel's operands, with complex tensors viewed as real."""
    programs_a_row: int


def sweep_launch(
    kernel: Any,
    dtype: torch.dtype,
    gates: Gates,
    dim: int,
    inputs: Sequence[Operand | None],
    *,
    descending: bool,
    flags_start: bool = False,
    scans: int = 1,
    asserts: bool = False,
) -> Sweep:
    """For inputs that broadcast to the first, and a kernel that makes so many `scans` of each tile."""
    extent, strides, problem = describe(dtype, dim, inputs)
    shape, real, length = tile_sizes.choose_shape(problem), dtype.to_real(), extent.length
    is_long = min(gates.memory or math.inf, length) > MOST_ROUNDINGS[real]
    logarithms = is_long and dtype == torch.float64
    is_plain = gates.memory is not None and not logarithms
    tiles, parts = cdiv(length, shape.steps), 1 + dtype.is_complex
    tiling = Tiling(
        ITEMS=shape.items,
        LANES=shape.lanes,
        STEPS=shape.steps,
        RUNS=shape.steps // shape.run,
        RUN=shape.run,
        THREADS=shape.threads,
        LANE_VECTOR=problem.lane_vector,
        STEP_VECTOR=problem.step_vector,
        DIRECT=shape.is_direct,
        IN_WARPS=not shape.is_direct and 1 < shape.steps // shape.run <= tile_sizes.WARP,
        OUTER=shape.items * (1 if shape.is_direct else shape.lanes),
        INNER=shape.lanes if shape.is_direct else 1,
        ONE_TILE=tiles == 1,
        STAGES=shape.stages,
        WINDOW=shape.window,
        TESTS_TILES=bool(shape.window),
        DESCENDING=descending,
        FLAG_LAG=int(flags_start == descending),
        PARTS=parts,
        LOG_GATES=gates.are_logarithms,
        PLAIN=is_plain,
        LOGARITHMS=logarithms,
        FLOAT=tl.float64 if gates.need_range else arithmetic_type(real),
        SUMMARY=tl.float64 if gates.need_range or is_long else arithmetic_type(real),
        CARRY=arithmetic_type(real) if is_plain and not is_long else tl.float64,
        INDEX=index_type(2 * max(extent.item_count, extent.lane_count)),
    )
    blocks = cdiv(extent.item_count, shape.items) * cdiv(extent.lane_count, shape.lanes)
    options = {"num_warps": cdiv(shape.threads, THREADS_A_WARP), **(ASSERTING if asserts else {})}
    # Operands with equal strides share them, and so share the arithmetic of their addresses.
    distinct = tuple(dict.fromkeys(strides))
    sources = tuple(tl.constexpr(distinct.index(each)) for each in strides)
    fixed = {"extent": extent, "strides": distinct, "sources": sources, "TILING": tiling, **options}
    if not shape.window:
        return Sweep(Launch(kernel, blocks, board_ptr=None, **fixed), 1)
    posts = scans * blocks * tiles * shape.lanes
    words = COUNTER_WORDS.value + posts * words_a_post(parts, is_plain, tiling.CARRY)
    return Sweep(partial(_run_with_a_board, Launch(kernel, blocks * tiles, **fixed), words), tiles)


def _run_with_a_board(launch: Launch, words: int, out: Tensor, *operands: Any) -> None:
    launch(out, *operands, out.new_full((words,), BLANK.value, dtype=torch.int64))
