"""Chooses the tiles of a sweep, and whether its programs loop or look back."""

from typing import NamedTuple

import torch

from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.variants import is_small, tile_length

FORCED = {}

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
    return FORCED["shape"]
