"""Sorting rows, and loading and measuring those that fit one tile."""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import any_lane, offset_of
from gradops.ops.sort.gpu import gaps as typical
from gradops.ops.sort.gpu.shuffle import positions, stable_sort
from gradops.ops.sort.gpu.tiles import in_fours


def sort_rows(x: Tensor, mask: Tensor | None, sign: int) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """By torch: the values, their order, how many are kept, and the sign that makes them descend.

    The dropped entries come last. A row that keeps a NaN has one at an end of its kept values.
    """
    x = x.detach()
    if mask is None:
        values, order = x.contiguous().sort(stable=True, descending=sign > 0)
        return values, order, None, sign
    # NaN sorts last, which is where the dropped entries belong. A kept NaN must not hide among them.
    keys = (x if sign < 0 else -x).nan_to_num(math.inf, math.inf, -math.inf)
    values, order = torch.where(mask, keys, math.nan).contiguous().sort(stable=True)
    values[..., 0].masked_fill_((mask & x.isnan()).any(-1), math.nan)
    return values, order, mask.expand_as(x).sum(-1).contiguous(), -1


@triton.jit
def load_rows(
    ptr: tl.tensor, rows: tl.tensor, sizes: tl.tuple, strides: tl.tuple, inside: tl.tensor
) -> tl.tensor:
    steps = positions(inside).to(tl.int64) * strides[len(sizes)]
    return tl.load(ptr + in_fours(offset_of(rows, sizes, strides)[:, None], steps), inside, 0)


@triton.jit
def count_nonzero(flags: tl.tensor) -> tl.tensor:
    return tl.sum(flags.to(tl.int32), 1, keep_dims=True)


@triton.jit
def _ordered_bits(bits: tl.tensor) -> tl.tensor:
    """Maps a float's bits to an integer of the same order, and back."""
    return bits ^ (bits >> 31 & 0x7FFFFFFF)


@triton.jit
def _value_of(key: tl.tensor) -> tl.tensor:
    return 0.0 - _ordered_bits(key).to(tl.float32, bitcast=True)


@triton.jit
def sort_descending(values: tl.tensor, kept: tl.tensor) -> tl.tuple:
    """With the dropped entries last: the sorted values, each one's left neighbour, and the order."""
    keys = _ordered_bits((0.0 - values).to(tl.int32, bitcast=True))  # subtracting makes the two zeros one
    key, previous, order = stable_sort(tl.where(kept, keys, 0x7FFFFFFF))
    return _value_of(key), _value_of(previous), order


@triton.jit
def typical_gap(s: tl.tensor, previous: tl.tensor, count: tl.tensor) -> tl.tuple:
    """Each row's window and its gap."""
    # One sum counts both the finite values and those above them.
    kinds = tl.where(tl.abs(s) < math.inf, 1, tl.where(s == math.inf, 1 << 16, 0))
    counts = tl.sum(tl.where(positions(s) < count, kinds, 0), 1, keep_dims=True)
    first, length = counts >> 16, counts & 0xFFFF
    place = positions(s) - first
    steps = tl.where((place > 0) & (place < length), previous.to(tl.float64) - s, 0)
    distance, trimmed = tl.sum(steps, 1, keep_dims=True), typical.tenth(length)
    is_cliff, is_settled = steps > distance * typical.CLIFF, trimmed == 0
    if any_lane(is_cliff):
        upper = tl.sum(tl.where(is_cliff, place, 0), 1, keep_dims=True)
        cliff = typical.Cliff(upper, _varies(steps, place < upper), _varies(steps, place > upper))
        trimmed *= _varies(steps, (place > trimmed) & (place < length - trimmed))
        skipped, length = typical.beside(cliff, length, trimmed)
        first, is_settled = first + skipped, typical.has_two_values(cliff)
        trimmed = typical.trimmed_of_two_values(cliff, length, distance)
        trimmed = tl.where(is_settled, trimmed, typical.tenth(length))
    total = _weighted_sum(steps, typical.window_of(first, length, trimmed))
    is_flat = (total == 0) & ~is_settled
    if any_lane(is_flat):
        trimmed = tl.where(is_flat, 0, trimmed)
        total = _weighted_sum(steps, typical.window_of(first, length, trimmed))
    window = typical.window_of(first, length, trimmed)
    return window, total / typical.total_weight(window)


@triton.jit
def _varies(steps: tl.tensor, within: tl.tensor) -> tl.tensor:
    return count_nonzero((steps > 0) & within) > 0


@triton.jit
def _weighted_sum(steps: tl.tensor, window: typical.Window) -> tl.tensor:
    weight = typical.weights(positions(steps), window)
    return tl.sum(weight * steps, 1, keep_dims=True)
