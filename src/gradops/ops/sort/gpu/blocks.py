"""The arithmetic of pooled blocks, and the table that holds them while a long row is fitted.

A block's total and weight are relative to the level and position of its first element, so pooling never
subtracts one large sum from another and no exponential overflows. In l2 the block's value is
level + total / weight; in kl total and weight are the sums of exp(a) and exp(b).
"""

from typing import NamedTuple

import triton
import triton.language as tl

from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, SORT, WEIGHTED_FIT, Mode, target
from gradops.ops.sort.gpu.rows import Row

# The table keeps each field of 32 neighbouring chunks together, so that lanes in step share cache lines.
GROUP = tl.constexpr(32)
FIELDS = tl.constexpr(5)
RECORD_STEP = tl.constexpr(FIELDS.value * GROUP.value)

# After a chunk's own blocks come the records of the node at its end: see `bridges`.
BRIDGE, HEAD, TAIL, LEFT_HALF, RIGHT_HALF, NODE_RECORDS = map(tl.constexpr, range(6))


class Block(NamedTuple):
    """All float64. The empty block is all zeros."""

    level: tl.tensor
    total: tl.tensor
    weight: tl.tensor
    start: tl.tensor
    end: tl.tensor


@triton.jit
def element(row: Row, position: tl.tensor, wanted: tl.tensor, MODE: Mode) -> Block:
    """The block of one element, or the empty block where none is wanted."""
    level = row.factor * tl.load(row.values_ptr + position, wanted, 0).to(tl.float64)
    start = position.to(tl.float64)
    total, weight = tl.zeros_like(level), tl.zeros_like(level) + 1
    if MODE == FIT or MODE == WEIGHTED_FIT:
        if MODE == WEIGHTED_FIT:
            weight = tl.load(row.weights_ptr + position, wanted, 0).to(tl.float64)
        # Unsorted values have no level to share: a block's first element may be an outlier.
        level, total = total, weight * level
    elif MODE == SORT:
        level, total = -row.strength * level, -start
    elif MODE == KL_SORT:
        total = weight
    elif MODE == KL_RANK:
        total, weight = weight, target(row.top, start, MODE)
    else:
        total = -row.strength * target(row.top, start, MODE)
    total, weight = tl.where(wanted, total, 0), tl.where(wanted, weight, 0)
    return Block(level, total, weight, start, tl.where(wanted, start + 1, 0))


@triton.jit
def empty(like: tl.tensor) -> Block:
    zero = tl.zeros(like.shape, tl.float64)
    return Block(zero, zero, zero, zero, zero)


@triton.jit
def where(condition: tl.tensor, a: Block, b: Block) -> Block:
    chosen: tl.tuple = ()
    for field in tl.static_range(FIELDS):
        chosen += (tl.where(condition, a[field], b[field]),)
    return Block(*chosen)


@triton.jit
def rebased(block: Block, level: tl.tensor, start: tl.tensor, rate: tl.tensor, MODE: Mode) -> tl.tuple:
    """The block's total and weight, relative to an element at or before its own first."""
    total, weight = block.total, block.weight
    # The minima only keep an empty block's exponentials finite.
    if MODE == KL_RANK:
        total *= tl.exp(tl.minimum((block.level - level) * rate, 0))
    elif MODE == KL_SORT:
        total *= tl.exp(tl.minimum((start - block.start) * rate, 0))
        weight *= tl.exp(tl.minimum(block.level - level, 0))
    elif MODE != FIT and MODE != WEIGHTED_FIT:
        total += weight * (block.level - level)
    return total, weight


@triton.jit
def pool(left: Block, right: Block, rate: tl.tensor, MODE: Mode) -> Block:
    has_left = left.weight > 0
    level, start = tl.where(has_left, left.level, right.level), tl.where(has_left, left.start, right.start)
    total, weight = rebased(right, level, start, rate, MODE)
    total, weight = left.total + total, left.weight + weight
    return Block(level, total, weight, start, tl.where(right.weight > 0, right.end, left.end))


@triton.jit
def excess(a: Block, b: Block, rate: tl.tensor, MODE: Mode) -> tl.tensor:
    """How far a's value lies above b's, times a's weight and a factor that depends on b alone.

    A weighted fit takes the plain difference, since a product of its weights could underflow.
    """
    if MODE == KL_RANK:
        total = a.total * tl.exp((a.level - b.level) * rate)
    elif MODE == KL_SORT:
        total = a.total * tl.exp((b.start - a.start) * rate - (a.level - b.level))
    elif MODE == FIT or MODE == WEIGHTED_FIT:
        total = a.total
    else:
        total = a.total + a.weight * (a.level - b.level)
    # Comparing the rounded products keeps an exact tie at 0, which a fused multiply-add would not.
    above, below = total * b.weight, b.total * a.weight
    if MODE == WEIGHTED_FIT:
        above = total / tl.where(a.weight > 0, a.weight, 1)
        below = b.total / tl.where(b.weight > 0, b.weight, 1)
    return tl.where(above == below, 0, above - below)


@triton.jit
def record_ptr(table_ptr: tl.tensor, chunk: tl.tensor, record: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    records = (chunk >> 5) * (CHUNK + NODE_RECORDS) + record
    return table_ptr + records * RECORD_STEP + (chunk & GROUP - 1)


@triton.jit
def load(ptr: tl.tensor, wanted: tl.tensor) -> Block:
    block: tl.tuple = ()
    for field in tl.static_range(FIELDS):
        block += (tl.load(ptr + field * GROUP, wanted, 0),)
    return Block(*block)


@triton.jit
def store(ptr: tl.tensor, block: Block, wanted: tl.tensor) -> None:
    for field in tl.static_range(FIELDS):
        tl.store(ptr + field * GROUP, block[field], wanted)
