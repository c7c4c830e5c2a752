"""The backward pass of a gather too small to repay a sort: integer atomics, whose order does not matter.

One launch finds each sum's largest addend. The next adds them all as multiples of 2^-45 of that, and the
last turns the sums into floats.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from gradops._core.gpu import Launch, offset_of
from gradops._core.layout import Layout, cdiv, merge_dimensions, plan
from gradops._core.variants import unhinted
from gradops.ops.gather.shapes import Shapes

# Atomics on one row queue up. Within these limits, even picks that are all equal cost about what a sort does.
MOST_PICKS = 1 << 14
MOST_ADDENDS = 1 << 18
MOST_SUMS = 1 << 20
TILE = 256

_FRACTION_BITS = tl.constexpr(45)
_INFINITY_BITS = tl.constexpr(0x7F80_0000)


class FixedPointSum:
    def __init__(self, measure: Launch, add: Launch, convert: Launch) -> None:
        self._measure, self._add, self._convert = measure, add, convert

    def __call__(self, out: Tensor, values: Tensor, index: Tensor) -> None:
        cells = out.new_zeros(2 * out.numel(), dtype=torch.int64)
        self._measure(cells, values, index)
        self._add(cells, values, index)
        self._convert(out, cells)


@plan
def plan_fixed_point(
    middle: int, trailing: int, picks: int, choices: int, dtype: torch.dtype, values: Layout, index: Layout
) -> FixedPointSum | None:
    """None if the problem is too large, or in float64."""
    shapes = Shapes.of_result(values[0], index[0], middle, trailing, picks, choices)
    p, m, z, s = shapes.flat()
    addends, sums = p * m * z * s, p * m * choices * s
    if dtype == torch.float64 or z > MOST_PICKS or not 0 < addends <= MOST_ADDENDS or sums > MOST_SUMS:
        return None
    batch = len(shapes.batch)
    index_strides = *index[1][:batch], *[0] * middle, *index[1][batch:], *[0] * trailing
    fixed = {
        "extent": unhinted((addends, sums, z, s, choices)),
        "layout": unhinted(merge_dimensions(*values, index_strides)),
        "TILE": TILE,
    }
    return FixedPointSum(
        Launch(_scatter, cdiv(addends, TILE), **fixed, ADDS=False),
        Launch(_scatter, cdiv(addends, TILE), **fixed, ADDS=True),
        Launch(_convert, cdiv(sums, TILE), sums=unhinted(sums), TILE=TILE),
    )


@triton.jit
def _power_of_two(exponent: tl.tensor) -> tl.tensor:
    return ((exponent.to(tl.int64) + 1023) << 52).to(tl.float64, bitcast=True)


@triton.jit
def _unit_exponent(largest_bits: tl.tensor) -> tl.tensor:
    return (largest_bits >> 23) - 127 - _FRACTION_BITS


@triton.jit
def _scatter(
    cells_ptr: tl.tensor,
    values_ptr: tl.tensor,
    index_ptr: tl.tensor,
    extent: tl.tuple,
    layout: tl.tuple,
    TILE: tl.constexpr,
    ADDS: tl.constexpr,
) -> None:
    """The cells are the sums, and then the bits of each one's largest addend."""
    addends, sums, picks, width, choices = extent
    sizes, value_strides, index_strides = layout
    number = tl.program_id(0) * TILE + tl.arange(0, TILE)
    choice = tl.load(index_ptr + offset_of(number, sizes, index_strides), number < addends, -1)
    value = tl.load(values_ptr + offset_of(number, sizes, value_strides), number < addends).to(tl.float32)
    valid = (choice >= 0) & (choice < choices)
    cells_ptr += (number // width // picks * choices + choice) * width + number % width
    if ADDS:
        largest = tl.load(cells_ptr + sums, valid, 0)
        is_finite = largest < _INFINITY_BITS
        scaled = tl.where(is_finite, value, 0).to(tl.float64) * _power_of_two(-_unit_exponent(largest))
        # Otherwise only infinities matter. They are counted by sign, and a NaN counts as both.
        rises, falls = ~(value < float("inf")), ~(value > float("-inf"))
        addend = tl.where(is_finite, scaled.to(tl.int64), rises.to(tl.int64) + (falls.to(tl.int64) << 32))
        tl.atomic_add(cells_ptr, addend, valid, sem="relaxed")
    else:
        bits = value.to(tl.int32, bitcast=True) & 0x7FFF_FFFF
        tl.atomic_max(cells_ptr + sums, bits.to(tl.int64), valid, sem="relaxed")


@triton.jit
def _convert(out_ptr: tl.tensor, cells_ptr: tl.tensor, sums: tl.int32, TILE: tl.constexpr) -> None:
    number = tl.program_id(0) * TILE + tl.arange(0, TILE)
    total, largest = (
        tl.load(cells_ptr + number, number < sums),
        tl.load(cells_ptr + sums + number, number < sums),
    )
    finite = (total.to(tl.float64) * _power_of_two(_unit_exponent(largest))).to(tl.float32)
    infinite = tl.where(total.to(tl.int32) > 0, float("inf"), 0) + tl.where(total >> 32 > 0, float("-inf"), 0)
    tl.store(out_ptr + number, tl.where(largest < _INFINITY_BITS, finite, infinite), number < sums)
