"""The arithmetic of pooled blocks, and the table that holds them while a long row is fitted.

A block is (level, total, weight, start, end), all float64. Total and weight are relative to the level and
position of its first element, so pooling never subtracts one large sum from another and no exponential
overflows. In l2 the block's value is level + total / weight; in kl total and weight are the sums of
exp(a) and exp(b). The empty block is all zeros.

A row is (values_ptr, weights_ptr, factor, top, strength, rate): all that turns its finite values into blocks.
"""

from typing import TypeAlias

import triton
import triton.language as tl

from gradops.ops.sort.gpu.problem import FIT, KL_RANK, KL_SORT, SORT, WEIGHTED_FIT, Mode, target

Block: TypeAlias = tl.tuple
Row: TypeAlias = tl.tuple

# The table keeps each field of 32 neighbouring chunks together, so that lanes in step share cache lines.
GROUP = tl.constexpr(32)
FIELDS = tl.constexpr(5)
RECORD_STEP = tl.constexpr(FIELDS.value * GROUP.value)

# After a chunk's own blocks come the records of the node at its end: see `bridges`.
BRIDGE = tl.constexpr(0)
HEAD = tl.constexpr(1)
TAIL = tl.constexpr(2)
LEFT_HALF = tl.constexpr(3)
RIGHT_HALF = tl.constexpr(4)
NODE_RECORDS = tl.constexpr(5)


@triton.jit
def element(row: Row, position: tl.tensor, wanted: tl.tensor, MODE: Mode) -> Block:
    """The block of one element, or the empty block where none is wanted."""
    values_ptr, weights_ptr, factor, top, strength, _ = row
    level = factor * tl.load(values_ptr + position, wanted, 0).to(tl.float64)
    start = position.to(tl.float64)
    total, weight = tl.zeros_like(level), tl.zeros_like(level) + 1
    if MODE == FIT or MODE == WEIGHTED_FIT:
        if MODE == WEIGHTED_FIT:
            weight = tl.load(weights_ptr + position, wanted, 0).to(tl.float64)
        # Unsorted values have no level to share: a block's first element may be an outlier.
        level, total = total, weight * level
    elif MODE == SORT:
        level, total = -strength * level, -start
    elif MODE == KL_SORT:
        total = weight
    elif MODE == KL_RANK:
        total, weight = weight, target(top, start, MODE)
    else:
        total = -strength * target(top, start, MODE)
    return (
        level,
        tl.where(wanted, total, 0),
        tl.where(wanted, weight, 0),
        start,
        tl.where(wanted, start + 1, 0),
    )


@triton.jit
def empty(like: tl.tensor) -> Block:
    zero = tl.zeros(like.shape, tl.float64)
    return zero, zero, zero, zero, zero


@triton.jit
def choose(condition: tl.tensor, a: Block, b: Block) -> Block:
    chosen: Block = ()
    for field in tl.static_range(FIELDS):
        chosen += (tl.where(condition, a[field], b[field]),)
    return chosen


@triton.jit
def rebased(block: Block, level: tl.tensor, start: tl.tensor, rate: tl.tensor, MODE: Mode) -> tl.tuple:
    """The block's total and weight, relative to an element at or before its own first."""
    own_level, total, weight, own_start, _ = block
    # The minima only keep an empty block's exponentials finite.
    if MODE == KL_RANK:
        total *= tl.exp(tl.minimum((own_level - level) * rate, 0))
    elif MODE == KL_SORT:
        total *= tl.exp(tl.minimum((start - own_start) * rate, 0))
        weight *= tl.exp(tl.minimum(own_level - level, 0))
    elif MODE != FIT and MODE != WEIGHTED_FIT:
        total += weight * (own_level - level)
    return total, weight


@triton.jit
def pool(left: Block, right: Block, rate: tl.tensor, MODE: Mode) -> Block:
    has_left = left[2] > 0
    level, start = tl.where(has_left, left[0], right[0]), tl.where(has_left, left[3], right[3])
    total, weight = rebased(right, level, start, rate, MODE)
    return level, left[1] + total, left[2] + weight, start, tl.where(right[2] > 0, right[4], left[4])


@triton.jit
def excess(a: Block, b: Block, rate: tl.tensor, MODE: Mode) -> tl.tensor:
    """How far a's value lies above b's, times a's weight and a factor that depends on b alone.

    A weighted fit takes the plain difference, since a product of its weights could underflow.
    """
    if MODE == KL_RANK:
        total = a[1] * tl.exp((a[0] - b[0]) * rate)
    elif MODE == KL_SORT:
        total = a[1] * tl.exp((b[3] - a[3]) * rate - (a[0] - b[0]))
    elif MODE == FIT or MODE == WEIGHTED_FIT:
        total = a[1]
    else:
        total = a[1] + a[2] * (a[0] - b[0])
    # Comparing the rounded products keeps an exact tie at 0, which a fused multiply-add would not.
    above, below = total * b[2], b[1] * a[2]
    if MODE == WEIGHTED_FIT:
        above, below = total / tl.where(a[2] > 0, a[2], 1), b[1] / tl.where(b[2] > 0, b[2], 1)
    return tl.where(above == below, 0, above - below)


@triton.jit
def record_ptr(table_ptr: tl.tensor, chunk: tl.tensor, record: tl.tensor, CHUNK: tl.constexpr) -> tl.tensor:
    records = (chunk >> 5) * (CHUNK + NODE_RECORDS) + record
    return table_ptr + records * RECORD_STEP + (chunk & GROUP - 1)


@triton.jit
def load(ptr: tl.tensor, wanted: tl.tensor) -> Block:
    block: Block = ()
    for field in tl.static_range(FIELDS):
        block += (tl.load(ptr + field * GROUP, wanted, 0),)
    return block


@triton.jit
def store(ptr: tl.tensor, block: Block, wanted: tl.tensor) -> None:
    for field in tl.static_range(FIELDS):
        tl.store(ptr + field * GROUP, block[field], wanted)
