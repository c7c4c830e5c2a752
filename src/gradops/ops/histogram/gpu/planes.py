"""Summing the planes that programs fill. Torch is slow where there are many, of few cells."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, block_range
from gradops._core.layout import cdiv, plan

# A tile is as narrow as one sector of memory, so that even few cells take several programs.
PLANES, CELLS = 512, 8
FEWEST_PLANES = 64
COUNTER_TILE = {"PLANES": 8, "CELLS": 128}


def launch_in_planes(launch: Launch, count: int, out: Tensor, *operands: object) -> None:
    """For a kernel whose first argument is so many planes, the sum of which is the result."""
    if count == 1:
        launch(out, *operands)
        return
    planes = out.new_empty((count, *out.shape))
    launch(planes, *operands)
    if count < FEWEST_PLANES:
        torch.sum(planes, 0, out=out)
    else:
        _plan(count, out.numel())(planes, out)


def plan_counter_sums(sheet: tuple[int, int, int], counters: Any) -> Launch:
    """For planes of global counters."""
    _, histograms, cells = sheet
    programs = histograms * cdiv(cells, COUNTER_TILE["CELLS"])
    return Launch(_sum_counters, programs, sheet=sheet, **COUNTER_TILE, COUNTERS=counters)


@plan
def _plan(count: int, cells: int) -> Launch:
    return Launch(
        _sum_planes, cdiv(cells, CELLS), count=count, cells=cells, PLANES=PLANES, CELLS=CELLS, num_warps=8
    )


@triton.jit(do_not_specialize=["count", "cells"])
def _sum_planes(
    planes_ptr: tl.tensor,
    out_ptr: tl.tensor,
    count: tl.int32,
    cells: tl.int64,
    PLANES: tl.constexpr,
    CELLS: tl.constexpr,
) -> None:
    own = block_range(tl.program_id(0), CELLS)[None, :]
    sums = tl.zeros((PLANES, CELLS), out_ptr.dtype.element_ty)
    for start in range(0, count, PLANES):
        planes = start + tl.arange(0, PLANES)[:, None]
        sums += tl.load(planes_ptr + planes * cells + own, (planes < count) & (own < cells), 0)
    tl.store(out_ptr + own, tl.sum(sums, 0, keep_dims=True), own < cells)


@triton.jit
def _sum_counters(
    planes_ptr: tl.tensor,
    out_ptr: tl.tensor,
    sheet: tl.tuple,
    PLANES: tl.constexpr,
    CELLS: tl.constexpr,
    COUNTERS: tl.constexpr,
) -> None:
    """A program takes some cells of one histogram. `counters.py` says what the words hold."""
    planes, histograms, cells = sheet
    blocks = tl.cdiv(cells, CELLS)
    histogram = (tl.program_id(0) // blocks).to(tl.int64)
    cell = tl.program_id(0) % blocks * CELLS + tl.arange(0, CELLS)[None, :]
    counts, nans = tl.zeros((PLANES, CELLS), tl.float64), tl.zeros((PLANES, 1), tl.int64)
    for start in range(0, planes, PLANES):
        plane = start + tl.arange(0, PLANES)[:, None]
        words_ptr = planes_ptr + (plane.to(tl.int64) * histograms + histogram) * COUNTERS.LIMBS * (cells + 1)
        inside = (plane < planes) & (cell < cells)
        nans |= tl.load(words_ptr + cells, plane < planes, 0)
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS)):
            words = tl.load(words_ptr + limb * (cells + 1) + cell, inside, 0)
            if COUNTERS.PACKED:
                FRACTIONS: tl.constexpr = 2 ** (2 * COUNTERS.BITS) - 1
                numbers = (words.to(tl.uint64) >> 2 * COUNTERS.BITS).to(tl.int64)
                handed_on = tl.load(words_ptr + cell - 1, inside & (cell > 0), 0) & FRACTIONS
                words = (numbers << COUNTERS.BITS) - (words & FRACTIONS) + handed_on
            counts += words.to(tl.float64) * 0.5 ** ((limb + 1) * COUNTERS.BITS)
    totals = tl.where(tl.max(nans) > 0, math.nan, tl.sum(counts, 0, keep_dims=True))
    tl.store(out_ptr + histogram * cells + cell, totals, cell < cells)
