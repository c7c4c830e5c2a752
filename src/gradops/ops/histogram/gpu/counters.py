"""Histograms in fixed point. Integer sums ignore order, so atomic additions give the same bits every time.

Where they fit, a program's counters are 32-bit words in shared memory, in up to 32 copies so that a warp's
lanes keep to different banks. It drains them into floats before they can overflow. Otherwise they are 64-bit
words in global memory. Either way the result comes in planes, one or more programs to each, which are summed.

A counter's first limb is in units of 2^-BITS, and each further limb holds what the one before it rounded off.
The counter past the last bin takes the NaNs.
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
from gradops.ops.histogram.gpu.nodes import position_of, shares_of

SHARED_WORDS = 8192 if gpu.CAN_RUN_PTX and CAN_LIFT_SHARED_LIMIT else 0
SHARED_BITS, GLOBAL_BITS = 21, 31
# A share is at most 1, so this many fit a signed word.
SHARES_A_WORD = 2 ** (30 - SHARED_BITS)
PRECISE_BITS = 62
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
    NODES: int = 1
    """The counters in a histogram, rounded up to a power of two."""
    COPIES: int = 1
    CAPACITY: int = 2**30
    """How many values a histogram takes between drains."""


def shared_words(bins: int, precise: bool) -> int:
    """What one copy of one histogram takes."""
    return _limbs(SHARED_BITS, precise) * next_power_of_two(bins + 1)


def choose(bins: int, precise: bool, groups: int, tile: int, values: int) -> Counters:
    """For a program that gives each histogram `tile` values at a step, and about `values` in all."""
    room, needed = SHARED_WORDS // (groups * shared_words(bins, precise)), cdiv(tile, SHARES_A_WORD)
    if room < needed:
        return Counters(False, GLOBAL_BITS, _limbs(GLOBAL_BITS, precise), groups)
    nodes = next_power_of_two(bins + 1)
    # Each copy has to be cleared and read, which few values would not repay.
    copies = max(min(32, next_power_of_two(room + 1) // 2, next_power_of_two(values) // (2 * nodes)), needed)
    return Counters(
        True, SHARED_BITS, _limbs(SHARED_BITS, precise), groups, nodes, copies, copies * SHARES_A_WORD
    )


def _limbs(bits: int, precise: bool) -> int:
    return cdiv(PRECISE_BITS, bits) if precise else 1


class Counting:
    """The launch of a kernel whose first argument is `planes_ptr`, and the sum of its planes.

    `parts` programs add `values` values between them to each of `histograms` histograms.
    """

    def __init__(
        self,
        kernel: Any,
        programs: int,
        counters: Counters,
        *,
        histograms: int,
        parts: int,
        values: int,
        bins: int,
        **fixed: Any,
    ) -> None:
        self.counters, self.planes = counters, parts
        if not counters.SHARED:
            self.planes = min(
                parts, max(GLOBAL_WORDS // (histograms * bins), cdiv(values, counters.CAPACITY), 1)
            )
        self.launch = (shared_memory.SharedLaunch if counters.SHARED else Launch)(
            kernel, programs, sheet=(unhinted(self.planes), histograms, bins), COUNTERS=counters, **fixed
        )

    def __call__(self, out: Tensor, *operands: Any) -> None:
        if not self.counters.SHARED:
            shape = self.planes, *out.shape[:-1], self.counters.LIMBS, out.shape[-1] + 1
            planes = out.new_zeros(shape, dtype=torch.int64)
            self.launch(planes, *operands)
            counts = planes.new_zeros((), dtype=torch.float64)
            for limb in reversed(planes.sum(0, dtype=torch.float64).unbind(-2)):
                counts = (counts + limb) / 2**self.counters.BITS
            out.copy_(counts[..., :-1].masked_fill(counts[..., -1:] != 0, math.nan))
        elif self.planes == 1:
            self.launch(out, *operands)
        else:
            planes = out.new_empty((self.planes, *out.shape))
            self.launch(planes, *operands)
            torch.sum(planes, 0, out=out)


@triton.jit
def open_counters(
    planes_ptr: tl.tensor, sheet: tl.tuple, part: tl.tensor, first: tl.tensor, COUNTERS: tl.constexpr
) -> tl.tuple:
    """Counters and totals for the histograms from `first` on. `sheet` is the planes' shape."""
    planes, histograms, bins = sheet
    if COUNTERS.SHARED:
        counters = shared_memory.allocate(COUNTERS.LIMBS * COUNTERS.GROUPS * COUNTERS.NODES * COUNTERS.COPIES)
    else:
        counters = planes_ptr + ((part % planes).to(tl.int64) * histograms + first) * COUNTERS.LIMBS * (
            bins + 1
        )
    return counters, tl.full((COUNTERS.GROUPS, COUNTERS.NODES), 0, tl.float64)


@triton.jit
def clear(counters: tl.tensor, COUNTERS: tl.constexpr) -> None:
    if COUNTERS.SHARED:
        WORDS: tl.constexpr = COUNTERS.GROUPS * COUNTERS.NODES * COUNTERS.COPIES
        tl.debug_barrier()
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS)):
            shared_memory.clear(counters + 4 * limb * WORDS, WORDS)
        tl.debug_barrier()


@triton.jit
def add_values(
    counters: tl.tensor,
    group: tl.tensor,
    lane: tl.tensor,
    x: tl.tensor,
    kept: tl.tensor,
    nodes: tl.tuple,
    COUNTERS: tl.constexpr,
) -> None:
    """Splits a 1 for each kept value between two nodes.

    `nodes` is (bins, low, scale). `lane` picks the copy, and must take each value from 0 to 31 equally often.
    """
    UNIT: tl.constexpr = 2**COUNTERS.BITS
    bins = nodes[0]
    if COUNTERS.LIMBS == 1:
        position = tl.where(x == x, position_of(x, *nodes), tl.cast(bins, tl.float64) - 0.5)
        fixed = (position * UNIT + 0.5).to(tl.int64)
        node, right = (fixed >> COUNTERS.BITS).to(tl.int32), fixed & (UNIT - 1)
        _add(counters, group, 0, node, lane, UNIT - right, kept, bins, COUNTERS)
        _add(counters, group, 0, node + 1, lane, right, kept, bins, COUNTERS)
    else:
        node, shares = shares_of(x, 1, nodes)
        add_shares(counters, group, lane, node, shares, kept, bins, COUNTERS)


@triton.jit
def add_shares(
    counters: tl.tensor,
    group: tl.tensor,
    lane: tl.tensor,
    node: tl.tensor,
    shares: tl.tuple,
    kept: tl.tensor,
    bins: tl.int32,
    COUNTERS: tl.constexpr,
) -> None:
    """Adds two shares, each at most 1 in size, to a node and the next."""
    for side in tl.static_range(2):
        share = shares[side]
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS)):
            # Adding this rounds to the limb's unit, in the sum's low bits. Conversions are slower.
            carrier = tl.full((), 1.5 * 2.0 ** (52 - (limb + 1) * COUNTERS.BITS), tl.float64)
            rounded = share + carrier
            whole = rounded.to(tl.int64, bitcast=True) - carrier.to(tl.int64, bitcast=True)
            _add(counters, group, limb, node + side, lane, whole, kept, bins, COUNTERS)
            share -= rounded - carrier


@triton.jit
def _add(
    counters: tl.tensor,
    group: tl.tensor,
    limb: tl.constexpr,
    node: tl.tensor,
    lane: tl.tensor,
    amount: tl.tensor,
    kept: tl.tensor,
    bins: tl.int32,
    COUNTERS: tl.constexpr,
) -> None:
    if COUNTERS.SHARED:
        shared_memory.add(
            counters, _word(group, limb, node, lane, COUNTERS), tl.where(kept, amount.to(tl.int32), 0)
        )
    else:
        offsets = (group * COUNTERS.LIMBS + limb) * (bins + 1) + node
        tl.atomic_add(counters + offsets, amount, kept & (amount != 0), sem="relaxed")


@triton.jit
def _word(
    group: tl.tensor, limb: tl.constexpr, node: tl.tensor, lane: tl.tensor, COUNTERS: tl.constexpr
) -> tl.tensor:
    return ((group * COUNTERS.LIMBS + limb) * COUNTERS.NODES + node) * COUNTERS.COPIES + (
        lane & COUNTERS.COPIES - 1
    )


@triton.jit
def drain(counters: tl.tensor, totals: tl.tensor, COUNTERS: tl.constexpr) -> tl.tensor:
    """The totals, with what was added since `clear`."""
    if COUNTERS.SHARED:
        group, node = tl.arange(0, COUNTERS.GROUPS)[:, None], tl.arange(0, COUNTERS.NODES)[None, :]
        counts = tl.zeros_like(totals)
        tl.debug_barrier()
        for limb in tl.static_range(tl.constexpr(COUNTERS.LIMBS - 1), -1, -1):
            whole = tl.zeros_like(totals).to(tl.int64)
            for copy in tl.range(COUNTERS.COPIES, loop_unroll_factor=min(COUNTERS.COPIES, 4)):
                # Each node starts at another copy, and so in another bank.
                whole += shared_memory.read(counters, _word(group, limb, node, node + copy, COUNTERS))
            counts = (counts + whole) * 0.5**COUNTERS.BITS
        totals += counts
    return totals


@triton.jit
def store_totals(
    planes_ptr: tl.tensor,
    sheet: tl.tuple,
    part: tl.tensor,
    first: tl.tensor,
    totals: tl.tensor,
    COUNTERS: tl.constexpr,
) -> None:
    if COUNTERS.SHARED:
        _, histograms, bins = sheet
        row, node = first + tl.arange(0, COUNTERS.GROUPS)[:, None], tl.arange(0, COUNTERS.NODES)[None, :]
        spoiled = tl.max(((node == bins) & (totals != 0)).to(tl.int32), 1, keep_dims=True) > 0
        offsets = (part.to(tl.int64) * histograms + row) * bins + node
        tl.store(
            planes_ptr + offsets, tl.where(spoiled, math.nan, totals), (row < histograms) & (node < bins)
        )
