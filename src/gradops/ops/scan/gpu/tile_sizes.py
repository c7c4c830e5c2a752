"""Chooses the tiles of a sweep, and whether its programs loop or look back."""

from typing import NamedTuple

import torch

from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.variants import is_small, tile_length

FORCED = {}
THREADS_A_WARP = 32
RUN = 16
WARPS = 4
ENOUGH_PROGRAMS = 400
WINDOW = 128


class Problem(NamedTuple):
    items: int
    lanes: int
    length: int
    lane_vector: int
    step_vector: int
    transposes: bool
    itemsize: int
    operands: int


class Shape(NamedTuple):
    items: int
    lanes: int
    steps: int
    run: int
    warps: int
    is_direct: bool = False
    window: int = 0
    stages: int = 1
    tickets: bool = True
    registers: int = 0
    fixed: bool = False
    tests: bool = False


def widest_vector(dtype):
    return min(16 // dtype.itemsize, FORCED.get("vector", 16))

def joins_items(lanes):
    return FORCED.get("join", False)

def choose_shape(problem: Problem) -> Shape:
    if "shape" in FORCED:
        return FORCED["shape"]
    if is_small(problem.items * problem.lanes, problem.length):
        steps = tile_length(problem.items, problem.length)
        run = min(steps, 4)
        return Shape(max(THREADS_A_WARP * run // steps, 1), 1, steps, run, cdiv(steps, THREADS_A_WARP * run))
    threads = THREADS_A_WARP * WARPS
    longest = max(next_power_of_two(problem.length), 2)
    run = min(max(RUN // next_power_of_two(problem.operands), problem.step_vector, 2), longest)
    lanes = min(next_power_of_two(problem.lanes), THREADS_A_WARP)
    steps = min(threads // lanes * run, longest)
    items = threads * run // (lanes * steps)
    looks_back = problem.items * cdiv(problem.lanes, lanes) < ENOUGH_PROGRAMS and problem.length > 2 * steps
    window = max(threads // lanes, WINDOW // lanes, 2) if looks_back else 0
    return Shape(items, lanes, steps, run, WARPS, lanes == THREADS_A_WARP and not problem.transposes, window)
