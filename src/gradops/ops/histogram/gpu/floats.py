"""Histograms of few cells as float sums. Each thread has one to itself, in shared memory.

So it needs no atomics and no common scale for the weights, and its speed does not depend on the values.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

from gradops._core.gpu import arithmetic_type
from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.rows import tile_shape
from gradops._core.variants import tile_length, unhinted
from gradops.ops.histogram.gpu import counters, shared_memory
from gradops.ops.histogram.gpu.planes import launch_in_planes
from gradops.ops.histogram.gpu.source import Problem, axes_of, has_nan, load_tile, taking_part, terms_of
from gradops.ops.histogram.gpu.spans import own_span

WARP = 32
MOST_THREADS = 128
# So few threads fit that each must load many values ahead.
TERMS_A_STEP = 32
# A thread sums enough values to repay clearing and reading its cells, and few enough to round little.
FEWEST_VALUES, MOST_VALUES = 64, 256


def fit(problem: Problem) -> bool:
    return _most_threads(problem) >= WARP


def plan_sums(problem: Problem) -> Callable[..., None]:
    layout, padded = problem.rows, next_power_of_two(problem.cells)
    row_count, length = layout.row_count, layout.length
    threads, steps = _most_threads(problem), max(TERMS_A_STEP // problem.terms, 1)
    padded_length = tile_length(row_count, length)
    lanes = min(tile_shape(threads, layout)[1], cdiv(padded_length, steps))
    if problem.mask is not None:  # its loads would take Triton three times as long to compile
        steps = cdiv(steps, 2)
    span = lanes * min(max(2 * padded, FEWEST_VALUES), MOST_VALUES)
    parts = max(cdiv(length, span), 1)
    launch = shared_memory.SharedLaunch(
        _sum_in_floats,
        cdiv(row_count, threads // lanes) * parts,
        row_count=unhinted(row_count),
        length=unhinted(length),
        span=span,
        **problem.fixed(unhinted(layout)),
        ROWS=threads // lanes,
        LANES=lanes,
        STEPS=steps,
        IN_ONE_ROUND=padded_length <= lanes * steps,
        CELLS=padded,
        FLOAT=arithmetic_type(problem.dtype),
        num_warps=threads // WARP,
    )
    return partial(launch_in_planes, launch, parts)


def _most_threads(problem: Problem) -> int:
    words = next_power_of_two(problem.cells) * (2 if problem.dtype == torch.float64 else 1)
    return min(counters.SHARED_WORDS // words, MOST_THREADS)


@triton.jit
def _sum_in_floats(
    planes_ptr: tl.tensor,
    x_ptr: tl.tensor,
    y_ptr: tl.tensor,
    weight_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    ends_ptr: tl.tensor,
    y_ends_ptr: tl.tensor,
    low: tl.float64,
    high: tl.float64,
    row_count: tl.int64,
    length: tl.int64,
    span: tl.int64,
    bins: tl.tuple,
    sizes: tl.tuple,
    strides: tl.tuple,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    IN_ONE_ROUND: tl.constexpr,
    CELLS: tl.constexpr,
    FLOAT: tl.constexpr,
    WINDOW: tl.constexpr,
) -> None:
    """A tile has one value for each thread."""
    THREADS: tl.constexpr = ROWS * LANES
    WORDS_A_FLOAT: tl.constexpr = FLOAT.primitive_bitwidth // 32
    # Long rows mostly add, so a thread keeps to one bank. Short ones mostly read out, so cells do not.
    IS_LONG: tl.constexpr = LANES >= 32
    PITCH: tl.constexpr = THREADS if IS_LONG else THREADS + 1
    part, _, rows, real, own_length = own_span(row_count, length, span, ROWS)
    lanes, first_thread = tl.arange(0, LANES), tl.arange(0, ROWS)[:, None] * LANES
    source = (x_ptr, y_ptr, weight_ptr, mask_ptr), rows, part * span + lanes, sizes, strides
    axes = axes_of((ends_ptr, y_ends_ptr, low, high), rows, row_count, bins)

    SPARE: tl.constexpr = max(CELLS, 4)
    sums = shared_memory.allocate(WORDS_A_FLOAT * (CELLS * THREADS + SPARE))
    shared_memory.clear(sums, WORDS_A_FLOAT * CELLS * THREADS)
    shared_memory.clear(sums + 4 * WORDS_A_FLOAT * CELLS * THREADS, WORDS_A_FLOAT * SPARE)
    tl.debug_barrier()
    remaining, poison = own_length.to(tl.int32), tl.zeros((ROWS, LANES), FLOAT)
    tiles = _load_steps(source, 0, real, remaining, STEPS)
    for start in range(0, remaining, STEPS * LANES):
        ahead = start + STEPS * LANES
        following = tiles if IN_ONE_ROUND else _load_steps(source, ahead, real, remaining, STEPS)
        for step in tl.static_range(STEPS):
            x, y, weight, kept = tiles[step]
            tile = x, y, weight, kept != 0
            mass = tl.where(taking_part(tile, axes, WINDOW), weight.to(FLOAT), 0)
            mass = tl.where(has_nan(tile, axes), math.nan, mass)
            poison += mass * 0  # NaN unless the mass is finite
            terms = terms_of(tile, mass, axes, None, WINDOW)
            for term in tl.static_range(len(terms)):
                cell, share = terms[term]
                shared_memory.add_to_own(sums, cell * PITCH + first_thread + lanes[None, :], share)
        tiles = following
    poison = tl.sum(poison, 1, keep_dims=True)
    tl.debug_barrier()

    cells = bins[0] * bins[1]
    planes_ptr += (part * row_count + rows[:, None]) * cells
    AT_ONCE: tl.constexpr = min(CELLS, max(LANES, 32))
    for first in range(0, cells, AT_ONCE):
        own = first + tl.arange(0, AT_ONCE)[None, :]
        totals = tl.zeros((ROWS, AT_ONCE), tl.float64)
        for visit in tl.range(LANES, loop_unroll_factor=min(LANES, 8)):
            lane = (visit + own) & (LANES - 1) if IS_LONG else visit
            totals += shared_memory.read(sums, own * PITCH + first_thread + lane, FLOAT)
        tl.store(planes_ptr + own, totals + poison, real & (own < cells))


@triton.jit
def _load_steps(
    source: tl.tuple, start: tl.tensor, real: tl.tensor, length: tl.tensor, STEPS: tl.constexpr
) -> tl.tuple:
    """Their flags are integers, since a thread has too few predicate registers for them."""
    LANES: tl.constexpr = source[2].shape[0]
    tiles: tl.tuple = ()
    for step in tl.static_range(STEPS):
        inside = real & (tl.arange(0, LANES) < length - start - step * LANES)[None, :]
        x, y, weight, kept = load_tile(source, start + step * LANES, inside)
        tiles += ((x, y, weight, kept.to(tl.int32)),)
    return tiles
