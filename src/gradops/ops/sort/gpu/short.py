"""Short rows: sort, fit and scatter in one kernel, in registers.

The non-increasing fit is the slope of the concave hull of the prefix sums. The point of a block that lies
highest above its chord is on that hull, so all blocks are split there at once, until none has such a point.
"""

import math

import triton
import triton.language as tl
from torch import Tensor

from gradops.kit.gpu import Launch, any_lane, block_range, blocks_of, plan, power_of_two, tile_offsets
from gradops.kit.layout import Layout, layout_of, split_rows
from gradops.ops.sort.gpu.problem import (
    KL_RANK,
    SORT,
    TOP_K,
    Mode,
    are_valid,
    reciprocal,
    row_parameter,
    target,
)

# A position has to fit 7 bits. A longer sort would also take too long to compile.
LONGEST = 128
TILE = 256
WARPS = 2


def project(
    mode: Mode,
    sign: int,
    x: Tensor,
    mask: Tensor | None,
    k: Tensor | None,
    strengths: Tensor | None,
    strength: float,
    out: Tensor,
    blocks: Tensor,
) -> None:
    launch = _plan(mode.value, sign, layout_of(x), layout_of(mask), layout_of(k), layout_of(strengths))
    launch(x, mask, k, strengths, out, blocks, strength)


@plan
def _plan(mode: int, sign: int, x: Layout, *others: Layout | None) -> Launch:
    sizes, x_strides, mask_strides, k_strides, strength_strides = split_rows(x[0], -1, x, *others)
    row_count, length = math.prod(sizes), x[0][-1]
    columns = max(power_of_two(length), 2)
    rows = max(TILE // columns, 1)
    return Launch(
        _project,
        blocks_of(rows, row_count),
        row_count=row_count,
        length=length,
        sizes=sizes,
        x_strides=x_strides,
        mask_strides=mask_strides,
        k_strides=k_strides,
        strength_strides=strength_strides,
        MODE=mode,
        SIGN=sign,
        ROWS=rows,
        COLUMNS=columns,
        num_warps=WARPS,
    )


@triton.jit
def _larger(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def _smaller(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def _ordered_bits(bits: tl.tensor) -> tl.tensor:
    """Maps a float's bits to an integer of the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def _at(values: tl.tensor, position: tl.tensor) -> tl.tensor:
    """Each row's values at the given positions. Flattened, this goes through shared memory, which beats shuffles."""
    row_start = tl.arange(0, values.shape[0])[:, None] * values.shape[1]
    return tl.gather(tl.ravel(values), tl.ravel(row_start + position), 0).reshape(values.shape)


@triton.jit
def _sort(keys: tl.tensor, position: tl.tensor) -> tl.tensor:
    """A bitonic sort of each row. Complementing the halves that must fall saves half of `tl.sort`'s work."""
    ROWS: tl.constexpr = keys.shape[0]
    COLUMNS: tl.constexpr = keys.shape[1]
    for phase in tl.static_range(1, 8):
        if 1 << phase <= COLUMNS:
            falling = -(position >> phase & 1)
            keys ^= falling
            for bit in tl.static_range(phase - 1, -1, -1):
                pairs = keys.reshape(ROWS * COLUMNS >> bit + 1, 2, 1 << bit)
                partner = tl.sum(pairs, 1, keep_dims=True) - pairs
                is_upper = tl.arange(0, 2)[None, :, None] == 1
                keys = tl.where(is_upper, tl.maximum(pairs, partner), tl.minimum(pairs, partner)).reshape(ROWS, COLUMNS)
            keys ^= falling
    return keys


@triton.jit
def _sort_descending(values: tl.tensor, kept: tl.tensor, position: tl.tensor) -> tl.tuple:
    """A stable sort, with the dropped entries last: the values, each one's predecessor, and the order.

    32-bit numbers sort several times faster than 64-bit ones, so the position replaces the key's
    last 7 bits. Only if that leaves some neighbours out of order does a second sort settle them.
    """
    keys = tl.where(kept, _ordered_bits((0.0 - values).to(tl.int32, bitcast=True)), 0x7FFFFFFF)
    order = _sort(keys & -128 | position, position) & 127
    key = _at(keys, order)
    previous = _at(key, tl.maximum(position - 1, 0))
    if any_lane(previous > key):
        run = tl.associative_scan(tl.where(previous >> 7 != key >> 7, position, 0), 1, _larger)
        order = _sort(run << 14 | (key & 127) << 7 | order, position) & 127
        key = _at(keys, order)
        previous = _at(key, tl.maximum(position - 1, 0))
    return _value_of(key), _value_of(previous), order


@triton.jit
def _value_of(key: tl.tensor) -> tl.tensor:
    return 0.0 - _ordered_bits(key).to(tl.float32, bitcast=True)


@triton.jit
def _certain_blocks(y: tl.tensor, position: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """Cuts wherever everything before lies above everything after, by more than float32 can blur."""
    lowest_before = _at(tl.associative_scan(y, 1, _smaller), tl.maximum(position - 1, 0))
    highest_after = tl.associative_scan(y, 1, _larger, reverse=True)
    opens = lowest_before > highest_after + 0.01
    start = tl.associative_scan(tl.where(opens, position, 0), 1, _larger)
    next_start = tl.associative_scan(tl.where(opens, position, COLUMNS), 1, _smaller, reverse=True)
    last = COLUMNS - 1
    return start, tl.where(position < last, _at(next_start, tl.minimum(position + 1, last)), COLUMNS)


@triton.jit
def _width(count: tl.tensor, start: tl.tensor, end: tl.tensor, MODE: Mode) -> tl.tensor:
    """The weight of the positions from start to end, which in kl is the sum of their hard ranks."""
    width = end - start
    if MODE == KL_RANK:
        width = width * (2 * count - start - end + 1) >> 1
    return width.to(tl.float64)


@triton.jit
def _split(
    y: tl.tensor, position: tl.tensor, count: tl.tensor, start: tl.tensor, end: tl.tensor, MODE: Mode
) -> tl.tuple:
    """Refines the given blocks to those of the fit, and returns them with their sums of y."""
    prefix = tl.cumsum(y, 1)
    before = tl.where(start > 0, _at(prefix, tl.maximum(start - 1, 0)), 0)
    through = _at(prefix, end - 1)
    cut = position + 1
    splitting = True
    while splitting:
        height = (prefix - before) * _width(count, start, end, MODE)
        height -= (through - before) * _width(count, start, cut, MODE)
        above = (height > 0) & (cut < end)
        splitting = any_lane(above)
        if splitting:
            # With the block's start in the top bits, a running maximum finds each block's highest point.
            score = tl.where(above, height.to(tl.int64, bitcast=True) >> 15 << 8 | cut, 0)
            best = tl.associative_scan(start.to(tl.int64) << 56 | score, 1, _larger)
            split = _at(best.to(tl.int32) & 0xFF, end - 1)
            at_split = _at(prefix, tl.maximum(split - 1, 0))
            is_left, is_right = position < split, (position >= split) & (split > 0)
            start, before = tl.where(is_right, split, start), tl.where(is_right, at_split, before)
            end, through = tl.where(is_left, split, end), tl.where(is_left, at_split, through)
    return start, end, through - before


@triton.jit
def _project(
    x_ptr: tl.tensor,
    mask_ptr: tl.tensor,
    k_ptr: tl.tensor,
    strengths_ptr: tl.tensor,
    out_ptr: tl.tensor,
    blocks_ptr: tl.tensor,
    constant_strength: tl.float64,
    row_count: tl.int64,
    length: tl.int32,
    sizes: tl.tuple,
    x_strides: tl.tuple,
    mask_strides: tl.tuple,
    k_strides: tl.tuple,
    strength_strides: tl.tuple,
    MODE: Mode,
    SIGN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    rows, columns = block_range(tl.program_id(0), ROWS), block_range(0, COLUMNS)
    position = tl.broadcast_to(tl.arange(0, COLUMNS)[None, :], (ROWS, COLUMNS))
    real = rows < row_count
    inside = real[:, None] & (position < length)
    kept, count = inside, tl.where(real, length, 0)[:, None]
    if mask_ptr is not None:
        kept &= tl.load(mask_ptr + tile_offsets(rows, columns, sizes, mask_strides), inside, 0) != 0
        count = tl.sum(kept.to(tl.int32), 1, keep_dims=True)
    x = tl.load(x_ptr + tile_offsets(rows, columns, sizes, x_strides), inside, 0).to(tl.float32)
    strength = row_parameter(strengths_ptr, constant_strength, rows, real, sizes, strength_strides)[:, None]
    k = row_parameter(k_ptr, 0.0, rows, real, sizes, k_strides)[:, None]
    spoiled = (tl.max((kept & (x != x)).to(tl.int32), 1, keep_dims=True) > 0) | ~are_valid(
        strength, k, strengths_ptr
    )

    s, previous, order = _sort_descending(tl.where(x == x, SIGN * x, 0), kept, position)
    gap = previous.to(tl.float64) - s
    is_kept = position < count
    if MODE == SORT:
        is_finite = is_kept & (tl.abs(s) < math.inf)
        first = tl.sum((is_kept & (s == math.inf)).to(tl.int32), 1, keep_dims=True)
        last = first + tl.sum(is_finite.to(tl.int32), 1, keep_dims=True)
        y = tl.cumsum(tl.where(is_finite & (position > first), gap * strength - 1, 0), 1)
        start, end = tl.where(is_finite, first, position), tl.where(is_finite, last, position + 1)
        start, end, total = _split(y, position, count, start, end, MODE)
        result = SIGN * tl.where(end - start > 1, s + (y - total / (end - start)) * reciprocal(strength), s)
    else:
        # No block spans a gap above `too_far`, so capping gaps changes nothing but keeps the sums exact.
        too_far: tl.constexpr = 6.0 if MODE == KL_RANK else COLUMNS + 1.0
        tied = (previous == s) & ((strength == 0) | (tl.abs(s) < math.inf))
        step = gap * reciprocal(strength)
        level = -tl.cumsum(
            tl.where(is_kept & tied, 0, tl.where(is_kept & (step < too_far), step, too_far)), 1
        )
        top = k if MODE == TOP_K else count.to(tl.float64)
        if MODE == KL_RANK:
            # Between certain cuts the level falls by at most 2 log n, so its exponential is well scaled.
            log_rank = tl.log(tl.maximum(count - position, 1).to(tl.float32))
            start, end = _certain_blocks(level.to(tl.float32) - log_rank, position, COLUMNS)
            y = tl.exp(level - _at(level, start))
            start, end, total = _split(y, position, count, start, end, MODE)
            result = y * _width(count, start, end, MODE) / total
        else:
            y = level - target(top, position, MODE)
            start, end = tl.where(is_kept, 0, position), tl.where(is_kept, count, position + 1)
            start, end, total = _split(y, position, count, start, end, MODE)
            result = level - total / (end - start)

    result = tl.where(is_kept, tl.where(spoiled, math.nan, result), 0)
    tl.store(out_ptr + rows[:, None] * length + (position if MODE == SORT else order), result, inside)
    blocks_ptr += rows[:, None] * 3 * length + position
    tl.store(blocks_ptr, start, inside)
    tl.store(blocks_ptr + length, tl.where(spoiled, start, end), inside)
    tl.store(blocks_ptr + 2 * length, order, inside)
