"""The search for the threshold at which a sum over a row reaches its target. `weights.py` defines the sum.

First the pivot, which is the entry in a given place, is found bit by bit, by counting the scores that reach
a probe. Measured from there in strengths, the threshold is a number between 0 and 1. Newton's method finds
it, in `ops/threshold.py`. For a piecewise linear sum a step is exact once it starts on the right piece.
"""

import math
from typing import NamedTuple

import triton
import triton.language as tl


@triton.jit
def key_of(value: tl.tensor) -> tl.tensor:
    """An integer in the floats' order: the bits of the magnitude, with the sign."""
    magnitude = tl.abs(value).to(tl.int64 if value.dtype == tl.float64 else tl.int32, bitcast=True)
    return tl.where(value < 0, -magnitude, magnitude)


@triton.jit
def value_of(key: tl.tensor) -> tl.tensor:
    """A key past infinity is NaN, which no score reaches, even if it has wrapped around."""
    magnitude = tl.abs(key).to(tl.float64 if key.dtype == tl.int64 else tl.float32, bitcast=True)
    return tl.where(key >= 0, magnitude, tl.where(magnitude == 0, math.nan, -magnitude))


@triton.jit
def ones_at(flags: tl.tensor) -> tl.tensor:
    """To be counted as floats, which a GPU adds at twice the rate of integers."""
    return tl.where(flags, 1.0, 0.0)


@triton.jit
def row_sums(tile: tl.tensor) -> tl.tensor:
    return tl.sum(tile, 1, keep_dims=True)


@triton.jit
def kth_largest(scores: tl.tensor, place: tl.tensor, LAST_BIT: tl.constexpr) -> tl.tensor:
    """Of each row of a tile. No score has a bit below `LAST_BIT` set."""
    key = key_of(tl.full(place.shape, -math.inf, scores.dtype))
    is_open, goes_on = tl.full(place.shape, 1, tl.int1), True
    bit = tl.full((), key.dtype.primitive_bitwidth - 1, key.dtype)
    while goes_on:
        probe = key + (tl.full((), 1, key.dtype) << bit)
        count = row_sums(ones_at(scores >= value_of(probe)))
        key = tl.where(count >= place, probe, key)
        is_open &= (count != place) & (place > 0)  # with exactly so many left, it is their least
        goes_on = any_row(is_open) & (bit > LAST_BIT)
        bit -= 1
    return tl.min(tl.where(scores >= value_of(key), scores, math.inf), 1, keep_dims=True)


@triton.jit
def any_row(flags: tl.tensor) -> tl.tensor:
    """Of a column. Reducing it by its axes needs no other layout."""
    return tl.max(tl.max(flags.to(tl.int32), 1), 0) > 0


class Unit(NamedTuple):
    """1 / strength as a product, since it may lie outside the scores' type."""

    before: tl.tensor
    """Applied before subtracting, so that no difference within a strength overflows."""
    after: tl.tensor
    inverse: tl.tensor


@triton.jit
def unit_of(strength: tl.tensor, FLOAT: tl.constexpr) -> Unit:
    """At strength 0, which stands in for an invalid one too, even the least difference is many units."""
    LIMIT: tl.constexpr = 2.0**1000 if tl.float64 == FLOAT else 2.0**120
    before, after = tl.where(strength > 2.0**64, 2.0**-64, 1.0), tl.where(strength < 2.0**-64, 2.0**80, 1.0)
    limit, scaled = tl.full(strength.shape, LIMIT, tl.float64), strength * before * after
    inverse = tl.where(scaled > 1 / limit, 1 / tl.minimum(scaled, limit), limit)
    return Unit(before.to(FLOAT), after.to(FLOAT), inverse.to(FLOAT))


@triton.jit
def in_units(values: tl.tensor, origin: tl.tensor, unit: Unit) -> tl.tensor:
    return (values * unit.before - origin * unit.before) * unit.after * unit.inverse


@triton.jit
def distances_of(scores: tl.tensor, pivot: tl.tensor, unit: Unit) -> tl.tensor:
    """Equal infinities are ties."""
    return tl.where(scores == pivot, 0.0, in_units(scores, pivot, unit))


@triton.jit
def quotient(above: tl.tensor, below: tl.tensor) -> tl.tensor:
    """Correctly rounded, so that n / n is 1. Triton's `/` is not in float32."""
    return above / below if above.dtype == tl.float64 else tl.div_rn(above, below)
