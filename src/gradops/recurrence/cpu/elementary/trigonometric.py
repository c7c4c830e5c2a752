"""Circular functions and their inverses. Every angle, however large, takes the same exact reduction."""

import math

from gradops.recurrence.cpu.elementary.arithmetic import (
    copysign,
    fma,
    has_sign_bit,
    in_two_parts,
    polynomial,
    sqrt,
)
from gradops.recurrence.cpu.elementary.values import Value, where

PI_RESIDUE = 1.2246467991473532e-16


def _two_over_pi(places: int) -> int:
    """To this many binary places, from Euler's series π/2 = 1 + 1/3 (1 + 2/5 (1 + 3/7 (...)))."""
    one, half_pi = 1 << (places + 64), 0
    for k in range(places + 64, 0, -1):
        half_pi = one + half_pi * k // (2 * k + 1)
    return (one << places) // half_pi


def _window(exponent: Value) -> list[Value]:
    """Three words of 2/π. With this exponent, earlier bits add whole turns and later ones too little."""
    width, fraction_bits, bias, _ = exponent.format
    step = (bias + 1) // width
    table = _two_over_pi((step + 3) * width - fraction_bits - 2)
    words = [exponent.like((table >> k * width) % 2**width) for k in reversed(range(step + 3))]
    # A binary search by selects, since a load from a table might alias the kernel's stores.
    while step := step // 2:
        is_early = (exponent & step * width) == 0
        words = [where(is_early, words[k], words[k + step]) for k in range(step + 3)]
    return [words[k].call("fshl", words[k + 1], exponent) for k in range(3)]


def _high_product(a: Value, b: Value) -> Value:
    """The upper word of a * b. By halves, since vectors have no such multiplication."""
    half = a.format.width // 2
    mask = 2**half - 1
    first = (a >> half) * (b & mask) + ((a & mask) * (b & mask) >> half)
    second = (a & mask) * (b >> half) + (first & mask)
    return (a >> half) * (b >> half) + (first >> half) + (second >> half)


def _reduced(size: Value) -> tuple[Value, Value]:
    """Quarter turns, and the angle in (-1, 1) that remains, by Payne and Hanek's reduction."""
    width, fraction_bits, bias, _ = size.format
    significand = size.bits() & (2**fraction_bits - 1) | 2**fraction_bits
    first, second, third = _window((size.bits() >> fraction_bits) - bias)
    # Quarter turns in two words, with two bits before the point. The last term lets `low` be read as signed.
    middle = significand * second
    low = middle + _high_product(significand, third)
    high = significand * first + _high_product(significand, second)
    high = where(low < middle, high + 1, high) + (low >> (width - 1))
    quarters = (high + 2 ** (width - 3)) >> (width - 2)
    high -= quarters << (width - 2)
    head = high.to_float()
    tail = fma(low.to_float(), 2.0**-width, (high - head.to_word()).to_float())
    unit, unit_tail = in_two_parts(size, math.pi * 2.0 ** (1 - width), PI_RESIDUE * 2.0 ** (1 - width))
    angle = where(size < math.inf, fma(head, unit, fma(head, unit_tail, tail * unit)), math.nan)
    return where(size < 1, 0, quarters), where(size < 1, size, angle)


def _sine(quarters: Value, angle: Value) -> Value:
    square = angle * angle
    odd, even = ([(-1) ** (k + 1) / math.factorial(2 * k + start) for k in range(12)] for start in (3, 2))
    sine = fma(angle * square, polynomial(square, odd, 0, 1, angle.by_type(3, 6)), angle)
    cosine = fma(square, polynomial(square, even, 0, 1, angle.by_type(3, 7)), 1)
    chosen = where((quarters & 1) == 0, sine, cosine)
    return where((quarters & 2) == 0, chosen, -chosen)


def sin(x: Value) -> Value:
    sine = _sine(*_reduced(abs(x)))
    return where(has_sign_bit(x), -sine, sine)


def cos(x: Value) -> Value:
    quarters, angle = _reduced(abs(x))
    return _sine(quarters + 1, angle)


def tan(x: Value) -> Value:
    return sin(x) / cos(x)  # LLVM merges the work that they share


def atan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    slope = where(is_steep, run, rise) / where(is_steep, rise, run)
    slope = where(rise == run, where(run == 0, run, 1), slope)  # two zeros or two infinities
    t = where(slope > 0.5, (slope - 1) / (slope + 1), slope)  # turned back by π/4
    series = [(-1) ** (k + 1) / (2 * k + 3) for k in range(32)]
    angle = fma(t * t * t, polynomial(t * t, series, 0, 0.25, t.by_type(4, 12)), t)
    # The result is a count of eighth turns plus that angle. Each reflection changes both.
    eighths = where(slope > 0.5, t.like(1), 0)
    for is_reflected, total in (is_steep, 2), (has_sign_bit(x), 4):
        eighths, angle = where(is_reflected, total - eighths, eighths), where(is_reflected, -angle, angle)
    head, tail = in_two_parts(t, math.pi / 4, PI_RESIDUE / 4)
    return copysign(fma(eighths, head, fma(eighths, tail, angle)), y)


def atan(x: Value) -> Value:
    return atan2(x, x.like(1))


def asin(x: Value) -> Value:
    return atan2(x, sqrt(fma(x, -x, 1)))


def acos(x: Value) -> Value:
    return atan2(sqrt(fma(x, -x, 1)), x)
