"""Histograms in fixed point. Integer sums ignore order, so atomic additions give the same bits every time.

Where they fit, a program's counters are 32-bit words in shared memory, in up to 32 copies so that a warp's
lanes keep to different banks. It drains them into floats before they can overflow. Otherwise they are 64-bit
words in global memory. Either way the result comes in planes, one or more programs to each, which are summed.

A counter's first limb is in units of 2^-BITS, and each further limb holds what the one before it rounded off.
Counters of one limb take no negative shares. One more counter for each histogram takes the NaNs.
"""

import dataclasses
import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core import gpu
from gradops._core.gpu import Launch
from gradops._core.layout import cdiv, next_power_of_two
from gradops._core.private.triton import CAN_LIFT_SHARED_LIMIT
from gradops._core.variants import unhinted
from gradops.ops.histogram.gpu import shared_memory
from gradops.ops.histogram.gpu.nodes import position_of
from gradops.ops.histogram.gpu.planes import launch_in_planes, plan_counter_sums

SHARED_WORDS = 8192 if gpu.CAN_RUN_PTX and CAN_LIFT_SHARED_LIMIT else 0
SHARED_BITS, GLOBAL_BITS = 21, 31
# How many bits of a share are kept, at the least.
ROUGH, FINE, PRECISE = SHARED_BITS, 2 * SHARED_BITS, 62
# A share is at most 1, so this many fit a signed word, and twice as many an unsigned one.
SHARES_A_WORD = 2 ** (30 - SHARED_BITS)
# Planes of global counters keep atomics apart; together they stay in the L2 cache.
GLOBAL_WORDS = 1 << 20


@dataclasses.dataclass(frozen=True)
class Counters:
    """What a kernel is compiled for."""

    SHARED: bool
    BITS: int
    LIMBS: int
    GROUPS: int
    """How many histograms a program fills."""
    CELLS: int = 1
    """The counters in a histogram, rounded up to a power of two."""
    COPIES: int = 1
    CAPACITY: int = 2**30
    """How many values a histogram takes between drains."""
    PACKED: bool = False
    """Whether a word is an interval's: its number of values, and below that the sum of their fractions."""


def packed(groups: int) -> Counters:
    """Global counters that take one atomic a value, and not two."""
    return Counters(False, SHARED_BITS, 1, groups, CAPACITY=2**SHARED_BITS, PACKED=True)


def shared_words(cells: int, bits: int) -> int:
    """What one copy of one histogram takes."""
    return cdiv(bits, SHARED_BITS) * next_power_of_two(cells)


def shares_a_copy(bits: int) -> int:
    return SHARES_A_WORD * (2 if bits <= SHARED_BITS else 1)


def choose(cells: int, bits: int, groups: int, tile: int, values: int) -> Counters:
    """For a program that gives each histogram `tile` values at a step, and about `values` in all."""
    room, needed = SHARED_WORDS // (groups * shared_words(cells, bits)), cdiv(tile, shares_a_copy(bits))
    if room < needed or needed > 32:
        return Counters(False, GLOBAL_BITS, cdiv(bits, GLOBAL_BITS), groups)
    cells = next_power_of_two(cells)
    # Each copy has to be cleared and read, which few values would not repay.
    copies = max(min(32, next_power_of_two(room + 1) // 2, next_power_of_two(values) // (2 * cells)), needed)
    limbs, capacity = cdiv(bits, SHARED_BITS), copies * shares_a_copy(bits)
    return Counters(True, SHARED_BITS, limbs, groups, cells, copies, capacity)


class Counting:
    """The launch of a kernel whose first argument is `planes_ptr`, and the sum of its planes.

    Each of `parts` programs adds up to `values_a_part` values to each of `histograms` histograms.
    """

    def __init__(
        self,
        kernel: Any,
        programs: int,
        counters: Counters,
        *,
        histograms: int,
        parts: int,
        values_a_part: int,
        cells: int,
        **fixed: Any,
    ) -> None:
        self.counters, self.planes = counters, parts
        if not counters.SHARED:
            needed = cdiv(parts, max(counters.CAPACITY // values_a_part, 1))
            self.planes = min(parts, max(GLOBAL_WORDS // (histograms * cells), needed))
        # Stores in vectors would first move the totals through as much shared memory again.
        sheet = unhinted(self.planes), histograms, unhinted(cells)
        self.launch = (shared_memory.SharedLaunch if counters.SHARED else Launch)(
            kernel, programs, sheet=sheet, COUNTERS=counters, **fixed
        )
        self._read_out = plan_counter_sums(sheet, counters)

    def __call__(self, out: Tensor, *operands: Any) -> None:
        if self.counters.SHARED:
            launch_in_planes(self.launch, self.planes, out, *operands)
            return
        shape = self.planes, *out.shape[:-1], self.counters.LIMBS, out.shape[-1] + 1
        planes = out.new_zeros(shape, dtype=torch.int64)
        self.launch(planes, *operands)
        self._read_out(planes, out)


@triton.jit
def open_counters(
    planes_ptr: tl.tensor, sheet: tl.tuple, part: tl.tensor, first: tl.tensor, COUNTERS: tl.constexpr
) -> tl.tuple:
    """Counters and totals for the histograms from `first` on. `sheet` is the planes' shape."""
    planes, histograms, cells = sheet
    if COUNTERS.SHARED:
        WORDS: tl.constexpr = COUNTERS.LIMBS * COUNTERS.GROUPS * COUNTERS.CELLS * COUNTERS.COPIES
        # The NaNs' counters. They also take the zero that a value on the last node adds past it.
        SPARE: tl.constexpr = max(COUNTERS.GROUPS, 32)
        words = shared_memory.allocate(WORDS + SPARE)
        shared_memory.clear(words + 4 * WORDS, SPARE)
        tl.debug_barrier()
    else:
        histogram = (part % planes).to(tl.int64) * histograms + first
        words = planes_ptr + histogram * COUNTERS.LIMBS * (cells + 1)
    return (words, cells), tl.full((COUNTERS.GROUPS, COUNTERS.CELLS), 0, tl.float64)


@triton.jit
def clear(counters: tl.tuple, COUNTERS: tl.constexpr) -> None:
    if COUNTERS.SHARED:
        WORDS: tl.constexpr = COUNTERS.GROUPS * COUNTERS.CELLS * COUNTERS.COPIES
        tl.debug_barrier()
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS)):
            shared_memory.clear(counters[0] + 4 * limb * WORDS, max(WORDS, 4))
        tl.debug_barrier()


@triton.jit
def spoil(counters: tl.tuple, group: tl.tensor, wanted: tl.tensor, COUNTERS: tl.constexpr) -> None:
    """Makes those histograms NaN."""
    words, cells = counters
    group, wanted = tl.broadcast(group, wanted)
    if COUNTERS.SHARED:
        shared_memory.mark(words, _word(COUNTERS.GROUPS, 0, 0, 0, COUNTERS) + group, wanted)
    else:
        tl.store(words + group * COUNTERS.LIMBS * (cells + 1) + cells, 1, wanted)


@triton.jit
def add_values(
    counters: tl.tuple, owners: tl.tuple, x: tl.tensor, axis: tl.tuple, COUNTERS: tl.constexpr
) -> None:
    """Splits a 1 between two nodes for each value, in integers. The counters must have one limb."""
    UNIT: tl.constexpr = 2**COUNTERS.BITS
    fixed = (position_of(x, axis) * UNIT + 0.5).to(tl.int64)
    node, right = (fixed >> COUNTERS.BITS).to(tl.int32), fixed & (UNIT - 1)
    if COUNTERS.PACKED:
        _add(counters, owners, 0, node, right + UNIT * UNIT, COUNTERS)
    else:
        _add(counters, owners, 0, node, UNIT - right, COUNTERS)
        _add(counters, owners, 0, node + 1, right, COUNTERS)


@triton.jit
def as_share(mass: tl.tensor, COUNTERS: tl.constexpr) -> tl.tensor:
    """In the narrowest type that these counters can be filled from."""
    return mass.to(tl.float32 if COUNTERS.SHARED and COUNTERS.LIMBS < 3 else tl.float64)


@triton.jit
def add_terms(counters: tl.tuple, owners: tl.tuple, terms: tl.tuple, COUNTERS: tl.constexpr) -> None:
    """Adds shares, each at most 1 in size, to their cells.

    `owners` is each value's histogram, its lane, and whether it is kept. The lane picks the copy, and must
    take each value from 0 to 31 equally often.
    """
    WHOLE: tl.constexpr = tl.int64 if terms[0][1].dtype == tl.float64 else tl.int32
    for term in tl.static_range(len(terms)):
        cell, share = terms[term]
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS)):
            # Adding this rounds to the limb's unit, in the sum's low bits. Conversions are slower.
            carrier = tl.full(
                (), 1.5 * 2.0 ** (share.dtype.fp_mantissa_width - (limb + 1) * COUNTERS.BITS), share.dtype
            )
            rounded = share + carrier
            whole = rounded.to(WHOLE, bitcast=True) - carrier.to(WHOLE, bitcast=True)
            _add(counters, owners, limb, cell, whole, COUNTERS)
            share -= rounded - carrier


@triton.jit
def _add(
    counters: tl.tuple,
    owners: tl.tuple,
    limb: tl.constexpr,
    cell: tl.tensor,
    amount: tl.tensor,
    COUNTERS: tl.constexpr,
) -> None:
    words, cells = counters
    group, lane, kept = owners
    if COUNTERS.SHARED:
        shared_memory.add(
            words, _word(group, limb, cell, lane, COUNTERS), tl.where(kept, amount.to(tl.int32), 0)
        )
    else:
        offsets, amount = (group * COUNTERS.LIMBS + limb) * (cells + 1) + cell, tl.where(kept, amount, 0)
        # Atomics on one word queue up. Where values crowd, the first of a row is likely in the crowd.
        is_first = (tl.arange(0, offsets.shape[1]) == 0)[None, :]
        with_first = offsets == tl.sum(tl.where(is_first, offsets, 0), 1, keep_dims=True)
        pooled = tl.sum(tl.where(with_first, amount, 0), 1, keep_dims=True)
        amount = tl.where(is_first, pooled, tl.where(with_first, 0, amount))
        tl.atomic_add(words + offsets, amount, amount != 0, sem="relaxed")


@triton.jit
def _word(
    group: tl.tensor, limb: tl.constexpr, cell: tl.tensor, lane: tl.tensor, COUNTERS: tl.constexpr
) -> tl.tensor:
    counter = (group * COUNTERS.LIMBS + limb) * COUNTERS.CELLS + cell
    return counter * COUNTERS.COPIES + (lane & COUNTERS.COPIES - 1)


@triton.jit
def drain(counters: tl.tuple, totals: tl.tensor, COUNTERS: tl.constexpr) -> tl.tensor:
    """The totals, with what was added since `clear`."""
    if COUNTERS.SHARED:
        WORD: tl.constexpr = tl.uint32 if COUNTERS.LIMBS == 1 else tl.int32
        group, cell = tl.arange(0, COUNTERS.GROUPS)[:, None], tl.arange(0, COUNTERS.CELLS)[None, :]
        counts = tl.zeros_like(totals)
        tl.debug_barrier()
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS - 1), -1, -1):
            whole = tl.zeros_like(totals).to(tl.int64)
            for copy in tl.range(COUNTERS.COPIES, loop_unroll_factor=min(COUNTERS.COPIES, 4)):
                # Cells that would meet in a bank start at different copies.
                lane = copy + cell * COUNTERS.COPIES // 32
                word = _word(group, limb, cell, lane, COUNTERS)
                whole += shared_memory.read(counters[0], word, WORD).to(tl.int64)
            counts = (counts + whole) * 0.5**COUNTERS.BITS
        totals += counts
    return totals


@triton.jit
def store_totals(
    planes_ptr: tl.tensor,
    sheet: tl.tuple,
    part: tl.tensor,
    first: tl.tensor,
    counters: tl.tuple,
    totals: tl.tensor,
    COUNTERS: tl.constexpr,
) -> None:
    if COUNTERS.SHARED:
        _, histograms, cells = sheet
        group, cell = tl.arange(0, COUNTERS.GROUPS)[:, None], tl.arange(0, COUNTERS.CELLS)[None, :]
        nans = shared_memory.read(counters[0], _word(COUNTERS.GROUPS, 0, 0, 0, COUNTERS) + group, tl.int32)
        offsets = (part.to(tl.int64) * histograms + first + group) * cells + cell
        inside = (first + group < histograms) & (cell < cells)
        tl.store(planes_ptr + offsets, tl.where(nans != 0, math.nan, totals), inside)
